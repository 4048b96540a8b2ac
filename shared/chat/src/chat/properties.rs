//! Promises that hold after any sequence of inputs.

use std::collections::BTreeSet;

use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::*;
use proptest::prelude::*;

use super::harness::Harness;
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
        choices in prop::collection::vec(0..17u8, 0..80),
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
}
