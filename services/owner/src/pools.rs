//! Picks a worker for each pool that a session names.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use outrigger_manifest::{Bindings, Descriptor, Target};
use outrigger_store::Record;
use outrigger_transport::Network;
use outrigger_wire::v1::{LaunchContext, Machine};
use outrigger_wire::{Error, Operation};
use parking_lot::Mutex;

use crate::plan::{ParsedRecord, Plan};
use crate::record::{self, about_manifest};
use crate::{OwnerState, preflight};

/// For this long a pick counts as a launch, since the session's own have not started yet.
const PICK_LIFE: Duration = Duration::from_secs(2);

/// What an owner keeps in memory about pools.
#[derive(Default)]
pub struct Pools {
    /// The ids of the workers that were just picked.
    picks: Mutex<Vec<(Instant, String)>>,
    /// For each pool that sessions are being placed in, what its workers last answered.
    surveys: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<Option<Survey>>>>>,
}

struct Survey {
    start: Instant,
    workers: Result<Vec<(Machine, u32)>, Error>,
}

/// The id of the worker for each pool, by the pool's name in lower case.
pub(crate) type Workers = BTreeMap<String, String>;

fn descriptors(bindings: &Bindings) -> impl Iterator<Item = &Descriptor> {
    bindings.components.values().chain([&bindings.session])
}

/// Returns the workers that have been picked for a session.
pub(crate) fn workers_of(record: &Record) -> Workers {
    let picked = |descriptor: &Descriptor| match (descriptor.pool(), descriptor.target()) {
        (Some(pool), Ok(Target::Machine(id))) => Some((pool.to_lowercase(), id.into())),
        _ => None,
    };
    descriptors(&record.executor_bindings).filter_map(picked).collect()
}

/// Binds all that a session runs in each of these pools to that pool's worker.
pub(crate) fn pin(record: &mut Record, workers: &Workers) {
    let bindings = &mut record.executor_bindings;
    for descriptor in bindings.components.values_mut().chain([&mut bindings.session]) {
        if let Some(id) = descriptor.pool().and_then(|pool| workers.get(&pool.to_lowercase())) {
            descriptor.pin(id);
        }
    }
}

impl Pools {
    /// Asks every worker for its load. Sessions that begin while that is under way share the next survey.
    async fn survey(&self, network: &Network, pool: &str) -> Result<Vec<(Machine, u32)>, Error> {
        let asked = Instant::now();
        let shared = {
            let mut surveys = self.surveys.lock();
            surveys.retain(|_, survey| survey.strong_count() > 0);
            let shared = surveys.get(pool).and_then(Weak::upgrade).unwrap_or_default();
            surveys.insert(pool.into(), Arc::downgrade(&shared));
            shared
        };
        let mut last = shared.lock().await;
        if let Some(fresh) = last.as_ref().filter(|survey| survey.start >= asked) {
            return fresh.workers.clone();
        }
        let start = Instant::now();
        let workers = network.pool_workers(pool).await;
        last.insert(Survey { start, workers }).workers.clone()
    }

    /// Removes the candidate with the fewest launches, or any of several, and counts the pick.
    fn take_least_busy(&self, candidates: &mut Vec<(Machine, u32)>) -> Option<Machine> {
        let mut picks = self.picks.lock();
        picks.retain(|(time, _)| time.elapsed() < PICK_LIFE);
        fastrand::shuffle(candidates);
        let load = |index: &usize| {
            let (machine, launches) = &candidates[*index];
            *launches as usize + picks.iter().filter(|(_, id)| *id == machine.id).count()
        };
        let (machine, _) = candidates.swap_remove((0..candidates.len()).min_by_key(load)?);
        picks.push((Instant::now(), machine.id.clone()));
        Some(machine)
    }
}

/// Gives each pool of a new session a worker. `known` has those of the session above it.
pub(crate) async fn place(
    state: &OwnerState,
    mut parsed: ParsedRecord,
    known: Workers,
) -> Result<ParsedRecord, Error> {
    let mut workers = workers_of(&parsed.record);
    workers.extend(known);
    let mut open = BTreeMap::new();
    let pools = descriptors(&parsed.record.executor_bindings).filter_map(Descriptor::pool);
    for pool in Vec::from_iter(pools.map(str::to_lowercase)) {
        if !workers.contains_key(&pool) {
            let candidates = state.pools.survey(&state.network, &pool).await?;
            // A plan needs a machine for every pool, while one of them is being tried.
            workers
                .extend(candidates.first().map(|(machine, _)| (pool.clone(), machine.id.clone())));
            open.insert(pool, candidates);
        }
    }
    pin(&mut parsed.record, &workers);
    if open.is_empty() {
        return Ok(parsed);
    }
    let mut parsed = record::pin_profiles(state, parsed).await?;
    let root = LaunchContext {
        session_id: parsed.record.agent_session_id.to_string(),
        ..Default::default()
    };
    for (pool, candidates) in open {
        pick(state, &mut parsed, &pool, candidates, &root).await?;
    }
    Ok(parsed)
}

/// Pins a pool to the least busy of `candidates` that could start all that the session runs there.
pub(crate) async fn pick(
    state: &OwnerState,
    parsed: &mut ParsedRecord,
    pool: &str,
    mut candidates: Vec<(Machine, u32)>,
    root: &LaunchContext,
) -> Result<Machine, Error> {
    let mut first_problem = None;
    while let Some(worker) = state.pools.take_least_busy(&mut candidates) {
        pin(&mut parsed.record, &[(pool.into(), worker.id.clone())].into());
        // A working copy has not arrived on any candidate.
        let record = Record { copy: None, ..parsed.record.clone() };
        let trial = ParsedRecord { record, definition: parsed.definition.clone() };
        let plan = Plan::new(&trial, &state.network).map_err(about_manifest)?;
        match preflight::check_machine(state, &plan, &worker.id, root).await {
            Ok(()) => return Ok(worker),
            Err(problem) => drop(first_problem.get_or_insert(problem)),
        }
    }
    let Some(problem) = first_problem else {
        let message = format!("No other worker of the pool `{pool}` answers.");
        return Err(Operation::Launch.error(outrigger_wire::Code::Unavailable, message));
    };
    let message = format!(
        "No worker of the pool `{pool}` can run the session. {}",
        problem.members().message
    );
    Err(Operation::Launch.error(problem.code(), message).under(&problem.members().correlation_id))
}
