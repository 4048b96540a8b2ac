//! Moving a session to another owner.

mod crashes;
mod fitness;
mod launches;
mod on_hosts;

use outrigger_transport::{Service, requests};
use outrigger_wire::Error;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use serde_json::json;

use crate::support::*;

const EMBEDDED: [&str; 2] = ["embedded"; 2];

/// `laptop` and `desk`, with these stores, and `worker`.
pub(crate) fn fleet(mut machines: [Machine; 3], stores: [&str; 2]) -> [Machine; 3] {
    machines[0].up(&["--name", "laptop", "--store", stores[0]]);
    let [laptop, desk, worker] = machines;
    let desk = member(&laptop, desk, "desk", stores[1]);
    let worker = laptop.enrol(worker, &["worker", "--mine", "--role", "worker"]);
    [laptop, desk, worker]
}

fn member(founder: &Machine, mut new: Machine, name: &str, store: &str) -> Machine {
    new.run(&["join", founder.run(&["invite", name, "--mine"]).ok().stdout.trim()]).ok();
    new.up(&["--store", store]);
    new
}

/// Those that a machine has launched. There must be some.
#[track_caller]
pub(crate) fn processes(machine: &Machine) -> Vec<i32> {
    let listed = machine.run(&["ps", "--json"]).ok().json();
    let pids = listed.as_array().unwrap().iter().map(|it| it["pid"].as_i64().unwrap() as i32);
    Some(Vec::from_iter(pids)).filter(|pids| !pids.is_empty()).unwrap()
}

fn id_of(machine: &Machine) -> String {
    machine.ready["machineId"].as_str().unwrap().into()
}

