//! `forward`: a server inside a sandbox on one machine, reached from another.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::run_shell;
use crate::support::*;

/// It greets, and sends back all that it gets, once that has ended.
const SERVER: &str = "import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=socket.AF_INET6 if ':' in sys.argv[1] else socket.AF_INET)
open(sys.argv[2], 'w').close()
while True:
    with server.accept()[0] as client:
        client.sendall(b'hello ')
        client.sendall(client.makefile('rb').read())";

fn exchange(address: &str, sent: &[u8]) -> Vec<u8> {
    let (mut stream, mut heard) = (TcpStream::connect(address).unwrap(), Vec::new());
    // A connection that leads nowhere may be reset.
    drop(stream.write_all(sent).and_then(|()| stream.shutdown(Shutdown::Write)));
    drop(stream.read_to_end(&mut heard));
    heard
}

#[test]
fn a_port_of_a_sandbox_on_a_worker_comes_to_this_machine_and_no_port_of_the_worker_does() {
    let (laptop, worker) = Machine::pair();
    worker.write("work/server.py", SERVER);
    let flags = ["--background", "--tools-on", "worker", "--cwd", &worker.text_path("work")];
    let serve = "python3 server.py 127.0.0.1 3000 & python3 server.py ::1 3001 & until test -e 3000 -a -e 3001; do sleep 0.01; done";
    run_shell(&laptop, "workspace", &flags, serve).ok();
    let id = laptop.session("id");
    let forward = |port: &str| {
        let mut running = laptop.start(&["forward", &id[..8], &format!("{port}:0"), "--json"]);
        let address = values(&running.line())[0]["address"].as_str().unwrap().to_owned();
        assert!(address.starts_with("127.0.0.1:"));
        (running, address)
    };

    let large: Vec<_> = std::iter::repeat_with({
        let mut random = fastrand::Rng::with_seed(1);
        move || random.u8(..)
    })
    .take(6 << 20)
    .collect();
    let ((_v4, v4), (_v6, v6)) = (forward("3000"), forward("3001"));
    assert!(exchange(&v4, &large) == [b"hello ", &large[..]].concat());
    assert_eq!(
        [exchange(&v4, b"again"), exchange(&v6, b"there")],
        [b"hello again", b"hello there"]
    );

    let site = Site::at("127.0.0.1");
    let (mut hosts, address) = forward(site.port());
    assert!(exchange(&address, b"GET / HTTP/1.0\r\n\r\n").is_empty() && site.heard().is_empty());
    hosts.signal(rustix::process::Signal::INT);
    assert!(hosts.wait().ok().stderr.contains("Nothing listens"));
    laptop.run(&["forward", &id, &format!("3000:{}", site.port())]).fails(&["Give another"]);
    laptop.run(&["forward", &id, "0"]).exits(2);

    laptop.run(&["stop", &id]).ok();
    assert_eq!(exchange(&v4, b"late"), b"");
    laptop.run(&["forward", &id, "3000:0"]).fails(&["stopped"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_sessions_own_user_and_owner_can_forward() {
    use outrigger_transport::{Service, requests};
    use v1::executor_service_client::ExecutorServiceClient;
    use v1::session_service_client::SessionServiceClient;

    let mut host = Machine::new();
    host.write("home/config.toml", "[[access]]\nuser = 'guest'\nceiling = 'workspace'");
    host.write("work/server.py", SERVER);
    host.up(&["--name", "laptop"]);
    let guest = host.enrol(Machine::new(), &["guest", "--user", "guest"]);
    run_shell(
        &host,
        "workspace",
        &["--background"],
        "python3 server.py 127.0.0.1 3000 & until test -e 3000; do sleep 0.01; done",
    )
    .ok();
    let start = v1::ForwardStart { session_id: host.session("id"), port: 3000 };
    let first = || {
        requests(v1::ForwardRequest { kind: Some(v1::forward_request::Kind::Start(start.clone())) })
    };

    for (caller, is_allowed) in [(&host, true), (&guest, false)] {
        let channel = |service| caller.network().channel(&host.network().me().machine_id, service);
        let ((_open, to_owner), (_also_open, to_executor)) = (first(), first());
        let by_owner = SessionServiceClient::new(channel(Service::Owner)).forward(to_owner).await;
        let direct =
            ExecutorServiceClient::new(channel(Service::Executor)).forward(to_executor).await;
        for responses in [by_owner, direct] {
            let connected = async { responses?.into_inner().message().await }.await;
            assert_eq!(
                connected.err().map(|it| it.code()),
                (!is_allowed).then_some(tonic::Code::NotFound)
            );
        }
    }
}
