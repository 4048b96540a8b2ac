//! Enrolment and identity.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn an_invitation_adds_one_machine_once() {
    let laptop = Machine::founder();
    let invited = laptop.run(&["invite", "worker", "--mine", "--role", "worker"]).ok();
    assert!(
        invited.stderr.contains("see no session")
            && invited.stderr.contains("warning: its address")
    );
    let (token, mut worker, late) = (invited.stdout.trim(), Machine::new(), Machine::new());

    worker.run(&["join", &token[..token.len() - 3]]).fails(&["not a whole invitation"]);
    worker.run(&["join", token]).ok();
    late.run(&["join", token]).fails(&["unauthorized", "used, expired or unknown"]);
    late.run(&["identity"]).fails(&["in no mesh"]);
    worker.up(&[]);

    let machines = laptop.run(&["machines", "--json"]).ok().json();
    assert_eq!(
        (&machines[1]["name"], &machines[1]["role"], &machines[1]["reachable"]),
        (&json!("worker"), &json!("worker"), &json!(true))
    );
    assert_eq!(machines[1]["id"], worker.ready["machineId"]);
    laptop.run(&["invite", "Worker", "--mine"]).fails(&["conflict"]);
    laptop.run(&["invite", "../x", "--mine"]).fails(&["invalid-request"]);
    worker.run(&["invite", "other", "--mine"]).fails(&["unauthorized"]);
    worker.run(&["run", "echo", "-p", "Hi"]).fails(&["unauthorized"]);

    let mode = |path| worker.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["home", "home/identity/key.pem", "home/logs/node.log"].map(mode),
        [0o700, 0o600, 0o600]
    );
    assert!(!worker.path("home/identity/ca-key.pem").exists());
    assert!(!laptop.read("home/logs/node.log").contains(token));
}

#[test]
fn a_token_is_not_shown_to_another_mesh_at_its_address() {
    let mut laptop = Machine::founder();
    let token = laptop.run(&["invite", "worker", "--mine"]).ok().stdout;
    laptop.node = None;
    let mut other = Machine::new();
    other.up(&["--listen", laptop.ready["address"].as_str().unwrap()]);

    Machine::new().run(&["join", token.trim()]).fails(&["UnknownIssuer"]);
    assert!(!other.metrics().contains("Enroll"));
}

#[test]
fn two_members_go_on_while_the_founder_is_down() {
    let (mut laptop, _worker) = Machine::pair();
    let phone = laptop.enrol(Machine::new(), &["phone", "--mine"]);
    laptop.node = None;
    phone
        .run_agent(
            &manifest(echo(), &[json!({"kind": "filesystem", "executor": "far"})]),
            &["-p", "Hi"],
        )
        .ok();
    assert!(phone.run(&["sessions"]).ok().stderr.contains("`laptop` does not answer"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_accepts_only_the_machine_that_it_meant() {
    let (laptop, worker) = Machine::pair();
    let mut endpoint = laptop.identity();
    endpoint["address"] = worker.ready["address"].clone();
    let error = Client::new(&serde_json::from_value(endpoint).unwrap())
        .unwrap()
        .sessions("")
        .await
        .unwrap_err();
    assert!(error.cause().unwrap().contains("another machine answered"), "{error:?}");
}
