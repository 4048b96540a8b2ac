//! Sessions in use: senders, viewers and takeovers.

use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::{join_all, join3};
use outrigger_transport::Service;
use outrigger_wire::v1::mutate_response::Outcome;
use tokio_util::sync::CancellationToken;

use super::copy::WorkingCopy;
use super::history::History;
use super::owners::{GLANCE, Owners, Rpc, pause};
use super::rig::GATE;
use super::viewers::{Habit, glimpse, watch};
use super::work::Work;
use crate::support::*;

const SENDERS: [&str; 2] = ["a", "b"];
const VIEWERS: [Habit; 3] = [
    Habit { stays: 3_600_000, dawdles: 0 },
    Habit { stays: 2_000, dawdles: 0 },
    Habit { stays: 10_000, dawdles: 4_000 },
];
/// The time allowed for each step of recovery. An old owner may wait a minute between retries.
const RECOVERY: Duration = Duration::from_secs(150);

pub(super) struct Load {
    sessions: Vec<Owners>,
    clients: [Client; 3],
    copy: WorkingCopy,
    /// Holds each session's working directory.
    folder: tempfile::TempDir,
    random: Rng,
}

/// Sends each command until it is acknowledged, and some of them again later.
async fn send(
    owners: &Owners,
    work: Work,
    name: &str,
    mut random: Rng,
    is_calm: &CancellationToken,
) {
    let (mut node, mut status) = owners.find().await;
    let mut sent = Vec::new();
    while !is_calm.is_cancelled() || sent.is_empty() {
        let repeat = random.choice(&sent).filter(|_| random.u8(..10) == 0).cloned();
        let request = repeat.unwrap_or_else(|| {
            let command_id = format!("{name}{}", sent.len());
            let kind = Some(input("", &work.text(&command_id, &mut random)));
            sent.push(v1::MutateRequest {
                session_id: owners.session_id.clone(),
                command_id,
                command: Some(v1::Command { kind }),
                ..Default::default()
            });
            sent[sent.len() - 1].clone()
        });
        let applied = loop {
            let attempt = v1::MutateRequest { generation: status.generation, ..request.clone() };
            let asked = Instant::now();
            let answer = owners.within(GLANCE, owners.rpc(node).mutate(attempt)).await;
            match answer.map(|answer| answer.outcome.unwrap()) {
                Some(Outcome::Applied(applied)) => {
                    owners.claim(node, status.generation, asked);
                    break applied;
                }
                Some(Outcome::Duplicate(applied)) => {
                    owners.history().tally.add("repeats answered as duplicates", 1);
                    break applied;
                }
                Some(other) => panic!("{}: {other:?}", request.command_id),
                None => pause(100).await,
            }
            (node, status) = owners.find().await;
        };
        owners.history().acknowledged.push((request.command_id, applied));
        pause(random.u64(100..300)).await;
    }
}

/// Asks a node to take the session, from wherever it was last listed.
async fn take_over(owners: &Owners, taker: usize, patience: Duration) {
    let listed = owners.survey().await.into_iter().flatten().flatten();
    let Some(latest) = listed.max_by_key(|status| status.generation) else { return };
    let request = v1::TakeoverRequest {
        session_id: owners.session_id.clone(),
        from_machine_id: latest.owner_machine_id,
        expected_generation: Some(latest.generation),
        ..Default::default()
    };
    let asked = Instant::now();
    match owners.within(patience, owners.rpc(taker).takeover(request)).await {
        Some(taken) => owners.claim(taker, taken.session.unwrap().generation, asked),
        None => owners.history().tally.add("takeovers refused, failed or abandoned", 1),
    }
}

/// Some takeovers race, and some are abandoned part of the way.
async fn keep_moving(owners: &Owners, mut random: Rng) {
    loop {
        pause(random.u64(1_000..8_000)).await;
        let (racers, is_abandoned) = (1 + random.usize(..4) / 3, random.u8(..4) == 0);
        let patience = Duration::from_millis(if is_abandoned { random.u64(..300) } else { 20_000 });
        join_all((0..racers).map(|_| take_over(owners, random.usize(..3), patience))).await;
    }
}

/// Waits until every move is over, with no help, and returns the owner.
async fn sole_owner(owners: &Owners) -> usize {
    loop {
        let listed = Option::<Vec<_>>::from_iter(owners.survey().await).map(|it| it.concat());
        if listed.is_some_and(|all| all.iter().all(|it| it.state() != v1::SessionState::Moving)) {
            return owners.find().await.0;
        }
        pause(200).await;
    }
}

/// Waits until a tool call works. That turn also takes all that was queued.
async fn last_turn(owners: &Owners, work: Work, clients: &[Client], folder: &Path) {
    for number in 0.. {
        let id = format!("last{number}");
        let request = v1::PromptRequest {
            session_id: owners.session_id.clone(),
            text: work.call(&id, "true"),
            ..Default::default()
        };
        let turn = clients[sole_owner(owners).await].prompt(request).await;
        if turn.is_ok() && calls_in(folder).contains(&id) {
            return;
        }
        pause(1_000).await;
    }
}

