//! Ports that are taken, and connections that never authenticate.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

/// Of gRPC, the metrics and the console.
fn addresses(machine: &Machine) -> [String; 3] {
    let [grpc, metrics, link] =
        ["address", "metrics", "console"].map(|it| machine.ready[it].as_str().unwrap());
    [grpc, metrics, link.split('/').nth(2).unwrap()].map(String::from)
}

/// Another test may have been given the port meanwhile, which serves as well.
fn hold(addresses: &[String]) -> Vec<TcpListener> {
    addresses.iter().filter_map(|it| TcpListener::bind(it).ok()).collect()
}

#[test]
fn a_port_that_we_picked_is_picked_again_and_other_machines_follow() {
    let (laptop, mut worker) = Machine::pair();
    let mut desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let old = addresses(&desk);
    (desk.node, worker.node) = (None, None);
    let _held = [hold(&old), hold(&[worker.ready["address"].as_str().unwrap().into()])];
    desk.up(&[]);
    worker.up(&[]);
    let new = addresses(&desk);
    assert!(new.iter().all(|it| !old.contains(it) && desk.read("home/config.toml").contains(it)));
    assert_eq!(desk.ready["warnings"].as_array().unwrap().len(), 3);
    eventually("the new addresses are known", || {
        laptop.run(&["run", "echo", "--on", "desk", "--model-on", "worker", "-p", "Hi"]).code
            == Some(0)
    });
}

#[test]
fn a_chosen_port_stays_the_setting_and_only_that_of_grpc_stops_the_node() {
    let mut laptop = Machine::new();
    let mut held = hold(&vec!["127.0.0.1:0".to_owned(); 3]);
    let [grpc, metrics, console] = [0, 1, 2].map(|at| held[at].local_addr().unwrap().to_string());
    let config = format!("listen = '{grpc}'\nmetrics = '{metrics}'\nconsole = '{console}'\n");
    laptop.write("home/config.toml", &config);
    laptop.run(&["up"]).fails(&["Cannot listen", &grpc]);
    drop(held.remove(0));
    laptop.up(&[]);
    assert!(laptop.ready["warnings"][0].as_str().unwrap().contains("until the next start"));
    assert!(laptop.metrics().starts_with("HTTP/1.0 200"));
    assert_eq!(laptop.read("home/config.toml"), config);
}

fn is_closed(mut socket: &TcpStream) -> bool {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket
        .read_to_end(&mut Vec::new())
        .map_or_else(|it| it.kind() == ErrorKind::ConnectionReset, |_| true)
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_are_capped_and_timed_out_and_honest_clients_get_in() {
    let mine = rustix::process::getrlimit(Resource::Nofile);
    prlimit(None, Resource::Nofile, Rlimit { current: mine.maximum, ..mine }).unwrap();
    let mut laptop = Machine::new();
    let product = laptop.command(&[]);
    let mut limited = std::process::Command::new("prlimit");
    limited
        .arg("--nofile=1024")
        .arg(product.get_program())
        .args(["up", "--json", "--name", "laptop"]);
    limited.env_clear().envs(product.get_envs().map(|(name, value)| (name, value.unwrap())));
    let mut node = Running::start(&mut limited);
    laptop.ready = values(&node.line()).remove(0);
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count();
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    laptop.add_server("mirror", mirror(), "unconfined");
    let (_front, url) = laptop.serve(&["mirror"]);

    let connect = |(number, address): (usize, &String)| {
        let mut socket = TcpStream::connect(address).unwrap();
        // Some begin a request or a handshake, and never finish it.
        socket.write_all([&b""[..], b"", b"G", b"\x16"][number % 4]).unwrap();
        socket
    };
    let all = addresses(&laptop);
    let mut idle = Vec::from_iter(
        all.iter().flat_map(|it| std::iter::repeat_n(it, 1100)).enumerate().map(connect),
    );
    idle.push(connect((0, &url.split('/').nth(2).unwrap().to_owned())));
    assert_eq!(laptop.run(&["run", "echo", "-p", "Hi"]).ok().stdout, "Hi\n");
    assert!(laptop.metrics().starts_with("HTTP/1.0 200"));
    let page =
        reqwest::Client::builder().no_proxy().build().unwrap().get(format!("http://{}/", all[2]));
    assert_eq!(page.send().await.unwrap().status(), 200);
    assert!(descriptors() < 600);

    assert!(tokio::task::block_in_place(|| idle.iter().all(is_closed)));
    assert_eq!(turn(&mut viewer, "Still here").await.final_text, "Still here");
}
