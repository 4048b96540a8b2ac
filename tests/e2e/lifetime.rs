//! What survives a crash, and what must not.

use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::support::*;

/// Starts a background session whose server ignores SIGTERM, and has strays in other sessions.
/// Gives the worker's processes, the shim first.
fn stubborn_session(laptop: &Machine, worker: &Machine, profile: &str) -> Vec<i32> {
    let script = r#"trap '' TERM; setsid sleep 600 & (setsid sh -c 'sleep 600 & sleep 600' &); exec python3 server.py"#;
    worker.write("work/server.py", SERVER);
    let agent = manifest(echo(), &[server("sh", &["-c", script], profile)]);
    let ran = laptop
        .run_agent(
            &agent,
            &["--cwd", &worker.text_path("work"), "--background", "-p", "/tool greet {}"],
        )
        .ok();
    assert_eq!(ran.stdout, "hello\n");
    eventually("the strays have started", || descendants(worker.pid()).len() >= 5);
    descendants(worker.pid())
}

#[test]
fn a_stop_returns_only_when_the_whole_tree_is_gone() {
    let (laptop, worker) = Machine::pair();
    for profile in ["read-only", "unconfined"] {
        let processes = stubborn_session(&laptop, &worker, profile);
        laptop.run(&["stop", &laptop.session("id")[..6]]).ok();
        assert!(!processes.into_iter().any(is_alive), "{profile}");
    }
    assert_eq!(worker.path("home/launches").read_dir().unwrap().count(), 0);
    eventually("none is counted", || worker.metrics().contains("outrigger_processes_running 0"));
}

#[test]
fn killing_the_worker_leaves_no_process_and_the_session_relaunches_its_tool() {
    let (laptop, mut worker) = Machine::pair();
    let processes = stubborn_session(&laptop, &worker, "read-only");
    worker.node = None;
    eventually("the tree is gone", || !processes.iter().any(|pid| is_alive(*pid)));

    worker.up(&[]);
    assert_eq!(worker.path("home/launches").read_dir().unwrap().count(), 0);
    let id = laptop.session("id");
    eventually("the tool is back", || {
        laptop.run(&["send", &id, "--wait", "/tool greet {}"]).stdout == "hello\n"
    });
}

#[test]
fn killing_the_owner_or_the_shim_or_taking_the_worker_down_leaves_no_process() {
    let (mut laptop, worker) = Machine::pair();
    let processes = stubborn_session(&laptop, &worker, "read-only");
    laptop.node = None;
    eventually("the owner's tree is gone", || !processes.iter().any(|pid| is_alive(*pid)));

    laptop.up(&[]);
    let processes = stubborn_session(&laptop, &worker, "read-only");
    rustix::process::kill_process(Pid::from_raw(processes[0]).unwrap(), Signal::KILL).unwrap();
    eventually("the shim's tree is reaped", || descendants(worker.pid()).is_empty());

    let processes = stubborn_session(&laptop, &worker, "read-only");
    worker.run(&["down"]).ok();
    assert!(!processes.into_iter().any(is_alive));
}

#[test]
fn a_silent_owner_loses_its_processes() {
    let (laptop, worker) = Machine::pair();
    let processes = stubborn_session(&laptop, &worker, "read-only");
    laptop.node.as_ref().unwrap().signal(Signal::STOP);
    eventually("the keep-alive has passed", || !processes.iter().any(|pid| is_alive(*pid)));
}

#[tokio::test(flavor = "multi_thread")]
async fn history_and_queued_input_survive_killing_the_owner() {
    let mut laptop = Machine::founder();
    let model = Model::start([
        Reply::text("First answer."),
        Reply::text("Never ⏸ ends"),
        Reply::text("Back again."),
    ]);
    laptop.run_agent(&manifest(model.definition(), &[]), &["--background", "-p", "One"]).ok();
    let id = laptop.session("id");
    let mut waiting = laptop.start(&["send", &id, "--wait", "Two"]);
    waiting.expect("Never");
    laptop.run(&["send", &id, "--queue", "next", "Three"]).ok();

    let address = laptop.ready["address"].clone();
    laptop.node = None;
    laptop.up(&[]);

    assert_eq!(laptop.ready["address"], address);
    waiting.wait().fails(&["its owner failed"]);
    let status = laptop.client().status(&id).await.unwrap();
    assert_eq!(status.stop_reason(), outrigger_client::v1::StopReason::Crashed);
    let history = laptop.client().history(&id, 0..u64::MAX).await.unwrap();
    assert_eq!(
        history.iter().map(|item| item.text()).collect::<Vec<_>>(),
        ["One", "First answer.", "Two"]
    );

    assert_eq!(laptop.run(&["attach", &id]).ok().stdout, "First answer.\nBack again.\n");
    assert_eq!(model.requests()[2].said("user"), ["One", "Two", "Three"]);
}

#[test]
fn a_session_stops_with_its_last_viewer_however_that_leaves() {
    let mut laptop = Machine::new();
    laptop.write("home/config.toml", "reconnect-grace = '50ms'");
    laptop.up(&[]);
    let agent = manifest(echo(), &[json!({"kind": "filesystem"})]);
    for signal in [Signal::INT, Signal::KILL] {
        let mut run = laptop.start_agent(&agent, &[]);
        run.write("ready\n");
        run.expect("ready");
        assert_ne!(descendants(laptop.pid()), [0; 0]);
        run.signal(signal);
        eventually("it has stopped", || laptop.session("state") == "stopped");
        assert_eq!(descendants(laptop.pid()), [0; 0]);
        assert_eq!(run.wait().code, (signal == Signal::INT).then_some(130));
    }
}
