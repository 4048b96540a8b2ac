//! Shutting a machine out.

use super::*;

const LIST: &str = "home/identity/revocations.json";

#[tokio::test(flavor = "multi_thread")]
async fn revoking_ends_streams_both_ways_in_every_process_and_for_good() {
    let laptop = Machine::founder();
    let worker = joined(&laptop, &WORKER);
    let _services = serve(&worker, &[]);
    let phone = laptop.enrol(Machine::new(), &["phone", "--mine"]);
    let mut sessions = Vec::new();
    for (owner, host) in [(&phone, "worker"), (&laptop, "phone"), (&laptop, "worker")] {
        let mut viewer = owner.open(&tool_on(host)).await.1;
        sessions.push((tool_pid(&mut viewer).await, viewer));
    }
    phone.run(&["revoke", "worker"]).fails(&["unauthorized", "Only an `admin`"]);
    laptop.run(&["revoke", "nonesuch"]).fails(&["not-found"]);

    let revoked = laptop.run(&["revoke", "Phone", "--json"]).ok().json();

    let id = &phone.ready["machineId"];
    assert_eq!(revoked, json!({"name": "phone", "id": id, "number": 1, "untold": []}));
    assert_eq!(worker.read(LIST), laptop.read(LIST));
    eventually("its launch has ended", || !is_alive(sessions[0].0));
    eventually("the launch on it has ended", || !is_alive(sessions[1].0));
    assert_eq!(tool_pid(&mut sessions[2].1).await, sessions[2].0);

    use_tool(&phone, "worker").fails(&["unauthorized", "was revoked"]);
    use_tool(&laptop, "phone").fails(&["`phone` was revoked"]);
    phone.run(&["run", "echo", "--on", "laptop", "-p", "Hi"]).fails(&["was revoked"]);
    assert!(worker.audited("refused").iter().any(|entry| entry.to_string().contains("revoked")));
    assert_eq!(doctor(&phone, "peer/laptop")["status"], "failed");
    assert!(laptop.audited("refused").iter().all(|entry| entry["method"] != "Greet"));
    assert_eq!(listed(&worker, "phone")["revoked"], true);
    assert!(!laptop.run(&["sessions"]).ok().stderr.contains("phone"));

    laptop.run(&["invite", "PHONE", "--mine"]).fails(&["not given out again"]);
    laptop.run(&["invite", "phone", "--rejoin"]).fails(&["cannot rejoin"]);
    phone.run(&["join", &token(&laptop, &["tablet", "--mine"])]).fails(&["was revoked"]);
    assert_eq!(laptop.run(&["revoke", "phone", "--json"]).ok().json(), revoked);
}

#[test]
fn a_caller_that_knows_tells_a_node_that_could_ask_nobody() {
    let (mut laptop, mut worker) = Machine::pair();
    let mut desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let [script, thief] =
        ["script", "thief"].map(|it| joined(&laptop, &[it, "--mine", "--role", "client"]));
    let read = |client: &Machine| client.run(&["get", "manifest", "--on", "worker"]);
    (worker.node, desk.node) = (None, None);
    laptop.run(&["revoke", "thief"]).ok();
    script.run(&["machines"]).ok();
    laptop.node = None;
    worker.up(&[]);
    read(&thief).ok();

    read(&script).ok();

    read(&thief).fails(&["was revoked"]);
}

#[test]
fn a_founder_that_is_restored_from_a_backup_lets_nobody_back_in() {
    let (mut laptop, mut worker) = Machine::pair();
    let [first, second] =
        ["first", "second"].map(|it| joined(&laptop, &[it, "--mine", "--role", "client"]));
    let machines = laptop.read("home/identity/machines.json");
    laptop.run(&["revoke", "first"]).ok();
    (laptop.node, worker.node) = (None, None);
    std::fs::remove_file(laptop.path(LIST)).unwrap();
    laptop.write("home/identity/machines.json", machines);
    laptop.up(&[]);
    // Two lists now have the number 1.
    assert_eq!(laptop.run(&["revoke", "second", "--json"]).ok().json()["number"], 1);

    worker.up(&[]);

    eventually("they agree", || worker.read(LIST) == laptop.read(LIST));
    for (client, on) in
        [(&first, "laptop"), (&first, "worker"), (&second, "laptop"), (&second, "worker")]
    {
        client.run(&["get", "manifest", "--on", on]).fails(&["was revoked"]);
    }
}

#[test]
fn a_machine_that_the_restored_list_lacks_joins_again_or_is_revoked_by_its_id() {
    let laptop = Machine::founder();
    let backup = laptop.read("home/identity/machines.json");
    let [kept, lost] =
        ["kept", "lost"].map(|it| joined(&laptop, &[it, "--mine", "--role", "client"]));
    let id = |machine: &Machine| machine.network().me().machine_id.clone();
    let before = id(&kept);
    laptop.write("home/identity/machines.json", backup);

    kept.run(&["join", &token(&laptop, &["kept", "--mine", "--role", "client"])]).ok();
    assert_eq!(listed(&laptop, "kept")["id"], before);
    lost.run(&["sessions"]).ok();
    laptop.run(&["revoke", &id(&lost)]).ok();
    lost.run(&["sessions"]).fails(&["was revoked"]);
    laptop.run(&["revoke", &id(&laptop).replace('-', "")]).fails(&["holds the CA"]);
}

mod on_hosts {
    use super::*;

    #[test]
    fn a_node_that_was_down_refuses_a_revoked_machine_even_with_the_founder_away() {
        let Some(lan) = Lan::new() else { return };
        let home = lan.host();
        let mut laptop = Machine::new().on(&home);
        laptop.up(&["--name", "laptop"]);
        let enrol = |invite: &[&str]| laptop.enrol(Machine::new().on(&lan.host()), invite);
        let (_desk, phone, mut worker) =
            (enrol(&["desk", "--mine"]), enrol(&["phone", "--mine"]), enrol(&WORKER));
        use_tool(&phone, "worker").ok();

        worker.node = None;
        let revoked = laptop.run(&["revoke", "phone"]).ok();
        assert!(
            revoked.stderr.contains("`worker` does not answer") && !revoked.stderr.contains("desk")
        );
        home.cut();
        worker.up(&[]);

        use_tool(&phone, "worker").fails(&["unauthorized", "was revoked"]);
        assert_eq!(worker.audited("launched").len(), 1);
    }
}
