//! Stopping a node as its units do: SIGTERM to each main process alone, one after the other.

use rustix::process::Signal;

use super::units::{ONE, THREE};
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_stops_sessions_and_their_tools_before_anything_that_they_need() {
    for names in [ONE, THREE] {
        let (mut machine, units) = (Machine::new(), Unit::in_stopping_order(names));
        let start = |unit: &Unit| {
            let words = unit.words("ExecStart");
            machine.start(&Vec::from_iter(
                words[1..].iter().copied().take_while(|it| !it.starts_with('-')),
            ))
        };
        let mut processes: Vec<_> = units.iter().map(start).collect();
        processes.iter_mut().for_each(|process| drop(process.line()));
        let executor = units.last().unwrap();
        assert_eq!(
            [executor.words("KillMode"), executor.words("OOMPolicy")],
            [["mixed"], ["continue"]]
        );

        let (_, mut viewer) = machine.open(&manifest(echo(), &[fixture(&machine)])).await;
        let id = viewer.session_id().to_owned();
        viewer.enqueue("/tool hang {}").await.unwrap();
        until_state(&mut viewer, |it| {
            it.history.iter().flat_map(v1::HistoryItem::tool_calls).count() == 1
        })
        .await;
        viewer.command(input("next", "Still to do")).await.unwrap();
        let tools = descendants(processes.last().unwrap().pid());
        assert!(!tools.is_empty());

        for process in &mut processes {
            process.signal(Signal::TERM);
            process.wait().ok();
            assert!(!tools.iter().copied().any(is_alive), "the first to stop has ended the tools");
        }
        let turn = next!(viewer, TurnCompleted);
        assert_eq!((turn.outcome(), turn.error), (v1::TurnOutcome::Interrupted, None));
        assert_eq!(next!(viewer, SessionTerminal).reason(), v1::StopReason::HostShutdown);

        machine.up(&[]);
        let client = machine.client();
        assert_eq!(client.status(&id).await.unwrap().stop_reason(), v1::StopReason::HostShutdown);
        let mut viewer = client.attach(&id, AttachIntent::Start).await.unwrap();
        assert_eq!(next!(viewer, TurnCompleted).final_text, "Still to do");
    }
}
