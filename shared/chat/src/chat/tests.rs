use outrigger_wire::limits;
use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::*;

mod modals;
mod queues;

use super::harness::{GRACE, Harness, input};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn immediate_input_steers_at_the_tool_boundary_and_next_waits_for_a_new_turn() {
    let mut h = Harness::running(0);
    h.say("", "go");
    h.finish(&["a", "b"]);
    h.say("next", "later");
    h.say("default", "second");
    h.say("immediate", "first");
    h.answer(h.attempt, "b");
    h.answer(h.attempt, "a");
    h.stream("do");
    h.stream("ne");
    h.finish(&[]);

    let expected = [
        "User go",
        "Assistant ?a?b",
        "Tool !b:Succeeded",
        "Tool !a:Succeeded",
        "User first",
        "User second",
        "Assistant done",
        "User later",
    ];
    assert_eq!(h.transcript(), expected);
    assert_eq!((h.turns[0].consumed_item_ids.len(), &*h.turns[0].final_text), (3, "done"));
    assert_eq!(h.stored.head.title, "go");
}

#[test]
fn an_interrupt_keeps_partial_output_and_drops_late_results() {
    let mut h = Harness::running(0);
    h.say("", "one");
    h.stream("par");
    h.command(Kind::Interrupt(Interrupt {})).unwrap();
    h.stream("late");
    h.say("", "two");
    h.finish(&["a"]);
    let cancelled = h.attempt;
    h.command(Kind::Interrupt(Interrupt {})).unwrap();
    h.say("", "three");
    h.finish(&["a"]);
    h.answer(cancelled, "a");

    let expected = [
        "User one",
        "Assistant par…",
        "User two",
        "Assistant ?a",
        "Tool !a:Cancelled",
        "User three",
        "Assistant ?a",
    ];
    assert_eq!(h.transcript(), expected);
    assert_eq!(h.effects.iter().filter(|effect| **effect == Effect::Cancel).count(), 2);
}

#[test]
fn a_crash_closes_the_turn_and_a_retry_is_not_applied_twice() {
    let mut h = Harness::running(0);
    let request = h.request(input("", "go"));
    let Ok(Outcome::Applied(first)) = h.submit(request.clone()) else { panic!() };
    h.finish(&["a"]);
    h.crash();

    assert_eq!(h.stored.head.stop_reason(), StopReason::Crashed);
    assert_eq!(h.transcript(), ["User go", "Assistant ?a", "Tool !a:Cancelled"]);
    assert_eq!(h.turns[0].outcome(), TurnOutcome::Interrupted);
    assert_eq!(h.submit(request.clone()), Ok(Outcome::Duplicate(first)));
    let other = MutateRequest { command: Some(Command { kind: Some(input("", "no")) }), ..request };
    assert!(matches!(h.submit(other), Ok(Outcome::Conflict(_))));
}

#[test]
fn commands_are_fenced_by_generation_epoch_and_revision() {
    let mut h = Harness::running(0);
    let request = h.request(input("", "go"));
    assert_eq!(
        h.submit(MutateRequest { generation: 2, ..request.clone() }),
        Err(Code::GenerationMismatch)
    );
    assert_eq!(
        h.submit(MutateRequest { epoch: Some(0), ..request.clone() }),
        Err(Code::RuntimeChanged)
    );
    let stale = MutateRequest { expected_queue_revision: Some(7), ..request };
    assert!(matches!(h.submit(stale), Ok(Outcome::Conflict(_))));
    assert!(matches!(h.command(input("nope", "go")), Ok(Outcome::Rejected(_))));
    assert!(matches!(h.command(input("", " \n")), Ok(Outcome::Rejected(_))));

    assert_eq!(h.history, []);
}

#[test]
fn input_is_taken_up_to_each_limit_and_no_further() {
    let mut h = Harness::new(0);
    let full = "x".repeat(limits::ITEM_BYTES);
    assert_eq!(h.command(input("", &format!("{full}x"))), Err(Code::LimitExceeded));
    (0..16).for_each(|_| h.say("", &full));
    assert_eq!(h.command(input("", "x")), Err(Code::LimitExceeded));

    let mut h = Harness::new(0);
    (0..limits::QUEUED_ITEMS).for_each(|_| h.say("", "x"));
    assert_eq!(h.command(input("", "x")), Err(Code::LimitExceeded));
}

#[test]
fn a_lost_viewer_holds_its_place_for_the_grace_and_a_detach_does_not() {
    let mut h = Harness::new(0);
    let viewer = h.attach("t");
    h.with(|chat, now| chat.lose(viewer, now));
    h.wait(GRACE - SECOND);
    let viewer = h.attach("t");
    h.wait(GRACE);
    assert_eq!((h.stored.head.epoch, h.mirror.state().retention.unwrap().viewer_count), (1, 1));

    h.with(|chat, now| chat.lose(viewer, now));
    h.wait(GRACE);
    assert_eq!(h.stored.head.stop_reason(), StopReason::LastViewerLeft);

    h.attach("t");
    h.command(Kind::SetContinueInBackground(SetContinueInBackground { enabled: true })).unwrap();
    h.command(Kind::Detach(Detach { attachment_token: "t".into() })).unwrap();
    assert!(h.stored.head.is_running());
    h.command(Kind::SetContinueInBackground(SetContinueInBackground { enabled: false })).unwrap();
    assert!(!h.stored.head.is_running());
}

#[test]
fn a_hanging_tool_delays_one_turn_and_a_failed_one_is_tried_again_later() {
    let mut h = Harness::running(2);
    h.with(|chat, now| chat.tool_failed(0, Error::default(), now));
    h.say("", "one");
    h.wait(14 * SECOND);
    assert!(!h.mirror.state().busy);
    h.wait(SECOND);
    assert!(h.mirror.state().busy);
    h.finish(&[]);

    h.effects.clear();
    h.say("", "two");
    assert_eq!(h.effects, [Effect::Launch(0)]);
    h.with(|chat, now| chat.tool_ready(0, Containment::default(), Vec::new(), now));
    assert!(h.mirror.state().busy);
}

#[test]
fn a_count_that_was_never_reported_stays_absent() {
    let mut h = Harness::running(0);
    h.say("", "go");
    for _ in 0..2 {
        h.model(ModelEvent::Usage(Usage { input_tokens: Some(3), ..Default::default() }));
    }
    assert_eq!(h.mirror.state().usage, Some(Usage { input_tokens: Some(6), ..Default::default() }));
}
