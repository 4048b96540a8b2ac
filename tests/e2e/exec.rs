//! `exec` and `doctor`, which need no node.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn exec_passes_on_input_output_and_status_and_gives_125_if_nothing_starts() {
    let machine = Machine::new();
    let mut running = machine.start(&[
        "exec",
        "--trust-profile",
        "read-only",
        "--",
        "sh",
        "-c",
        "cat; echo \"$0\" >&2; exit 7",
        "--json",
    ]);
    running.write("in\u{1b}put");
    let ran = running.wait().exits(7);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("in\u{1b}put", "--json\n"));
    machine.exec("workspace", "kill -9 $$").exits(137);

    let typo = machine.write("typo.yaml", "filesystem-path: []");
    for (profile, command, words) in [
        ("absent", "true", "trust-profile-missing"),
        (&typo, "true", "`filesystem-path`"),
        ("workspace", "no-such-program", "no-such-program"),
    ] {
        let ran = machine.run(&["exec", "--trust-profile", profile, "--", command]).exits(125);
        assert!(ran.stderr.contains(words), "{ran:#?}");
    }
    assert!(!machine.path("home/identity").exists());
    assert_eq!(machine.audited("launched").len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn exec_ends_its_tree_at_a_signal_and_leaves_a_nodes_launches_alone() {
    let machine = Machine::unprivileged().contained_by("mxc");
    let script = "echo kept > $HOME/file; mkdir $HOME/locked; touch $HOME/locked/x; chmod 0 $HOME/locked; echo up; read _; cat $HOME/file";
    let mut beside = machine.launch("workspace", &["sh", "-c", script]).await;
    beside.output().await;
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let mut running = machine.start(&[
            "exec",
            "--trust-profile",
            "workspace",
            "--",
            "sh",
            "-c",
            "setsid sleep 600 & echo up; wait",
        ]);
        running.expect("up");
        let processes = descendants(running.pid());
        running.signal(signal);
        assert_eq!(running.wait().code, code);
        eventually("its tree is gone", || !processes.iter().any(|pid| is_alive(*pid)));
    }
    machine.exec("unconfined", "true").ok();
    let enter = v1::LaunchRequest { kind: Some(v1::launch_request::Kind::Stdin("\n".into())) };
    beside.input.as_ref().unwrap().send(enter).await.unwrap();
    assert_eq!(beside.finish().await.0, "kept\n");
    assert_eq!(machine.path("home/launches").read_dir().unwrap().count(), 0);
}

#[test]
fn where_namespaces_are_blocked_doctor_says_so_and_what_needs_mxc_does_not_start() {
    let machine = Machine::new();
    let statuses = |ran: Ran| json!([0, 1].map(|backend| ran.json()[backend]["status"].take()));
    assert_eq!(statuses(machine.run(&["doctor", "--json"]).ok()), json!(["ok", "ok"]));

    let blocked = |args: &[&str]| {
        let (own, mut command) = (machine.command(args), Command::new("/usr/bin/bwrap"));
        command
            .args(["--unshare-user", "--disable-userns", "--dev-bind", "/", "/"])
            .arg(own.get_program())
            .args(args);
        command.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Running::start(command.current_dir(machine.path("work"))).wait()
    };
    let said = blocked(&["doctor"]).ok().stdout;
    assert!(
        said.starts_with("warning  sandbox/mxc: bwrap: ") && said.contains("AppArmor"),
        "{said}"
    );
    let hosts = machine.write("hosts.json", json!({"allowed-hosts": ["example.test"]}));
    let refused = blocked(&["exec", "--trust-profile", &hosts, "--", "touch", "ran"]).exits(125);
    assert!(
        refused.stderr.contains("containment-required") && refused.stderr.contains("bubblewrap")
    );
    assert!(!machine.path("work/ran").exists());
    let refused = blocked(&["exec", "--trust-profile", "dev", "--", "true"]).exits(125).stderr;
    assert!(refused.contains("user namespaces") && refused.contains("dev-open"), "{refused}");
    blocked(&["exec", "--trust-profile", "dev-open", "--", "true"]).ok();
    blocked(&["demo"]).ok();

    machine.set_backends(&["mxc"]);
    assert_eq!(statuses(blocked(&["doctor", "--json"]).exits(1)), json!(["failed", "failed"]));
}
