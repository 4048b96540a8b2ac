//! Bindings that name their route.

use super::*;

/// Its model and its tool are both reached so.
fn bound_by(descriptor: Value) -> Value {
    let mut agent = tool_on("");
    agent["template"]["model"]["options"] = json!({"executor": "far"});
    agent["resources"][0] = json!({
        "kind": "executor",
        "id": "connection-descriptor",
        "name": "far",
        "connection-descriptor": descriptor,
    });
    agent
}

fn run(owner: &Machine, descriptor: Value) -> Ran {
    owner.run_agent(&bound_by(descriptor), &["-p", "/tool greet {}"])
}

#[test]
fn http_reaches_the_node_at_its_url_and_stays_bound_to_that_machine() {
    let laptop = Machine::founder();
    let worker = joined(&laptop, &WORKER);
    // Nothing answers where it says that it is.
    let _services = serve(&worker, &["--advertise", "127.0.0.2"]);
    let address = worker.read("home/run/executor.address");
    let by_url = json!({"type": "http", "url": format!("https://{address}")});
    use_tool(&laptop, "worker").fails(&["cannot be reached"]);

    let ran = run(&laptop, by_url).ok();
    assert!(ran.stdout == "hello\n" && ran.stderr.contains("tool `odd` on `worker`"), "{ran:#?}");
    let (id, worker_id) = (laptop.session("id"), worker.identity()["machineId"].take());
    let mut record = values(&laptop.run(&["export", &id]).ok().stdout).remove(0);
    let binding = record["executor-bindings"]["components"]["far"].as_object_mut().unwrap();
    assert_eq!(binding.remove("entity-id"), Some(worker_id));
    laptop
        .run(&["import", &laptop.write("loose.jsonl", record)])
        .fails(&["add that machine's `entity-id`"]);

    worker.run(&["down"]).ok();
    let mut other = joined(&laptop, &["other", "--mine"]);
    other.up(&["--listen", &address]);
    laptop.run(&["send", &id, "Hi", "--wait"]).fails(&["`worker` cannot be reached"]);
    assert!(!other.metrics().contains("ModelService"));
}

#[test]
fn http_reaches_the_owner_itself_and_no_stranger() {
    let (laptop, stranger) = (Machine::founder(), Machine::founder());
    let http = |url: String| run(&laptop, json!({"type": "http", "url": url}));
    assert!(http(url(&laptop)).ok().stderr.contains("tool `odd` on `laptop`"));
    http(url(&stranger)).fails(&["unavailable"]);
    http(url(&laptop) + "/agents").fails(&["https://HOST:PORT"]);
    assert!(!stranger.metrics().contains("PeerService"));
}

#[test]
fn reverse_http_uses_its_own_hubs_and_no_other_route() {
    let laptop = Machine::founder();
    let hub = laptop.enrol(Machine::new(), &["hub", "--mine", "--role", "worker"]);
    let _worker = laptop.enrol(Machine::new(), &["worker", "--mine", "--hub", &url(&hub)]);
    let through = |hubs: &[&Machine]| {
        let urls: Vec<_> = hubs.iter().map(|hub| url(hub)).collect();
        run(&laptop, json!({"type": "reverse-http", "entity-id": "worker", "hub-urls": urls}))
    };

    through(&[&laptop]).fails(&["`worker` cannot be reached"]);
    assert!(!hub.metrics().contains("HubService.Dial"));
    assert_eq!(through(&[&laptop, &hub]).ok().stdout, "hello\n");
    eventually("the tunnels have closed", || hub.metrics().contains("HubService.Dial"));
}
