//! What `tests/soak` runs: rounds of load under faults, each judged once all is mended.

#![expect(clippy::print_stdout, reason = "a run reports as it goes")]

#[path = "../../shared/chat/src/simulation/checkers.rs"]
mod checkers;
mod copy;
mod disk;
mod faults;
mod history;
mod load;
mod owners;
mod resources;
mod rig;
mod viewers;
mod work;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use outrigger_chat::Mirror;
use tokio_util::sync::CancellationToken;

use self::history::History;
use self::load::Load;
use self::resources::Usage;
use self::rig::{GATE, NAMES, Rig};
use crate::support::eventually;

const ROUND: Duration = Duration::from_secs(60);

/// How often each thing happened.
#[derive(Clone, Default)]
struct Tally(BTreeMap<String, usize>);

impl Tally {
    fn add(&mut self, what: impl Into<String>, count: usize) {
        *self.0.entry(what.into()).or_default() += count;
    }

    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, count)| self.add(what, count));
    }
}

fn option(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; `tests/soak` runs this test"))
}

/// New sessions, used for as long as the faults last, and then deleted.
fn round(rig: &mut Rig, random: &mut Rng, tally: &mut Tally) -> Vec<History> {
    rig.clients.clone().run(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let load = runtime.block_on(Load::new(&rig.machines(), random.fork()));
        let is_calm = CancellationToken::new();
        let histories = std::thread::scope(|scope| {
            let faults = scope.spawn(|| {
                let _then = is_calm.clone().drop_guard();
                faults::inflict(rig, random, ROUND)
            });
            let histories = runtime.block_on(load.run(&is_calm));
            tally.merge(faults.join().unwrap());
            histories
        });
        let status = || rig.machines()[GATE].run(&["ca", "status", "--json"]).ok().json();
        eventually("no rotation is under way", || status()["step"].is_null());
        let left = resources::left_behind(&rig.machines(), load.folder());
        assert_eq!(left, [""; 0], "processes have outlived their sessions");
        runtime.block_on(load.delete());
        histories
    })
}

#[test]
#[ignore = "takes ten minutes; `tests/soak` runs it"]
fn the_nodes_keep_their_promises_under_faults() {
    let (seed, store) = (option("SOAK_SEED").parse().unwrap(), option("SOAK_STORE"));
    let rounds: usize = option("SOAK_MINUTES").parse().unwrap();
    println!("tests/soak --seed {seed} --minutes {rounds} --store {store}");
    disk::check_that_unsynced_writes_are_lost();
    let (mut rig, mut random) = (Rig::start(&store, &option("SOAK_PROGRAM")), Rng::with_seed(seed));
    let (mut tally, mut at_rest) = (Tally::default(), NAMES.map(|_| Vec::new()));
    for number in 1..=rounds {
        for history in round(&mut rig, &mut random, &mut tally) {
            assert_eq!(history.broken_promises(), [""; 0], "see {}", history.keep().display());
            tally.merge(history.summary());
        }
        let now = rig.machines().map(|machine| Usage::of(machine.pid()));
        at_rest.iter_mut().zip(now).for_each(|(rounds, usage)| rounds.push(usage));
        println!("round {number} is sound. At rest: {}", now.map(|it| it.to_string()).join("; "));
    }
    tally.0.iter().for_each(|(what, count)| println!("{count:>9}  {what}"));
    let mut grown = Vec::new();
    for (name, rounds) in NAMES.into_iter().zip(at_rest) {
        let Some((early, late)) = resources::early_and_late(&rounds) else {
            return println!("Too short a run to judge memory and descriptors.");
        };
        println!("{name}: early {early}, late {late}");
        grown.extend((!late.is_flat_since(early)).then_some(name));
    }
    assert_eq!(grown, [""; 0], "memory or descriptors have grown");
}