fn from(machine: &Machine, session: &str, generation: u64) -> v1::TakeoverRequest {
    v1::TakeoverRequest {
        session_id: session.into(),
        from_machine_id: id_of(machine),
        expected_generation: Some(generation),
        ..Default::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_session_moves_whole_with_its_subagents_and_can_come_back() {
    let [laptop, desk, _] = fleet([(); 3].map(|()| Machine::new()), EMBEDDED);
    let mut agent = crate::subagents::parent_of(echo(), &[]);
    agent["template"]["tools"].as_array_mut().unwrap().push(fixture(&laptop));
    let (client, mut viewer) = laptop.open(&agent).await;
    let child = crate::subagents::create(&mut viewer, "below").await;
    crate::subagents::wait(&mut viewer, &child).await;
    call(&mut viewer, "flood", json!({"bytes": 3 << 20})).await;
    let id = viewer.session_id().to_owned();
    viewer.detach().await.unwrap();
    let export = || desk.run(&["export", &id]).ok().stdout;
    let before = export();
    assert!(before.len() > 3 << 20);

    desk.run(&["takeover", &child]).fails(&["subagent"]);
    let said = desk.run(&["takeover", &id[..8]]).ok();
    assert!(
        said.stderr.contains("is not running on `laptop`") && said.stdout.contains("`desk` owns")
    );
    assert!(client.sessions("").await.unwrap().is_empty());
    assert_eq!(client.status(&child).await.unwrap().owner_machine_id, id_of(&desk));
    assert_eq!(desk.run(&["takeover", &id, "--json"]).ok().json()["generation"], 2);

    desk.run(&["takeover", &id, "--to", "laptop"]).ok();
    assert!(
        export() == before.replace(r#""ownership-generation":1"#, r#""ownership-generation":3"#)
    );
    assert_eq!(desk.audited("handed-over")[0]["machine"], "laptop");
    desk.run(&["sessions", "delete", &id]).ok();
    assert_eq!(desk.client().status(&id).await.unwrap_err().code(), Code::NotFound);
}

#[test]
fn the_command_line_follows_a_move_and_an_unwatched_session_then_stops() {
    let [laptop, desk, _] = fleet([(); 3].map(|()| Machine::new()), EMBEDDED);
    let mut viewer = laptop.start_agent(&manifest(echo(), &[json!({"kind": "filesystem"})]), &[]);
    viewer.write("first\n");
    viewer.expect("first");
    let id = laptop.session("id");
    desk.write("work/note", "on the desk");
    let said = desk.run(&["takeover", &id, "--cwd", "."]).ok();
    assert!(said.stderr.contains("is running on `laptop`"), "{said:?}");
    viewer.write("/tool read_file {\"path\": \"note\"}\n");
    viewer.expect("on the desk");

    viewer.signal(rustix::process::Signal::STOP);
    assert_eq!(laptop.run(&["takeover", &id, "--json"]).ok().json()["state"], "running");
    eventually("nobody has followed", || laptop.session("state") == "stopped");
    viewer.signal(rustix::process::Signal::CONT);
    eventually("the viewer has been told", || !is_alive(viewer.pid()));
    viewer.wait().fails(&[
        "has moved to another owner",
        "tool `filesystem` on `desk`",
        "last viewer",
    ]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_takeover_that_cannot_work_or_is_not_allowed_leaves_the_session_running() {
    let [mut laptop, desk, worker] = fleet([(); 3].map(|()| Machine::new()), EMBEDDED);
    let bobs = laptop.enrol(Machine::new(), &["bobs", "--user", "bob"]);
    let mut agent = manifest(echo(), &[json!({"kind": "filesystem", "executor": "far"})]);
    agent["resources"][0]["options"]["entity-id"] = "laptop".into();
    agent["template"]["metadata"] = json!({"trust-profile": {"network-capabilities": []}});
    let (_, mut viewer) = laptop.open(&agent).await;
    let id = viewer.session_id().to_owned();

    desk.run(&["takeover", &id]).fails(&["With `desk` as its owner", "inline trust profile"]);
    desk.run(&["takeover", &id, "--to", "worker"]).fails(&["unauthorized"]);
    desk.run(&["takeover", &id, "--to", "bobs"]).fails(&["unauthorized"]);
    let relative =
        v1::TakeoverRequest { working_directory: "here".into(), ..from(&laptop, &id, 1) };
    assert_eq!(desk.client().takeover(relative).await.unwrap_err().code(), Code::InvalidRequest);
    let stale = desk.client().takeover(from(&laptop, &id, 7)).await;
    assert_eq!(stale.unwrap_err().code(), Code::GenerationMismatch);
    let stolen = bobs.client().takeover(from(&laptop, &id, 1)).await;
    assert_eq!(stolen.unwrap_err().code(), Code::NotFound);
    let start = v1::HandOverStart { session_id: id.clone(), ..Default::default() };
    let (_open, asked) =
        requests(v1::HandOverRequest { kind: Some(v1::hand_over_request::Kind::Start(start)) });
    let channel = worker.network().channel(&id_of(&laptop), Service::Owner);
    let refused = SessionServiceClient::new(channel).hand_over(asked).await.unwrap_err();
    assert_eq!(Error::in_status(&refused).unwrap().code(), Code::NotFound);

    assert_eq!(
        (turn(&mut viewer, "still").await.final_text.as_str(), viewer.cursor().epoch),
        ("still", 1)
    );
    laptop.node = None;
    desk.run(&["takeover", &id]).fails(&["`laptop` does not answer", "error: unavailable"]);
    let blocked = desk.client().takeover(from(&laptop, &id, 1)).await.unwrap_err();
    assert_eq!((blocked.code(), blocked.members().retryable), (Code::TakeoverBlocked, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_whose_taker_vanishes_starts_again_where_it_was() {
    use v1::hand_over_request::Kind::{Start, Step};

    let laptop = Machine::founder();
    let desk = member(&laptop, Machine::new(), "desk", "embedded");
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let start = v1::HandOverStart { session_id: viewer.session_id().into(), ..Default::default() };
    let (asking, asked) = requests(v1::HandOverRequest { kind: Some(Start(start)) });
    let accepted = Some(Step(v1::HandOverStep::Accepted.into()));
    asking.send(v1::HandOverRequest { kind: accepted }).await.unwrap();
    let channel = desk.network().channel(&id_of(&laptop), Service::Owner);
    let mut said = SessionServiceClient::new(channel).hand_over(asked).await.unwrap().into_inner();
    let copied = Some(v1::hand_over_response::Kind::Step(v1::HandOverStep::Copied.into()));
    while said.message().await.unwrap().unwrap().kind != copied {}
    drop((said, asking));

    // The turn may be over before the viewer has the new epoch's snapshot, so no frame need end it.
    viewer.enqueue("still here").await.unwrap();
    until_state(&mut viewer, |state| state.history.len() == 2).await;
    assert_eq!(viewer.state().history[1].text(), "still here");
    assert_eq!((viewer.state().generation, viewer.cursor().epoch), (1, 2));
}
