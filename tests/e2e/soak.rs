//! What `tests/soak` runs: rounds of load under faults, each judged once all is mended.

#![expect(clippy::print_stdout, reason = "a run reports as it goes")]

#[path = "../../shared/chat/src/simulation/checkers.rs"]
mod checkers;
mod disk;
mod faults;
mod history;
mod load;
mod owners;
mod resources;
mod rig;
mod viewers;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use outrigger_chat::Mirror;
use tokio_util::sync::CancellationToken;

use self::history::History;
use self::load::Load;
use self::resources::Usage;
use self::rig::Rig;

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
        let left = resources::left_behind(&rig.machines(), load.folder());
        assert_eq!(left, [""; 0], "processes have outlived their sessions");
        runtime.block_on(load.delete());
        histories
    })
}

#[test]
#[ignore = "takes ten minutes; `tests/soak` runs it"]
fn three_nodes_keep_their_promises_under_faults() {
    let (seed, store) = (option("SOAK_SEED").parse().unwrap(), option("SOAK_STORE"));
    let rounds: usize = option("SOAK_MINUTES").parse().unwrap();
    println!("tests/soak --seed {seed} --minutes {rounds} --store {store}");
    let (mut rig, mut random) = (Rig::start(&store), Rng::with_seed(seed));
    let (mut tally, mut at_rest) = (Tally::default(), Vec::new());
    for number in 1..=rounds {
        for history in round(&mut rig, &mut random, &mut tally) {
            assert_eq!(history.broken_promises(), [""; 0], "see {}", history.keep().display());
            tally.merge(history.summary());
        }
        at_rest.push(Usage::of(rig.nodes[0].machine.pid()));
        println!(
            "round {number} is sound. At rest, `{}` has {}",
            rig::NAMES[0],
            at_rest[number - 1]
        );
    }
    tally.0.iter().for_each(|(what, count)| println!("{count:>9}  {what}"));
    match resources::early_and_late(&at_rest) {
        Some((early, late)) => {
            println!("early: {early}\nlate:  {late}");
            assert!(late.is_flat_since(early), "memory or descriptors have grown");
        }
        None => println!("Too short a run to judge memory and descriptors."),
    }
}
