//! Promises that hold after any sequence of inputs.

use std::collections::BTreeSet;

use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::*;
use proptest::prelude::*;

use super::harness::{Harness, call};
use super::*;
use crate::Attempt;

fn act(h: &mut Harness, choice: u8, said: &mut Vec<String>) {
    let is_running = h.stored.head.is_running();
    match choice {
        0..=2 => {
            said.push(format!("text {}", said.len()));
            h.say(["immediate", "default", "next"][usize::from(choice)], &said[said.len() - 1]);
        }
        3 => h.stream("word"),
        4 => h.finish(&[]),
        5 => h.finish(&["a", "a", ""]),
        6 | 7 => {
            let pending = h.stored.head.turn.as_ref().and_then(|turn| turn.pending.last());
            let id = pending.map_or("a".into(), |call| call.call_id.clone());
            h.answer(h.attempt, &id);
        }
        8 => h.answer(Attempt(0), "a"),
        9 => h.model(ModelEvent::Failed(Error::default())),
        10 if is_running => drop(h.command(Kind::Interrupt(Interrupt {})).unwrap()),
        11 if is_running => drop(h.command(Kind::TerminateSession(TerminateSession {})).unwrap()),
        12 if is_running => h.with(|chat, now| chat.tool_failed(0, Error::default(), now)),
        13 => h.crash(),
        14 => h.wait(Duration::from_secs(20)),
        15 => {
            let wait = Wait { kind: WaitKind::Model.into(), ..Default::default() };
            let attempt = h.attempt;
            h.with(|chat, _| chat.waiting(attempt, wait));
        }
        16 => h.model(ModelEvent::Restarted),
        _ => drop(h.attach("viewer")),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_mirror_is_true_no_input_is_lost_and_every_call_has_a_result(
        choices in prop::collection::vec(0..19u8, 0..80),
    ) {
        let (mut h, mut said) = (Harness::running(1), Vec::new());
        for choice in choices {
            act(&mut h, choice, &mut said);
            if h.stored.head.is_running() {
                prop_assert_eq!(h.mirror.state(), &h.chat.snapshot(h.history.clone()));
            }
        }
        h.crash();

        let users = h.history.iter().filter(|item| item.role() == Role::User).map(HistoryItem::text);
        let queued = h.stored.queued.iter().map(|q| q.item.parts[0].as_text().unwrap().to_owned());
        let mut kept: Vec<_> = users.chain(queued).collect();
        kept.sort();
        said.sort();
        prop_assert_eq!(kept, said);

        let (mut open, mut ids) = (BTreeSet::new(), BTreeSet::new());
        for (index, item) in h.history.iter().enumerate() {
            prop_assert!(item.index == index as u64 && ids.insert(&item.id));
            prop_assert!(open.is_empty() || matches!(item.role(), Role::Tool | Role::Notice));
            prop_assert!(item.tool_calls().all(|call| open.insert(&call.call_id)));
            prop_assert!(item.tool_results().all(|result| open.remove(&result.call_id)));
        }
        prop_assert!(open.is_empty());
    }

    #[test]
    fn calls_start_in_order_only_read_only_ones_overlap_and_a_crash_tells_which_were_sent(
        read_only in prop::collection::vec(any::<bool>(), 1..8),
        answers in prop::collection::vec(any::<prop::sample::Index>(), 0..8),
    ) {
        let mut h = Harness::running(0);
        h.say("default", "Go");
        for (place, is_read_only) in read_only.iter().enumerate() {
            let concurrency = if *is_read_only { Concurrency::ReadOnly } else { Concurrency::Exclusive };
            h.model(ModelEvent::Call(ModelCall { call: call(&place.to_string()), concurrency }));
        }
        h.model(ModelEvent::Completed(StepCompleted::default()));
        let (attempt, mut started, mut running) = (h.attempt, 0, Vec::new());
        for answer in answers.iter().map(Some).chain([None]) {
            for effect in h.effects.drain(..) {
                let Effect::Call { call, .. } = effect else { continue };
                prop_assert_eq!(call.call_id, started.to_string());
                running.push(started);
                started += 1;
            }
            prop_assert!(running.len() <= 1 || running.iter().all(|place| read_only[*place]));
            prop_assert!(!running.is_empty() || started == read_only.len());
            if let Some(answer) = answer.filter(|_| !running.is_empty()) {
                h.answer(attempt, &running.remove(answer.index(running.len())).to_string());
            }
        }
        h.crash();

        for result in h.history.iter().flat_map(HistoryItem::tool_results) {
            let place: usize = result.call_id.parse().unwrap();
            prop_assert_eq!(result.text().contains("did not run"), place >= started);
            prop_assert_eq!(result.text().contains("may have acted"), running.contains(&place));
        }
    }
}
