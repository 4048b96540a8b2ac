//! The task that drives one root session and its subagents: apply, commit, publish, act, and only
//! then answer.

mod asks;
mod budget;
mod hold;
mod lease;
mod live;
mod node;
mod observer;
mod provider_subagents;
mod settle;
mod subagents;

use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::{OptionFuture, select_all};
use outrigger_chat::Now;
use outrigger_store::Claim;
use outrigger_wire::v1::StopReason;
use outrigger_wire::{Code, Error, Operation};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use self::asks::Answer;
pub(crate) use self::asks::{Ask, Letter, Reply};
pub(crate) use self::hold::{Arrival, Hold};
use self::lease::Lease;
use self::live::Stirring;
use self::node::Node;
use self::subagents::Waiter;
use crate::Parts;
use crate::registry::Mailbox;
use crate::replay::Replay;
use crate::runtime::Report;

/// How many inputs may share one commit.
const BATCH: usize = 128;
const ROOT: usize = 0;

/// An `Err` from any of its methods is the store's, and ends it.
struct Driver {
    parts: Arc<Parts>,
    replay: Replay,
    claim: Claim,
    /// Held while the root runs, if the store is shared.
    lease: Option<Lease>,
    /// Cancelled when that is lost.
    fence: CancellationToken,
    /// The root first, and each subagent after its parent. Empty unless this machine owns it.
    nodes: Vec<Node>,
    /// The zero of the chats' clock.
    origin: Instant,
    /// Held back until their commands are on disk.
    answers: Vec<Answer>,
    waiters: Vec<Waiter>,
}

enum Input {
    Letter(Box<Letter>),
    Runtime(usize, Stirring),
    Deadline,
    Closing,
}

/// Serves a session until it is stopped and nobody asks for it.
pub(crate) async fn run(parts: Arc<Parts>, replay: Replay, mut mailbox: Mailbox) {
    let mut driver = Driver::new(parts, replay, mailbox.root);
    // It may be waiting for the very database that it has lost.
    let served = driver.fence.clone().run_until_cancelled(driver.serve(&mut mailbox)).await;
    let (error, reason) = match served {
        Some(Ok(())) => return,
        Some(Err(error)) if error.code() == Code::OwnerMismatch => (error, StopReason::TakenOver),
        Some(Err(error)) => (error, StopReason::Crashed),
        None => {
            let message = format!(
                "`{}` could not renew its lease on the session, and has stopped it. Run `outrigger doctor` there.",
                driver.parts.network.name()
            );
            (Operation::Mutate.error(Code::Unavailable, message), StopReason::LeaseExpired)
        }
    };
    driver.abort(&error, reason).await;
    while !mailbox.retire() {
        let Some(letter) = mailbox.letters.recv().await else { return };
        letter.ask.refuse(|_| error.clone());
    }
}

/// Stores what a crash did to a session that has no driver.
pub(crate) async fn recover(parts: &Arc<Parts>, root: Uuid) -> Result<(), Error> {
    tracing::warn!(session = %root, "the session was running when its owner died");
    Driver::new(parts.clone(), Replay::default(), root).load().await
}

impl Driver {
    fn new(parts: Arc<Parts>, replay: Replay, root: Uuid) -> Self {
        let (lease, fence, nodes, answers, waiters) = Default::default();
        let (claim, origin) = (Claim { root, generation: 0 }, Instant::now());
        Self { parts, replay, claim, lease, fence, nodes, origin, answers, waiters }
    }

    /// Reads the tree afresh. Nothing of it may be running.
    async fn load(&mut self) -> Result<(), Error> {
        let root = self.claim.root;
        self.nodes.clear();
        self.waiters.clear();
        let custody = self.parts.find(root, Operation::Attach).await?.map(|found| found.custody);
        let held = custody.filter(|it| it.root == root && it.is_held_by(self.parts.own_id()));
        let Some(custody) = held else { return Ok(()) };
        self.claim = custody.claim();
        let mut wanted = vec![(root, None)];
        while let Some((id, parent)) = wanted.pop() {
            let Some(node) = Node::load(&self.parts, id, parent, self.now()).await? else {
                continue;
            };
            let children = node.chat.head().children.iter().rev().filter_map(|id| id.parse().ok());
            wanted.extend(children.map(|child| (child, Some(self.nodes.len()))));
            self.nodes.push(node);
        }
        self.settle().await
    }

    fn now(&self) -> Now {
        Now { wall: SystemTime::now(), elapsed: self.origin.elapsed() }
    }

    /// No subagent runs unless the root does.
    fn is_running(&self) -> bool {
        self.nodes.get(ROOT).is_some_and(|root| root.live.is_some())
    }

    fn find(&self, session_id: &str) -> Option<usize> {
        let id = Uuid::try_parse(session_id).ok()?;
        self.nodes.iter().position(|node| node.id() == id)
    }

