//! Where things run: the picker, a lost owner and a new one.

use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::pane::Pane;
use crate::support::*;

fn with_parameters() -> Value {
    let files = json!({"kind": "filesystem", "executor": "build", "trust-profile": "workspace"});
    let mut agent = manifest(echo(), &[files]);
    agent["template"]["model"]["options"] = json!({"executor": "brain"});
    agent["template"]["displayName"] = "${title}".into();
    agent["parameters"] = json!({"properties": [
        {"name": "build", "kind": "executor", "required": true, "description": "Where the files are"},
        {"name": "brain", "kind": "executor", "required": true},
        {"name": "title", "required": true},
        {"name": "optional"},
    ]});
    let executor = |name| json!({"kind": "executor", "id": "parameter", "name": name, "options": {"parameter": name}});
    agent["resources"] = json!([executor("build"), executor("brain")]);
    agent
}

#[test]
fn one_picker_lists_machines_and_profiles_and_the_session_runs_as_picked() {
    let (laptop, _worker) = Machine::pair();
    laptop.apply("laptop", "test", &with_parameters()).ok();
    let pane = Pane::start(&laptop, &["run", "test"]);
    pane.shows(&[
        "1 of 3",
        "Where the files are",
        "❯ machine        laptop",
        "trust profile  read-only",
    ]);
    pane.press(&["Down"]);
    pane.shows(&["❯ machine        worker"]);
    pane.press(&["Enter", "nothing", "Enter"]);
    pane.shows(&["2 of 3", "Nothing matches."]);
    pane.press(&["C-u", "read-o", "Enter", "Enter"]);
    pane.shows(&["3 of 3", "This needs a value."]);
    pane.say("Picked");
    pane.shows(&[
        "echo on laptop, under read-only",
        "filesystem on worker, under workspace",
        "build=machine:worker",
        "brain=trust-profile:read-only",
    ]);
    pane.say(r#"/tool list_directory {"path": "."}"#);
    let screen = pane.shows(&["✓ list_directory .", "tools on worker: contained by "]);
    assert!(screen.lines().any(|row| row.starts_with('✓') && row.ends_with("on worker")));
    pane.press(&["C-t"]);
    pane.shows(&["Where everything runs"]);
}

#[test]
fn a_form_asks_only_for_what_is_missing_and_leaves_nothing_if_it_ends_early() {
    let laptop = Machine::founder();
    let file = laptop.write("agent.json", with_parameters());
    let start = || {
        let flags = ["--executor", "build=machine:nowhere", "--executor", "brain=machine:laptop"];
        let pane = Pane::start(&laptop, &[&["run", &file], &flags[..]].concat());
        pane.shows(&["1 of 1", "─ title"]);
        pane
    };
    let [cancelled, killed, failed] = [start(), start(), start()];
    cancelled.press(&["C-c"]);
    cancelled.exits(130);
    killed.signal(rustix::process::Signal::TERM);
    killed.exits(143);
    failed.say("Doomed");
    assert!(failed.exits(1).contains("`nowhere`"));
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json(), json!([]));
}

#[test]
fn a_lost_owner_shows_and_text_that_could_not_be_sent_goes_once_it_is_back() {
    let mut laptop = Machine::founder();
    let pane = Pane::run(&laptop, &manifest(echo(), &[]));
    pane.say("before");
    pane.shows(&["› before\n\n  before", "Type a message"]);
    laptop.node = None;
    pane.shows(&["Connection lost"]);
    pane.say("precious");
    pane.shows(&["✗ unavailable", "correlation id", "› precious"]);

    laptop.up(&[]);
    pane.shows(&["Stopped; Enter starts it again"]);
    pane.press(&["Enter"]);
    let screen = pane.shows(&["› precious\n\n  precious", "Type a message"]);
    assert_eq!(screen.matches("› before").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_connection_mends_by_itself_and_brings_what_was_missed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut laptop = Machine::founder();
    let node = laptop.ready["address"].as_str().unwrap().to_owned();
    laptop.node = None;
    laptop.up(&["--advertise", &listener.local_addr().unwrap().to_string()]);
    let carrier = Carrier::start(listener, node);
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let pane = Pane::start(&desk, &["run", "echo", "--on", "laptop", "--background"]);
    pane.shows(&["Type a message"]);

    for missed in [None, Some("meanwhile")] {
        carrier.cut();
        pane.shows(&["Connection lost"]);
        if let Some(text) = missed {
            laptop.run(&["send", &laptop.session("id"), text]).ok();
        }
        carrier.mend();
        pane.loses("Connection lost");
    }
    pane.shows(&["› meanwhile\n\n  meanwhile"]);
}

#[test]
fn the_viewer_follows_a_takeover() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let pane = Pane::run(&laptop, &manifest(echo(), &[]));
    pane.say("before");
    pane.shows(&["› before\n\n  before", "Type a message"]);
    desk.run(&["takeover", &laptop.session("id")]).ok();
    pane.shows(&["The session has moved to `desk`.", "echo on desk"]);
    pane.say("after");
    let screen = pane.shows(&["› after\n\n  after"]);
    assert!(
        screen.lines().next().unwrap().ends_with("on desk")
            && screen.matches("› before").count() == 1
    );
}