fn calls_in(folder: &Path) -> Vec<String> {
    let noted = std::fs::read_to_string(folder.join("calls")).unwrap_or_default();
    noted.lines().map(Into::into).collect()
}

/// A viewer that has not yet seen the end may start it again.
async fn keep_stopped(owners: &Owners, clients: &[Client]) {
    loop {
        let (node, status) = owners.find().await;
        if status.state() == v1::SessionState::Running {
            let stop = Do::TerminateSession(v1::TerminateSession {});
            let stopped = clients[node].command(&status, stop).await.map_err(|it| it.code());
            assert!(matches!(stopped, Ok(_) | Err(Code::RuntimeChanged)), "{stopped:?}");
        }
        pause(200).await;
    }
}

async fn in_time<T>(owners: &Owners, what: &str, step: impl Future<Output = T>) -> T {
    let done = tokio::time::timeout(RECOVERY, step).await;
    done.unwrap_or_else(|_| panic!("{}: all is mended, yet not {what}", owners.session_id))
}

impl Load {
    /// A session of each kind. The owners take turns to make them.
    pub(super) async fn new(machines: &[&Machine; 6], random: Rng) -> Self {
        let owners = machines.first_chunk::<3>().unwrap();
        let nodes = owners.map(|machine| {
            let id = machine.ready["machineId"].as_str().unwrap().to_owned();
            (id, Rpc::new(machine.network().own(Service::Owner)))
        });
        let (clients, folder) = (owners.map(Machine::client), tempfile::tempdir().unwrap());
        let (mut sessions, mut copy) = (Vec::new(), None);
        for (index, work) in Work::ALL.into_iter().enumerate() {
            let directory = folder.path().join(index.to_string());
            std::fs::create_dir(&directory).unwrap();
            let session_id = match work.request(&directory) {
                Some(request) => {
                    let created = clients[index % 3].create_session(request).await;
                    created.unwrap().session.unwrap().session_id
                }
                None => {
                    let started = WorkingCopy::start(owners[0], &machines[GATE + 1..], &directory);
                    copy.insert(started).session_id.clone()
                }
            };
            sessions.push(Owners { session_id, nodes: nodes.clone(), history: Default::default() });
        }
        Self { sessions, clients, copy: copy.unwrap(), folder, random }
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Uses the sessions until all is calm, and leaves them stopped.
    pub(super) async fn run(&self, is_calm: &CancellationToken) -> Vec<History> {
        let mut random = self.random.clone();
        let each = (0..self.sessions.len()).map(|it| self.run_one(it, random.fork(), is_calm));
        let histories = join_all(each).await;
        assert!(!self.folder().join("outside").exists(), "a tool was not contained");
        histories
    }

    async fn run_one(&self, index: usize, mut random: Rng, is_calm: &CancellationToken) -> History {
        let (owners, work) = (&self.sessions[index], Work::ALL[index]);
        let copy = Some(&self.copy).filter(|_| work == Work::Copy);
        let folder = copy.map_or(self.folder().join(index.to_string()), |copy| copy.far.clone());
        let (end, clients) = (CancellationToken::new(), &self.clients);
        let viewers = join_all(VIEWERS.map(|habit| watch(owners, habit, random.fork(), &end)));
        let senders =
            join_all(SENDERS.map(|name| send(owners, work, name, random.fork(), is_calm)));
        let user = join_all(copy.map(|copy| copy.keep_editing(owners, random.fork())));
        let others = join3(keep_moving(owners, random.fork()), glimpse(owners, random), user);
        let recovery = async {
            let senders = futures::future::maybe_done(senders);
            let mut senders = std::pin::pin!(senders);
            is_calm.run_until_cancelled(futures::future::join(&mut senders, others)).await;
            in_time(owners, "every command is answered", senders).await;
            in_time(owners, "one owner runs a tool", last_turn(owners, work, clients, &folder))
                .await;
            if let Some(copy) = copy {
                in_time(owners, "a push and a pull succeed", copy.settle(owners)).await;
            }
            end.cancel();
            in_time(owners, "every viewer sees the end", keep_stopped(owners, clients)).await;
        };
        tokio::select! {
            _ = viewers => {}
            () = recovery => {}
        }
        let stored = clients[owners.find().await.0].history(&owners.session_id, 0..u64::MAX).await;
        let (calls, ledgers) =
            (calls_in(&folder), copy.map(WorkingCopy::ledgers).unwrap_or_default());
        History { stored: stored.unwrap(), calls, ledgers, ..owners.history.take() }
    }

    pub(super) async fn delete(self) {
        for owners in &self.sessions {
            self.clients[owners.find().await.0].delete_session(&owners.session_id).await.unwrap();
        }
    }
}
