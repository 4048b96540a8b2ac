//! What the `landlock` back end stops, each beside a run in which it works.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use outrigger_catalog::Catalog;
use outrigger_transport::{Service, requests};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::*;

use crate::support::Machine;

const CONFINED: [&str; 14] = [
    "read outside",
    "read by ..",
    "read by link",
    "write outside",
    "truncate outside",
    "hard link",
    "node's key",
    "parent's environment",
    "signal parent",
    "parent's limits",
    "unix socket",
    "datagram pair",
    "shared memory",
    "chmod outside",
];

/// Runs Python through the executor, and gives its output.
async fn python(machine: &Machine, profile: &str, args: &[&str]) -> String {
    let catalog = Catalog::in_home(&machine.path("home"), "m");
    let revision =
        catalog.profile(&outrigger_manifest::ProfileRef::Named(profile.into())).unwrap().revision;
    let context = LaunchContext {
        session_id: uuid::Uuid::new_v4().to_string(),
        component: "python".into(),
        trust: vec![TrustReference { name: profile.into(), revision, ..Default::default() }],
        working_directory: machine.text_path("work"),
        ..Default::default()
    };
    let line = CommandLine {
        command: "/usr/bin/python3".into(),
        args: args.iter().map(|a| a.to_string()).collect(),
        ..Default::default()
    };
    let program = Program { kind: Some(program::Kind::CommandLine(line)) };
    let start =
        LaunchStart { context: Some(context), program: Some(program), ..Default::default() };
    let (_open, stream) =
        requests(LaunchRequest { kind: Some(launch_request::Kind::Start(start)) });
    let mut executor = ExecutorServiceClient::new(machine.network().own(Service::Executor));
    let (mut responses, mut output) =
        (executor.launch(stream).await.unwrap().into_inner(), Vec::new());
    while let Some(response) = responses.message().await.unwrap() {
        match response.kind.unwrap() {
            launch_response::Kind::Stdout(bytes) => output.extend(bytes),
            launch_response::Kind::Exit(exit) => {
                assert_eq!(
                    exit.status,
                    Some(process_exit::Status::Code(0)),
                    "{}",
                    machine.run(&["logs"]).stdout
                );
            }
            _ => {}
        }
    }
    String::from_utf8(output).unwrap()
}

async fn assert_confined(mut machine: Machine, is_root: bool) {
    machine.env.push(("NODE_SECRET", "s".into()));
    machine.up(&[]);
    machine.write("outside", "private");
    machine.write("work/inside", "public");
    machine.write("work/attempts.py", include_str!("support/attempts.py"));
    std::os::unix::fs::symlink("../outside", machine.path("work/link")).unwrap();
    let (tcp, _unix) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UnixListener::bind(machine.path("socket")).unwrap(),
    );
    machine.own(&["outside", "socket"]);
    let (root, port) = (machine.text_path(""), tcp.local_addr().unwrap().port().to_string());

    let always = ["read inside", "write in HOME"];
    let unconfined = [&CONFINED[..], &["write inside", "tcp"]].concat();
    let cases = [
        ("read-only", vec![]),
        ("workspace", vec!["write inside"]),
        ("workspace-online", vec!["write inside", "tcp"]),
        ("unconfined", unconfined),
    ];
    for (profile, more) in cases {
        let worked = python(&machine, profile, &["attempts.py", &root, &port]).await;
        let worked: BTreeSet<&str> = serde_json::from_str(&worked).unwrap();
        // Landlock does not govern metadata, and only for root are those calls refused.
        let left_open = (!is_root).then_some("chmod outside");
        assert_eq!(worked, always.into_iter().chain(more).chain(left_open).collect(), "{profile}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_of_the_user_who_runs_the_tests_is_confined() {
    assert_confined(Machine::new(), rustix::process::geteuid().is_root()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_of_an_ordinary_user_is_confined() {
    assert_confined(Machine::unprivileged(), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_gets_a_small_environment_and_its_noise_does_not_flush_the_log() {
    let mut machine = Machine::new();
    machine.env.extend([("WANTED", "1".into()), ("OTHER", "2".into())]);
    machine.up(&[]);
    machine.write(
        "home/catalog/passing.yaml",
        "base-trust-profiles: [read-only]\nenvironment: [WANTED]",
    );
    let script = "import os, sys; print(*sorted(os.environ)); sys.stderr.write('noise\\n' * 200_000 + 'last words')";

    assert_eq!(
        python(&machine, "passing", &["-c", script]).await,
        "HOME LANG PATH TMPDIR WANTED\n"
    );
    let log = machine.read("home/logs/node.log");
    assert!(log.len() < 2 << 20 && log.contains("last words") && log.contains("node is up"));
}
