//! The task that drives one root session and its subagents: apply, commit, publish, act, and only
//! then answer.

mod agent;
mod budget;
mod hold;
mod live;
mod node;
mod observer;
mod pools;
mod project;
mod reconfigure;
mod requests;
mod rules;
mod settle;
mod sharing;
mod subagents;

use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::{OptionFuture, select_all};
use outrigger_chat::{Now, Purpose};
use outrigger_store::Claim;
use outrigger_wire::v1::StopReason;
use outrigger_wire::{Code, Error, Generation, Operation, SessionId};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::live::LiveEvent;
use self::node::SessionNode;
use self::requests::Answer;
use self::subagents::Waiter;
use crate::OwnerState;
use crate::ownership::{Envelope, Lease, Mailbox};
use crate::replay::Replay;
use crate::runtime::Report;

/// How many inputs may share one commit.
const BATCH: usize = 128;
const ROOT: usize = 0;

/// An `Err` from any of these methods is a store failure, and ends the driver.
struct Driver {
    state: Arc<OwnerState>,
    replay: Replay,
    claim: Claim,
    /// The lease is held while the root runs, if the store is shared.
    lease: Option<Lease>,
    /// This is cancelled when the lease is lost.
    fence: CancellationToken,
    /// The root comes first, and each subagent after its parent. Empty unless this machine owns the
    /// root.
    nodes: Vec<SessionNode>,
    /// The instant from which the chats measure elapsed time.
    origin: Instant,
    /// Answers to commands, which are held back until those commands are on disk.
    answers: Vec<Answer>,
    waiters: Vec<Waiter>,
}

enum Input {
    Envelope(Box<Envelope>),
    Runtime(usize, LiveEvent),
    Deadline,
    Closing,
}

/// Serves a session until it is stopped and no request is waiting.
pub(crate) async fn run(state: Arc<OwnerState>, replay: Replay, mut mailbox: Mailbox) {
    let mut driver = Driver::new(state, replay, mailbox.root);
    // The fence must interrupt `serve`, which may be waiting for the database that has been lost.
    let served = driver.fence.clone().run_until_cancelled(driver.serve(&mut mailbox)).await;
    let (error, reason) = match served {
        Some(Ok(())) => return,
        Some(Err(error)) if error.code() == Code::OwnerMismatch => (error, StopReason::TakenOver),
        Some(Err(error)) => (error, StopReason::Crashed),
        None => {
            let message = format!(
                "`{}` could not renew its lease on the session, and has stopped it. Run `outrigger doctor` there.",
                driver.state.network.name()
            );
            (Operation::Mutate.error(Code::Unavailable, message), StopReason::LeaseExpired)
        }
    };
    driver.abort(&error, reason).await;
    while !mailbox.retire() {
        let Some(envelope) = mailbox.envelopes.recv().await else { return };
        envelope.request.refuse(|_| error.clone());
    }
}

/// Records the effects of a crash on a session that has no driver.
pub(crate) async fn recover(state: &Arc<OwnerState>, root: SessionId) -> Result<(), Error> {
    tracing::warn!(session = %root, "the session was running when its owner died");
    Driver::new(state.clone(), Replay::default(), root).load().await
}

impl Driver {
    fn new(state: Arc<OwnerState>, replay: Replay, root: SessionId) -> Self {
        Self {
            state,
            replay,
            claim: Claim { root, generation: Generation::NONE },
            lease: None,
            fence: CancellationToken::new(),
            nodes: Vec::new(),
            origin: Instant::now(),
            answers: Vec::new(),
            waiters: Vec::new(),
        }
    }

