//! An owner that is cut off.

use serde_json::json;

use super::Postgres;
use crate::support::*;
use crate::takeover::{fleet, processes};

#[test]
fn a_cut_off_owner_keeps_its_session_for_the_lease_and_then_can_write_nothing() {
    let Some(lan) = Lan::new() else { return };
    let (database, hosts) = (lan.host(), [lan.host(), lan.host(), lan.host()]);
    let server = Postgres::start(Some(&database));
    let machines = hosts.each_ref().map(|host| Machine::new().on(host));
    let [laptop, desk, worker] = fleet(machines, [&server.url(); 2].map(String::as_str));
    let tools = [json!({"kind": "shell", "executor": "far"}), json!({"kind": "filesystem"})];
    let agent = desk.write("agent.json", manifest(echo(), &tools));
    desk.run(&["run", &agent, "--background", "-p", "before"]).ok();
    let (id, remote, local) = (desk.session("id"), processes(&worker), processes(&desk));
    let (mut inside, mut outside) = (desk.start(&["attach", &id]), laptop.start(&["attach", &id]));
    inside.expect("before");
    outside.expect("before");

    // The worker still hears the owner, so only the owner's own fencing can end its processes.
    let endpoint = serde_json::from_value(desk.identity()).unwrap();
    hosts[1].cut_from(&database);
    hosts[1].cut_from(&hosts[0]);
    let late = v1::MutateRequest {
        session_id: id.clone(),
        command_id: "late".into(),
        generation: 1,
        command: Some(v1::Command { kind: Some(input("default", "lost")) }),
        ..Default::default()
    };
    let send_late = || {
        hosts[1].block_on(async || {
            Client::new(&endpoint).unwrap().mutate(late.clone()).await.unwrap_err().code()
        })
    };
    std::thread::scope(|scope| {
        let unanswered = scope.spawn(send_late);
        laptop.run(&["takeover", &id, "--cwd", &laptop.text_path("work")]).fails(&[
            "is unavailable on `desk`",
            "takeover-blocked",
            "lease ends in",
        ]);
        assert_eq!(unanswered.join().unwrap(), Code::Unavailable);
    });
    eventually("the viewer has been told", || !is_alive(inside.pid()));
    inside.wait().fails(&["its owner lost its database"]);
    assert!(!remote.iter().chain(&local).any(|pid| is_alive(*pid)));
    assert_eq!(server.sql("SELECT generation FROM outrigger_trees"), "1");
    assert!(desk.metrics().contains("outrigger_leases_lost_total 1"));

    eventually("the lease has ended", || {
        server.sql("SELECT lease_end < now() FROM outrigger_trees") == "t"
    });
    let taken =
        laptop.run(&["takeover", &id, "--cwd", &laptop.text_path("work"), "--json"]).ok().json();
    assert_eq!(
        (&taken["previousState"], &taken["state"]),
        (&json!("unavailable"), &json!("running"))
    );
    outside.write("after\n");
    outside.expect("after");

    hosts[1].mend();
    assert_eq!(send_late(), Code::GenerationMismatch);
    hosts[1].block_on(async || {
        let client = Client::new(&endpoint).unwrap();
        assert!(client.sessions("").await.unwrap().is_empty());
        assert_eq!(texts(&client, &id).await, ["before", "before", "after", "after"]);
    });
    assert_eq!(desk.run(&["ps", "--json"]).ok().json(), json!([]));
}

#[test]
fn the_remote_processes_of_an_owner_that_is_wholly_cut_off_die_and_its_session_can_be_taken() {
    let Some(lan) = Lan::new() else { return };
    let hosts = [lan.host(), lan.host(), lan.host()];
    let server = Postgres::start(Some(&hosts[0]));
    let machines = hosts.each_ref().map(|host| Machine::new().on(host));
    let [laptop, desk, worker] = fleet(machines, [&server.url(); 2].map(String::as_str));
    let agent = manifest(echo(), &[json!({"kind": "shell", "executor": "far"})]);
    desk.run_agent(&agent, &["--background", "-p", "before"]).ok();
    let (id, remote) = (desk.session("id"), processes(&worker));

    hosts[1].cut();
    assert_eq!(laptop.session("state"), "unavailable");
    laptop.run(&["attach", &id]).fails(&["`desk`, does not answer", "outrigger takeover"]);
    eventually("its processes have died", || !remote.iter().any(|pid| is_alive(*pid)));
    eventually("the lease has ended", || {
        server.sql("SELECT lease_end < now() FROM outrigger_trees") == "t"
    });
    laptop.run(&["takeover", &id]).ok();
    assert_eq!(laptop.run(&["send", &id, "after", "--wait"]).ok().stdout, "after\n");
    assert_ne!(processes(&worker), remote);
}
