use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::*;
use crate::soak::load::Load;
use crate::soak::rig::bring_up;

type Plant = fn(&mut History);

fn position(history: &History, command: usize) -> usize {
    let id = &history.acknowledged[command].1.created_id;
    history.stored.iter().position(|item| item.id == *id).unwrap()
}

const FAULTS: [(&str, Plant); 13] = [
    ("order", |it| it.views[0].reverse()),
    ("no gap", |it| it.views[0].last_mut().unwrap().sequence += 1),
    ("no repeat", |it| {
        let last = it.views[0].len() - 1;
        it.views[0].extend_from_within(last..);
    }),
    ("mirror equals owner", |it| {
        let first = &mut it.views[0][0];
        let Some(Seen::Snapshot(state)) = &mut first.kind else { panic!() };
        state.retention.as_mut().unwrap().viewer_count = 1;
        let other = v1::Snapshot { busy: !state.busy, ..state.clone() };
        it.states.insert((first.epoch, first.sequence), other);
    }),
    ("each command at most once", |it| it.stored.push(it.stored[position(it, 0)].clone())),
    ("nothing acknowledged lost", |it| drop(it.stored.remove(position(it, 0)))),
    ("exactly one terminal frame", |it| drop(it.views[0].pop())),
    ("one owner in each generation", |it| it.claims[0].node += 1),
    ("no former owner answers", |it| {
        let first = it.claims[0];
        it.claims[0].generation += 1;
        it.claims.push(Claim { asked: first.answered + Duration::from_millis(1), ..first });
    }),
    ("nothing shown lost", |it| drop(it.stored.pop())),
    ("inputs in the order of their commands", |it| {
        let (one, other) = (position(it, 0), position(it, 1));
        it.stored.swap(one, other);
    }),
    ("each tool call at most once", |it| it.calls.extend_from_within(..1)),
    ("no edit is lost or applied twice", |it| it.edits.push("u999".into())),
];

#[tokio::test(flavor = "multi_thread")]
async fn each_checker_notices_a_fault_that_is_planted_in_a_real_history() {
    let mut machines = [(); 6].map(|()| Machine::new());
    bring_up(machines.each_mut(), ["embedded"; 3]);
    let is_calm = CancellationToken::new();
    is_calm.cancel();
    let load = Load::new(&machines.each_ref(), fastrand::Rng::with_seed(1)).await;
    let histories = load.run(&is_calm).await;
    histories.iter().for_each(|history| assert_eq!(history.broken_promises(), [""; 0]));
    let (sound, copied) = (&histories[0], &histories[3]);
    for (old, new, sides) in [("u7:", "u7:xx", 2), ("u7:\n", "u7:\nu7:\n", 2), ("u7:", "u7:x", 1)] {
        let mut history = copied.clone();
        history.ledgers[..sides].iter_mut().for_each(|it| *it = it.replace(old, new));
        assert_eq!(history.broken_promises(), ["no edit is lost or applied twice"]);
    }

    let promises = checkers::CHECKERS.map(|it| it.0).into_iter().chain(CHECKERS.map(|it| it.0));
    assert!(promises.eq(FAULTS.map(|it| it.0)));
    for (promise, plant) in FAULTS {
        let mut history = sound.clone();
        plant(&mut history);
        assert!(history.broken_promises().contains(&promise), "{promise}");
    }
}