    /// Reloads the whole tree from the store. None of its sessions may be running.
    async fn load(&mut self) -> Result<(), Error> {
        let root = self.claim.root;
        self.nodes.clear();
        self.waiters.clear();
        let custody = self.state.find(root, Operation::Attach).await?.map(|found| found.custody);
        let held = custody
            .filter(|custody| custody.root == root && custody.is_held_by(self.state.own_id()));
        let Some(custody) = held else { return Ok(()) };
        self.claim = custody.claim();
        let mut wanted = vec![(root, None)];
        while let Some((id, parent)) = wanted.pop() {
            let Some(node) = SessionNode::load(&self.state, id, parent, self.now()).await? else {
                continue;
            };
            let children = node.chat.head().child_ids().rev();
            wanted.extend(children.map(|child| (child, Some(self.nodes.len()))));
            self.nodes.push(node);
        }
        if let Some(node) = self.nodes.get(ROOT) {
            self.state.guests.set(root, &node.chat.head().guests);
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

    fn find(&self, id: SessionId) -> Option<usize> {
        self.nodes.iter().position(|node| node.id() == id)
    }

    /// Returns a session, followed by its ancestors.
    fn ancestry(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.nodes[*index].parent)
    }

    /// Returns a session, followed by its descendants.
    fn subtree(&self, top: usize) -> impl Iterator<Item = usize> {
        (top..self.nodes.len()).filter(move |index| self.ancestry(*index).any(|above| above == top))
    }

    /// Every running session holds this future, so large futures that seldom run are boxed.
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
        let mut events = Vec::new();
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let Some(live) = &mut node.live else { continue };
            events.push(live.next().map(move |event| Input::Runtime(index, event)).boxed());
        }
        let is_running = !events.is_empty();
        // `select_all` prefers the first ready future, so shuffle to keep any session from
        // starving.
        fastrand::shuffle(&mut events);
        let runtime = OptionFuture::from(is_running.then(|| select_all(events)));
        tokio::select! {
            () = mailbox.closing.cancelled(), if is_running => Input::Closing,
            Some(envelope) = mailbox.envelopes.recv() => Input::Envelope(envelope),
            Some((input, ..)) = runtime => input,
            Some(()) = due => Input::Deadline,
            else => Input::Closing,
        }
    }

    async fn handle(&mut self, input: Input) -> Result<(), Error> {
        let now = self.now();
        match input {
            Input::Envelope(envelope) => {
                let carrier = envelope.trace.carrier();
                Box::pin(self.handle_request(*envelope)).instrument(carrier).await?
            }
            Input::Runtime(index, LiveEvent::ViewerLost(viewer)) => {
                self.nodes[index].chat.lose(viewer, now)
            }
            Input::Runtime(index, LiveEvent::Report(report)) => {
                self.handle_report(index, *report).await?
            }
            Input::Deadline => self.nodes.iter_mut().for_each(|node| node.chat.tick(now)),
            Input::Closing => {
                self.nodes.iter_mut().for_each(|node| node.chat.stop(StopReason::HostShutdown, now))
            }
        }
        Ok(())
    }

    async fn handle_report(&mut self, index: usize, report: Report) -> Result<(), Error> {
        let now = self.now();
        let chat = &mut self.nodes[index].chat;
        match report {
            Report::Model(attempt, event) => chat.model_event(attempt, event, now),
            Report::Broken(attempt, error) => chat.fail(attempt, error, now),
            Report::AgentSubagentInput(input) => {
                let carrier = self.nodes[index].carrier();
                Box::pin(self.instruct_agent_subagent(index, input)).instrument(carrier).await?
            }
            Report::AgentCommands(commands) => chat.set_agent_commands(commands),
            Report::Summary(summary) => chat.set_summary(summary),
            Report::Context(context) => chat.set_context(context),
            Report::Progress(attempt, progress) => chat.tool_progress(attempt, progress),
            Report::Wait(attempt, wait) => chat.waiting(attempt, wait),
            Report::Result(attempt, report) => chat.tool_result(attempt, report, now),
            Report::Sandbox(notice) => chat.sandbox_notice(notice, now),
            Report::Ready { index, containment, names } => {
                chat.tool_ready(index, containment, names, now)
            }
            Report::Failed { index, error } => chat.tool_failed(index, error, now),
            Report::Raised { modal, purpose: Purpose::CommandApproval { subject, .. } } => {
                Box::pin(self.approve_command(index, modal, subject)).await
            }
            Report::Raised { modal, purpose } => chat.raise(modal, purpose),
            Report::Withdrawn(modal_id) => chat.withdraw(&modal_id),
            Report::ForViewer { attempt, component, call } => {
                chat.call_viewer(attempt, component, call, now)
            }
            Report::SubagentCall { attempt, call, trace, reply } if chat.is_current(attempt) => {
                Box::pin(self.handle_subagent_call(index, call, reply))
                    .instrument(trace.carrier())
                    .await?
            }
            Report::SubagentCall { .. } => {}
        }
        Ok(())
    }

    /// Ends every runtime after a store failure or a lost lease. The chats are then ahead of the
    /// store, so their output is discarded.
    async fn abort(&mut self, error: &Error, reason: StopReason) {
        self.lease = None;
        self.answers.drain(..).for_each(|answer| answer.fail(error));
        let published = error.clone().publish();
        let elapsed = self.origin.elapsed();
        let lives = self.nodes.iter_mut().filter_map(|node| node.live.take());
        futures::future::join_all(lives.map(|live| live.abort(published.clone(), reason, elapsed)))
            .await;
    }
}
