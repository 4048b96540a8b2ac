//! Each step of the clean-up is really made to fail. A shell script stands in for the shim.

use std::os::fd::OwnedFd;

use outrigger_telemetry::log;
use rustix::process::{Pid, WaitOptions};
use tokio::process::Command;

use super::*;

const STEPS: [&str; 4] =
    ["talking to the shim", "reaping", "reading stderr", "removing the private folders"];

/// Returns what the launcher is told, and the steps that the log says have failed.
async fn supervise(first_report: &str, failing: &[&str]) -> (Result<(), String>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let _logging = log::capture(folder.path()).unwrap();
    let fails = |step: usize| failing.contains(&STEPS[step]);

    let (control, theirs) = UnixStream::pair().unwrap();
    let last_report = if fails(0) { "garbled" } else { r#"{"Ended":{"Code":0}}"# };
    let mut command = Command::new("sh");
    command.args(["-c", r#"printf '%s\n' "$@""#, "sh", first_report, last_report]);
    command.stdout(OwnedFd::from(theirs.into_std().unwrap()));
    let shim = Shim::spawn(command).unwrap();
    if fails(1) {
        rustix::process::waitpid(Pid::from_raw(shim.pid.cast_signed()), WaitOptions::empty())
            .unwrap();
    }
    let (held, stderr) = pipe::pipe().unwrap();
    let _held = fails(2).then_some(held);
    let scratch = Scratch::new(folder.path(), "id").unwrap();
    let private = scratch.path.clone();
    if fails(3) {
        std::fs::remove_dir(&private).unwrap();
    }

    let (started, on_started) = oneshot::channel();
    let (exit, on_exit) = watch::channel(None);
    let launch_id = "id".into();
    let scratch = vec![scratch.into()];
    let (monitor, _) = Monitor::new(Default::default(), None, None, false);
    let unsent = Vec::new();
    let stop = CancellationToken::new();
    Supervisor { launch_id, shim, control, unsent, stderr, scratch, monitor, stop, started, exit }
        .run()
        .await;

    assert!(on_exit.borrow().is_some() && !private.exists());
    let entries = log::read(folder.path(), Some("id")).unwrap();
    let failed =
        entries.iter().filter_map(|entry| entry["message"].as_str()?.strip_suffix(" failed"));
    (on_started.await.unwrap(), failed.map(String::from).collect())
}

#[tokio::test]
async fn a_failing_step_is_logged_and_neither_stops_the_rest_nor_replaces_the_first_error() {
    let one_each = STEPS.iter().map(std::slice::from_ref);
    for failing in one_each.chain([&STEPS[..], &[]]) {
        let at_start = supervise(r#"{"Failed":"no such program"}"#, failing).await;
        assert_eq!(
            (at_start.0.unwrap_err().as_str(), &at_start.1),
            ("no such program", &failing.iter().map(ToString::to_string).collect())
        );
        let at_teardown = supervise(r#""Started""#, failing).await;
        assert_eq!(at_teardown, (Ok(()), at_start.1));
    }
}
