//! A seeded simulation in virtual time: viewers, commands, repeats, drops, slow readers and
//! crashes. What happens is recorded, and one checker for each promise reads the record.
//!
//! `OUTRIGGER_SEED=N cargo test -p outrigger-chat simulation` replays one seed, and
//! `OUTRIGGER_SEEDS=N` runs so many.

mod checkers;
mod world;

use self::checkers::CHECKERS;
use self::world::{Sabotage, World};
use crate::Mirror;

const SEEDS: u64 = 2000;

fn broken_promises(seed: u64, sabotage: Option<Sabotage>) -> Vec<&'static str> {
    let record = World::run(seed, sabotage);
    CHECKERS.iter().filter(|(_, holds)| !holds(&record)).map(|(promise, _)| *promise).collect()
}

#[test]
fn every_promise_holds() {
    let number = |name| std::env::var(name).ok().map(|number| number.parse().unwrap());
    let all = 0..number("OUTRIGGER_SEEDS").unwrap_or(SEEDS);
    for seed in number("OUTRIGGER_SEED").map_or(all, |seed| seed..seed + 1) {
        assert_eq!(broken_promises(seed, None), [""; 0], "replay with OUTRIGGER_SEED={seed}");
    }
}

#[test]
fn a_seed_replays() {
    assert!(World::run(7, None) == World::run(7, None));
    assert!(World::run(7, None) != World::run(8, None));
}

#[test]
fn each_checker_notices_its_fault() {
    let faults = [
        Sabotage::SwapFrames,
        Sabotage::LoseFrame,
        Sabotage::RepeatFrame,
        Sabotage::AlterFrame,
        Sabotage::ForgetCommands,
        Sabotage::AnswerBeforeCommit,
        Sabotage::LoseTerminal,
    ];
    for ((promise, _), fault) in CHECKERS.iter().zip(faults) {
        assert!(
            (0..100).any(|seed| broken_promises(seed, Some(fault)).contains(promise)),
            "{promise}"
        );
    }
}
