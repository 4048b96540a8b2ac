//! Certificates that are replaced in time, and those that are not.

use super::*;

fn reported_end(machine: &Machine) -> SystemTime {
    let page = machine.metrics();
    let name = "outrigger_certificate_expiry_timestamp_seconds ";
    let seconds = page.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_process_moves_to_a_new_key_while_its_streams_go_on() {
    let laptop = founder_issuing("12s");
    let mut worker = joined(&laptop, &WORKER);
    let first_key = worker.read("home/identity/key.pem");
    let services = serve(&worker, &[]);
    let (client, mut viewer) = laptop.open(&tool_on("worker")).await;
    let pid = tool_pid(&mut viewer).await;

    // Every connection that is open now was made with certificates that have then ended.
    let end = end_of(&worker).max(end_of(&laptop));
    wait_past(end);

    assert_eq!(tool_pid(&mut viewer).await, pid);
    assert_eq!(client.sessions("").await.unwrap().len(), 1);
    use_tool(&laptop, "worker").ok();
    assert!(!worker.read("home/identity/key.pem").contains(&first_key));
    for (_, ready) in &services {
        worker.ready = ready.clone();
        eventually("the metric has the new end", || reported_end(&worker) > end);
    }
    let told = listed(&laptop, "worker")["expireTime"].as_str().map(humantime::parse_rfc3339);
    assert!(told.unwrap().unwrap() > end);
}

#[test]
fn after_expiry_the_founder_renews_itself_and_another_rejoins_as_it_was() {
    let mut laptop = founder_issuing("8s");
    let mut desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    desk.set_secret("kept", "yes");
    desk.run(&["run", "echo", "-p", "Before"]).ok();
    use_tool(&laptop, "desk").ok();
    let (own, bound) = (desk.session("id"), laptop.session("id"));
    let (id, address) = (desk.ready["machineId"].clone(), laptop.ready["address"].clone());
    (desk.node, laptop.node) = (None, None);
    wait_past(end_of(&desk).max(end_of(&laptop)));

    desk.run(&["up"]).fails(&["outside its dates", "outrigger invite desk --rejoin"]);
    desk.run(&["sessions"]).fails(&["outside its dates"]);
    assert_eq!(doctor(&desk, "certificate")["status"], "failed");
    assert_eq!(doctor(&laptop, "certificate")["status"], "warning");
    // It also moves, so that `desk` must learn its address from the token.
    let _taken = std::net::TcpListener::bind(address.as_str().unwrap());
    laptop.write("home/config.toml", "");
    laptop.up(&[]);
    assert!(laptop.run(&["machines"]).ok().stdout.contains("expired"));

    desk.run(&["join", &token(&laptop, &["new", "--mine"])]).fails(&["invite desk --rejoin"]);
    let (back, other) = (token(&laptop, &["desk", "--rejoin"]), Machine::founder());
    other.run(&["join", &back]).fails(&["another machine's"]);
    desk.run(&["join", &back]).ok();
    desk.up(&[]);

    assert_eq!(desk.ready["machineId"], id);
    assert!(desk.run(&["secret", "list"]).ok().stdout.contains("kept"));
    assert_eq!(laptop.run(&["send", &bound, "/tool greet {}", "--wait"]).ok().stdout, "hello\n");
    assert_eq!(desk.run(&["send", &own, "After", "--wait"]).ok().stdout, "After\n");
    assert_eq!(doctor(&desk, "peer/laptop")["status"], "ok");
}

#[test]
fn a_node_that_outlasts_its_certificate_comes_back_with_no_restart() {
    let mut laptop = founder_issuing("8s");
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    laptop.node = None;
    eventually("it has ended", || end_of(&desk) < SystemTime::now());
    let listen = laptop.ready["address"].as_str().unwrap().to_owned();
    laptop.write("home/config.toml", "");
    laptop.up(&["--listen", &listen]);
    assert_eq!(listed(&laptop, "desk")["reachable"], false);

    desk.run(&["join", &token(&laptop, &["desk", "--rejoin"])]).ok();
    use_tool(&laptop, "desk").ok();
    use_tool(&desk, "laptop").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_announcement_that_comes_late_changes_nothing() {
    let (laptop, worker) = Machine::pair();
    let network = worker.network();
    let mut presence = network.machine("worker").await.unwrap().presence.unwrap();
    presence.addresses.clear();
    presence.revision -= 1;
    let channel =
        network.channel(&network.founder().unwrap().id, outrigger_transport::Service::Executor);
    let mut mesh = v1::mesh_service_client::MeshServiceClient::new(channel);
    let listed = mesh
        .announce(v1::AnnounceRequest { known_list_version: 0, presence: Some(presence) })
        .await
        .unwrap();
    assert!(
        listed
            .get_ref()
            .machines
            .iter()
            .all(|it| it.presence.as_ref().unwrap().addresses.len() == 3)
    );
    use_tool(&laptop, "worker").ok();
}

#[test]
fn with_the_founder_down_the_others_restart_move_and_go_on() {
    let (mut laptop, mut worker) = Machine::pair();
    let mut desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    assert_eq!(listed(&worker, "desk")["reachable"], true);
    (laptop.node, desk.node) = (None, None);
    desk.up(&[]);
    worker.node = None;
    let _taken = std::net::TcpListener::bind(worker.ready["address"].as_str().unwrap());
    worker.up(&["--listen", "127.0.0.1:0"]);

    eventually("`desk` is told", || listed(&desk, "worker")["address"] == worker.ready["address"]);
    use_tool(&desk, "worker").ok();
    let statuses = ["certificate", "peer/laptop", "peer/worker", "clock", "revocations"];
    assert_eq!(
        statuses.map(|it| doctor(&desk, it)["status"].take()),
        ["ok", "warning", "ok", "ok", "ok"]
    );

    let _taken = std::net::TcpListener::bind(laptop.ready["address"].as_str().unwrap());
    laptop.up(&["--listen", "127.0.0.1:0"]);
    eventually("the founder is found", || listed(&desk, "laptop")["reachable"] == true);
}
