//! Machines that can only dial out.

use super::*;

/// Has a contained tool on `worker` read a file there, and fail to change it.
fn assert_contained_tool_works(owner: &Machine, worker: &Machine) {
    worker.write("work/note.txt", "High tide");
    let agent = manifest(
        echo(),
        &[json!({"kind": "filesystem", "executor": "far", "trust-profile": "read-only"})],
    );
    let turn =
        |text| owner.run_agent(&agent, &["--cwd", &worker.text_path("work"), "-p", text]).ok();
    let read = turn(r#"/tool read_file {"path": "note.txt"}"#);
    assert!(read.stdout == "High tide\n" && read.stderr.contains("contained by"), "{read:#?}");
    let written = turn(r#"/tool write_file {"path": "note.txt", "content": "gone"}"#);
    assert!(written.stdout.contains("os error"), "{written:#?}");
    assert_eq!(worker.read("work/note.txt"), "High tide");
}

#[tokio::test(flavor = "multi_thread")]
async fn three_processes_behind_the_hub_of_a_token_serve_large_messages_and_clients() {
    let laptop = Machine::founder();
    let desk = joined(&laptop, &["desk", "--mine", "--hub", &url(&laptop)]);
    let _services = serve(&desk, &[]);
    let row = listed(&laptop, "desk");
    assert_eq!((&row["route"], &row["address"]), (&json!("via laptop"), &Value::Null));

    let mut viewer = laptop.open(&tool_on("desk")).await.1;
    let pid = tool_pid(&mut viewer).await;
    assert!(call(&mut viewer, "flood", json!({"bytes": 6 << 20})).await.contains("xxxx"));
    let ci = joined(&laptop, &["ci", "--mine", "--role", "client"]);
    let long = "many words ".repeat(200);
    assert_eq!(
        ci.run(&["run", "echo", "--on", "desk", "-p", &long]).ok().stdout.trim(),
        long.trim()
    );
    assert_eq!(doctor(&desk, "hub")["status"], "ok");

    laptop.run(&["revoke", "desk"]).ok();
    eventually("the launch on it has ended", || !is_alive(pid));
    assert_eq!(doctor(&desk, "hub")["status"], "failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_viewer_follows_a_session_behind_a_hub_and_hears_that_node_stop() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine", "--hub", &url(&laptop)]);
    let (client, id) = laptop.create(&manifest(echo(), &[])).await;
    laptop.run(&["takeover", &id, "--to", "desk"]).ok();

    let mut viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
    assert_eq!(turn(&mut viewer, "Moved").await.final_text, "Moved");
    assert_eq!(viewer.state().owner_machine_id, desk.ready["machineId"]);

    desk.run(&["down"]).ok();
    while viewer.next().await.unwrap().is_some() {}
}

mod on_hosts {
    use super::*;

    #[test]
    fn a_worker_that_accepts_no_connection_hosts_a_contained_tool_and_outlasts_its_hub() {
        let Some(lan) = Lan::new() else { return };
        let (mut laptop, behind) = (Machine::new().on(&lan.host()), lan.host());
        laptop.up(&["--name", "laptop"]);
        let mut hub =
            laptop.enrol(Machine::new().on(&lan.host()), &["hub", "--mine", "--role", "worker"]);
        behind.drop_inbound();
        let mut worker = laptop.enrol(Machine::new().on(&behind), &WORKER);
        assert_eq!(listed(&laptop, "worker")["reachable"], false);

        worker.node = None;
        worker.up(&["--hub", &url(&hub)]);
        assert_eq!(listed(&laptop, "worker")["route"], "via hub");
        assert_contained_tool_works(&laptop, &worker);

        hub.node = None;
        assert_eq!(listed(&laptop, "worker")["reachable"], false);
        hub.up(&[]);
        eventually("the worker is back", || listed(&laptop, "worker")["reachable"] == true);
        assert_contained_tool_works(&laptop, &worker);
        assert!(hub.audited("launched").is_empty());

        // The flag is kept, and a direct route is taken once there is one.
        worker.node = None;
        worker.up(&[]);
        assert_eq!(listed(&laptop, "worker")["route"], "via hub");
        behind.mend();
        eventually("it is dialled", || listed(&laptop, "worker")["route"] == "direct");
    }

    #[test]
    fn a_founder_behind_a_hub_enrols_renews_and_revokes_through_it() {
        let Some(lan) = Lan::new() else { return };
        let (home, behind) = (lan.host(), lan.host());
        let mut laptop = Machine::new().on(&home);
        laptop.up(&["--name", "laptop"]);
        let hub =
            laptop.enrol(Machine::new().on(&lan.host()), &["hub", "--mine", "--role", "worker"]);
        laptop.node = None;
        home.drop_inbound();
        behind.drop_inbound();
        laptop.write("home/config.toml", "certificate-life = '16s'");
        laptop.up(&["--hub", &url(&hub)]);

        let (invitation, mut worker) = (token(&laptop, &WORKER), Machine::new().on(&behind));
        worker.run(&["join", &invitation]).ok();
        let end = end_of(&worker);
        worker.up(&[]);

        Machine::new().on(&behind).run(&["join", &invitation]).fails(&["used, expired or unknown"]);
        assert_eq!(listed(&worker, "laptop")["route"], "via hub");
        eventually("it has renewed", || end_of(&worker) > end);
        wait_past(end);
        assert_contained_tool_works(&laptop, &worker);
        assert_eq!(laptop.run(&["revoke", "worker", "--json"]).ok().json()["untold"], json!([]));
        assert_eq!(doctor(&worker, "hub")["status"], "failed");
    }

    #[test]
    fn a_link_to_the_hub_that_goes_silent_is_made_again() {
        let Some(lan) = Lan::new() else { return };
        let (mut laptop, behind) = (Machine::new().on(&lan.host()), lan.host());
        laptop.up(&["--name", "laptop"]);
        behind.drop_inbound();
        let invite = [&WORKER[..], &["--hub", &url(&laptop)]].concat().join(" ");
        let worker = laptop.enrol(Machine::new().on(&behind), &Vec::from_iter(invite.split(' ')));
        let mut session = laptop.start_agent(&tool_on("worker"), &[]);
        session.write("/tool about {}\n");
        let pid = values(&session.line())[0]["pid"].as_i64().unwrap() as i32;

        behind.cut();
        eventually("the launch has ended", || !is_alive(pid));
        behind.mend();
        behind.drop_inbound();

        eventually("the worker is back", || listed(&laptop, "worker")["reachable"] == true);
        assert_contained_tool_works(&laptop, &worker);
    }
}