    /// A session, then each one above it.
    fn line(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.nodes[*index].parent)
    }

    /// A session, then each one below it.
    fn tree(&self, top: usize) -> impl Iterator<Item = usize> {
        (top..self.nodes.len()).filter(move |index| self.line(*index).any(|above| above == top))
    }

    /// What is large and seldom runs is boxed, here and below: each running session holds this future.
    async fn serve(&mut self, mailbox: &mut Mailbox) -> Result<(), Error> {
        Box::pin(self.load()).await?;
        while self.is_running() || !(mailbox.closing.is_cancelled() || mailbox.retire()) {
            let mut next = Some(self.input(mailbox).await);
            for taken in 1.. {
                let Some(input) = next else { break };
                self.handle(input).await?;
                let has_room =
                    taken < BATCH && !self.nodes.iter().any(|node| node.chat.is_stopping());
                next = has_room.then(|| self.input(mailbox).now_or_never()).flatten();
            }
            self.settle().await?;
        }
        Ok(())
    }

    async fn input(&mut self, mailbox: &mut Mailbox) -> Input {
        let deadline = self.nodes.iter().filter_map(|node| node.chat.deadline()).min();
        let due = OptionFuture::from(deadline.map(|at| tokio::time::sleep_until(self.origin + at)));
        let mut stirrings = Vec::new();
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let Some(live) = &mut node.live else { continue };
            stirrings
                .push(live.next().map(move |stirring| Input::Runtime(index, stirring)).boxed());
        }
        let is_running = !stirrings.is_empty();
        // The first that is ready wins, so none may always be first.
        fastrand::shuffle(&mut stirrings);
        let runtime = OptionFuture::from(is_running.then(|| select_all(stirrings)));
        tokio::select! {
            () = mailbox.closing.cancelled(), if is_running => Input::Closing,
            Some(letter) = mailbox.letters.recv() => Input::Letter(letter),
            Some((input, ..)) = runtime => input,
            Some(()) = due => Input::Deadline,
            else => Input::Closing,
        }
    }

    async fn handle(&mut self, input: Input) -> Result<(), Error> {
        let now = self.now();
        match input {
            Input::Letter(letter) => {
                let carrier = letter.trace.carrier();
                Box::pin(self.answer(*letter)).instrument(carrier).await?
            }
            Input::Runtime(index, Stirring::ViewerLost(viewer)) => {
                self.nodes[index].chat.lose(viewer, now)
            }
            Input::Runtime(index, Stirring::Report(report)) => self.take_in(index, *report).await?,
            Input::Deadline => self.nodes.iter_mut().for_each(|node| node.chat.tick(now)),
            Input::Closing => {
                self.nodes.iter_mut().for_each(|node| node.chat.stop(StopReason::HostShutdown, now))
            }
        }
        Ok(())
    }

    async fn take_in(&mut self, index: usize, report: Report) -> Result<(), Error> {
        let now = self.now();
        let chat = &mut self.nodes[index].chat;
        match report {
            Report::Model(attempt, event) => chat.model_event(attempt, event, now),
            Report::Broken(attempt, error) => chat.fail(attempt, error, now),
            Report::Subagent(input) => {
                let carrier = self.nodes[index].carrier();
                Box::pin(self.instruct_for_provider(index, input)).instrument(carrier).await?
            }
            Report::Summary(summary) => chat.set_summary(summary),
            Report::Progress(attempt, progress) => chat.tool_progress(attempt, progress),
            Report::Wait(attempt, wait) => chat.waiting(attempt, wait),
            Report::Result(attempt, report) => chat.tool_result(attempt, report, now),
            Report::Sandbox(notice) => chat.sandbox_notice(notice, now),
            Report::Ready { index, containment, names } => {
                chat.tool_ready(index, containment, names, now)
            }
            Report::Failed { index, error } => chat.tool_failed(index, error, now),
            Report::Raised { modal, purpose } => chat.raise(modal, purpose),
            Report::Withdrawn(modal_id) => chat.withdraw(&modal_id),
            Report::ForViewer { attempt, component, call } => {
                chat.call_viewer(attempt, component, call, now)
            }
            Report::Order { attempt, order, trace, reply } if chat.is_current(attempt) => {
                Box::pin(self.obey(index, order, reply)).instrument(trace.carrier()).await?
            }
            Report::Order { .. } => {}
        }
        Ok(())
    }

    /// The store has failed or the lease is lost, so the chats are ahead of it and none of their output may be used.
    async fn abort(&mut self, error: &Error, reason: StopReason) {
        self.lease = None;
        self.answers.drain(..).for_each(|answer| answer.fail(error));
        let (published, elapsed) = (error.clone().publish(), self.origin.elapsed());
        let lives = self.nodes.iter_mut().filter_map(|node| node.live.take());
        futures::future::join_all(lives.map(|live| live.abort(published.clone(), reason, elapsed)))
            .await;
    }
}
