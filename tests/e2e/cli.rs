//! The conventions that every command follows.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

#[test]
fn a_command_starts_the_node_says_so_and_down_stops_it() {
    let machine = Machine::new();
    let racing = [
        machine.start(&["run", "echo", "-p", "one"]),
        machine.start(&["run", "echo", "-p", "two"]),
    ]
    .map(|mut run| run.wait().ok());
    assert_eq!([&*racing[0].stdout, &*racing[1].stdout], ["one\n", "two\n"]);
    assert_eq!(racing.iter().filter(|ran| ran.stderr.contains("in the background")).count(), 1);

    assert_eq!(machine.run(&["sessions"]).ok().stdout.lines().count(), 3);
    machine.run(&["up", "--detach"]).fails(&["conflict", "home's node", "outrigger down"]);
    assert_eq!(machine.run(&["down", "--json"]).ok().json(), json!({"stopped": true}));
    assert_eq!(machine.run(&["down", "--json"]).ok().json(), json!({"stopped": false}));
}

#[test]
fn down_stops_a_running_session_in_order() {
    let machine = Machine::new();
    let ready = machine.run(&["up", "--detach", "--json"]).ok().json();
    let members: Vec<_> = ready.as_object().unwrap().keys().collect();
    assert_eq!(members, ["machine", "machineId", "address", "console", "metrics", "pid"]);
    let model = Model::start([Reply::text("Partial ⏸ answer")]);
    let mut run = machine.start_agent(&manifest(model.definition(), &[]), &["-p", "Go"]);
    run.expect("Partial");

    machine.run(&["down"]).ok();

    run.wait().fails(&["interrupted"]);
    eventually("the node has exited", || !is_alive(ready["pid"].as_i64().unwrap() as i32));
    assert_eq!(machine.run(&["attach", &machine.session("id")]).ok().stdout, "Partial \n");
}

#[test]
fn a_wrong_call_exits_2_and_a_failure_1_with_its_code() {
    let machine = Machine::founder();
    for wrong in [
        &["nonesuch"][..],
        &["invite", "x"],
        &["up", "--listen", "7420"],
        &["up", "--advertise", "7420"],
        &["up", "--hub", "x"],
        &["up", "--detach", "--log-format", "json"],
        &["explain", "--model", "qwen3"],
        &["explain", "--model", "ollama/"],
        &["explain", "--endpoint", "localhost:8080"],
        &["stop", ""],
        &[],
    ] {
        assert_eq!(machine.run(wrong).exits(2).stdout, "");
    }
    assert_error(&machine.run(&["stop", "zz", "--json"]).exits(1).error(), "not-found", "mutate");
    machine.run(&["get", "manifest", "zz"]).fails(&["`outrigger get agent-manifest` lists"]);
    machine.run(&["get", "agent-manifest"]).ok();
    machine.run(&["logs", "zz"]).fails(&["not-found"]);
    machine.run(&["run", "nonesuch", "-p", "Hi"]).fails(&["no manifest named `nonesuch`"]);
    machine.run(&["revoke", "laptop"]).fails(&["`outrigger logs ", "` here, or on the machine"]);
    machine.run(&["run", "missing.yaml"]).fails(&["missing.yaml", "No such file"]);
    machine
        .run(&["run", "echo", "--trust-profile", "nonesuch", "-p", "Hi"])
        .fails(&["trust-profile-missing"]);
    machine
        .run_agent(&manifest(json!({"id": 7}), &[]), &[])
        .fails(&["agent.json", "template.model.id"]);
    machine
        .run_agent(&manifest(echo(), &[server("x", &[], "read-only")]), &[])
        .fails(&["No machine is called `worker`"]);
    assert_eq!(machine.run(&["sessions", "--json"]).json(), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prefix_must_be_unique_among_more_sessions_than_a_page_holds() {
    let machine = Machine::founder();
    let client = machine.client();
    let source =
        Some(outrigger_client::v1::create_session_request::Source::ManifestName("echo".into()));
    let request = outrigger_client::v1::CreateSessionRequest { source, ..Default::default() };
    futures::future::try_join_all((0..201).map(|_| client.create_session(request.clone())))
        .await
        .unwrap();

    let sessions = machine.run(&["sessions", "--json"]).ok().json();
    let mut ids: Vec<_> = sessions
        .as_array()
        .unwrap()
        .iter()
        .map(|session| session["id"].as_str().unwrap())
        .collect();
    ids.sort_unstable();
    ids.dedup();
    assert_eq!(ids.len(), 201);
    let shared = ids.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap()[0];
    machine.run(&["stop", &shared[..1]]).fails(&["Give more of the id"]);
    machine.run(&["stop", &shared[..13].to_uppercase()]).ok();
}

#[test]
fn the_audit_gives_an_exit_as_a_status_or_a_signal() {
    let machine = Machine::founder();
    for (ended, script) in ["exit 3", "kill -9 $$"].into_iter().enumerate() {
        let mut tool = server("sh", &["-c", script], "workspace");
        tool.as_object_mut().unwrap().shift_remove("executor");
        machine.run_agent(&manifest(echo(), &[tool]), &["-p", "Hi"]).exits(1);
        eventually("it has ended", || machine.audited("ended").len() > ended);
    }
    let exits: Vec<_> = machine.audited("ended").iter().map(|it| it["exit"].clone()).collect();
    assert_eq!(exits, ["3", "signal-9"]);
}

#[test]
fn a_models_text_cannot_drive_the_terminal() {
    let machine = Machine::founder();
    let text = "a\u{1b}]0;title\u{7}\u{9b}2Jb";
    assert_eq!(
        machine.run(&["run", "echo", "-p", text]).ok().stdout,
        "a\\u001b]0;title\\u0007\\u009b2Jb\n"
    );
    let as_json = machine.run(&["run", "echo", "--json", "-p", text]).ok();
    assert_eq!(as_json.frames("turnCompleted")[0]["finalText"], text);
    for ran in
        [as_json, machine.run(&["sessions"]), machine.run(&["attach", &machine.session("id")])]
    {
        assert!(!(ran.stdout + &ran.stderr).contains(['\u{1b}', '\u{7}', '\u{9b}']));
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_releases_its_session() {
    let machine = Machine::founder();
    for args in [&["completions", "bash"][..], &["logs"], &["run", "echo", "-p", "Hi"]] {
        // A socket, since a child of another test could hold a copy of a pipe's reading end.
        let (writer, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        writer.shutdown(std::net::Shutdown::Write).unwrap();
        let writer = std::os::fd::OwnedFd::from(writer);
        let ended = machine.command(args).stdin(Stdio::null()).stdout(writer).output().unwrap();
        assert_eq!(ended.status.code(), Some(141), "{args:?}");
        assert!(!String::from_utf8(ended.stderr).unwrap().contains("error"));
    }
    assert_eq!(machine.session("state"), "stopped");
    assert!(machine.run(&["completions", "zsh"]).ok().stdout.contains("--trust-profile"));
}

#[test]
fn the_help_groups_the_commands_with_the_everyday_ones_first() {
    let machine = Machine::new();
    for args in [&["--help"][..], &["-h"], &["help"]] {
        let help = machine.run(args).ok().stdout;
        assert_eq!(help.lines().find(|line| line.ends_with(':')), Some("Everyday commands:"));
        assert!(help.contains("Everyday commands:\n  run  "), "{help}");
        assert!(help.contains("Options:\n") && help.contains("To begin:\n"), "{help}");
        assert!(!help.contains('\u{1b}'));
    }
    assert!(machine.run(&["mcp", "--help"]).ok().stdout.contains("Commands:\n  add "));
}
