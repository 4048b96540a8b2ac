//! Committing, publishing and acting on the chats' output, until there is none left.

use std::time::Duration;

use outrigger_chat::{Attempt, Effect, Family, Feed, Output};
use outrigger_manifest::ProviderKind;
use outrigger_store::Batch;
use outrigger_telemetry::metrics;
use outrigger_wire::v1::frame;
use outrigger_wire::{Error, Operation};
use tokio::time::Instant;
use tracing::Instrument;

use super::live::Live;
use super::node::SessionNode;
use super::observer::Observer;
use super::requests::Answer;
use super::{Driver, ROOT};
use crate::attention::{Attention, AttentionReason};
use crate::ownership::Lease;
use crate::runtime::{Runtime, Scope, StepRequest, StuckCheck};

/// How long the end of a turn is held back for its checkpoint.
const CHECKPOINT_WAIT: Duration = Duration::from_secs(2);

impl Driver {
    /// Handles all pending output, completes any stop, and sends the answers that were held back.
    pub(super) async fn settle(&mut self) -> Result<(), Error> {
        self.flush().await?;
        // Stop subagents first, so that a parent's viewers see them stop before the parent does.
        while let Some(index) = self.nodes.iter().rposition(|node| node.chat.is_stopping()) {
            if let Some(live) = &mut self.nodes[index].live {
                live.runtime.dispose().await;
            }
            self.nodes[index].chat.disposed();
            self.flush().await?;
            let node = &mut self.nodes[index];
            node.live = None;
            tracing::info!(session = %node.id(), reason = node.chat.head().stop_reason().as_str_name(), "stopped");
        }
        if !self.is_running()
            && let Some(lease) = self.lease.take()
        {
            lease.release(&self.state).await;
        }
        self.answers.drain(..).for_each(Answer::send);
        self.wake_waiters().await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        loop {
            self.sync_families();
            let mut outputs: Vec<_> =
                self.nodes.iter_mut().map(|node| node.chat.take_output()).collect();
            if outputs.iter().all(Output::is_empty) {
                return Ok(());
            }
            let mut batch = Batch::default();
            for (node, output) in self.nodes.iter().zip(&mut outputs) {
                batch.changes(node.id(), std::mem::take(&mut output.changes));
            }
            self.commit(batch).await?;

            let is_end = |frame: &frame::Kind| matches!(frame, frame::Kind::TurnCompleted(_));
            let ends_turn = outputs.iter().flat_map(|output| &output.frames).any(is_end);
            for (node, output) in self.nodes.iter_mut().zip(&mut outputs) {
                if let Some(live) = &mut node.live {
                    // What a person edits once they see a turn end must not count as that turn's.
                    if let Some(taken) = live.runtime.observe_turn(&output.frames) {
                        drop(tokio::time::timeout(CHECKPOINT_WAIT, taken).await);
                    }
                    if node.parent.is_none()
                        && let Some(reason) =
                            AttentionReason::among(&output.frames, node.chat.has_work())
                    {
                        let session_id = self.claim.root;
                        // This fails only if nobody listens.
                        drop(self.state.attention.send(Attention { session_id, reason }));
                    }
                    live.observer.queued.set(node.chat.queue_depth());
                    live.runtime.stored(node.chat.head().history_length);
                    live.publish(std::mem::take(&mut output.frames), self.origin.elapsed());
                }
            }
            if ends_turn {
                self.save_copy();
            }
            for (index, output) in outputs.into_iter().enumerate() {
                for effect in output.effects {
                    let carrier = self.nodes[index].carrier();
                    self.act(index, effect).instrument(carrier).await?;
                }
            }
        }
    }

    pub(super) async fn commit(&mut self, batch: Batch) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let committed = self.state.store.commit(self.claim, batch).await;
        metrics().commit(began.elapsed());
        committed.map_err(self.state.store_error(Operation::Mutate))
    }

    /// Updates each session's view of its descendants, and passes stops and approval modes down to
    /// them.
    fn sync_families(&mut self) {
        if self.nodes.len() < 2 {
            return;
        }
        let mut families = vec![Family::default(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            self.ancestry(index).skip(1).for_each(|above| families[above].add(&node.chat));
        }
        let now = self.now();
        let approvals = self.nodes[ROOT].chat.approvals();
        for (index, family) in families.into_iter().enumerate() {
            let stop =
                self.nodes[index].parent.and_then(|parent| self.nodes[parent].chat.stopping());
            let is_attended = self.nodes[index]
                .parent
                .is_some_and(|parent| self.nodes[parent].chat.is_attended());
            let chat = &mut self.nodes[index].chat;
            chat.set_attended_above(is_attended);
            chat.set_family(family, now);
            if index != ROOT {
                chat.follow_approvals(approvals);
            }
            if let Some(reason) = stop {
                chat.stop(reason, now);
            }
        }
    }

    async fn act(&mut self, index: usize, effect: Effect) -> Result<(), Error> {
        if self.is_over_budget(index, &effect) {
            return Ok(());
        }
        let Some(live) = &mut self.nodes[index].live else { return Ok(()) };
        match effect {
            Effect::Launch(tool) => live.runtime.launch(tool),
            Effect::Generate { attempt, history_length } => {
                self.generate(index, attempt, history_length)
            }
            Effect::Call { attempt, call } => {
                let route =
                    self.with_tools(index, |runtime, disabled| runtime.route(&call, disabled));
                let SessionNode { chat, live, .. } = &mut self.nodes[index];
                if let Some((live, mut route)) = live.as_mut().zip(route)
                    && chat.is_current(attempt)
                {
                    if let Ok(route) = &mut route {
                        route.needs_approval |= chat.turn_guest().is_some();
                    }
                    let carrier = live.observer.call(&call, route.as_ref().ok()).carrier();
                    carrier.in_scope(|| live.runtime.call(attempt, call, route));
                }
            }
            Effect::Cancel => live.runtime.cancel(),
            Effect::Answer(response) => live.runtime.answer(response),
            Effect::Allow { scope, prefixes } => Box::pin(self.keep_rules(scope, prefixes)).await,
            Effect::Release(viewer) => live.release(viewer),
            Effect::Dispose => live.runtime.begin_disposal(),
            Effect::Forward { session_id, response } => {
                if let Some(below) = self.find(session_id) {
                    self.nodes[below].chat.settle_modal(response);
                }
            }
            Effect::Open(session_id) => {
                if let Some(child) = self.find(session_id) {
                    Box::pin(self.open(child)).await?;
                }
            }
        }
        Ok(())
    }

    fn generate(&mut self, index: usize, attempt: Attempt, history_length: u64) {
        let now = self.now();
        let offer = self.with_tools(index, Runtime::offer);
        let is_new_turn = index == ROOT
            && self.nodes[ROOT].chat.is_current(attempt)
            && self.nodes[ROOT].chat.progress().steps == 0;
        let has_folder = is_new_turn && self.nodes[ROOT].plan.folder_tools().next().is_some();
        let folder_host = has_folder.then(|| self.folder_host().ok()).flatten();
        let SessionNode { chat, live, plan, .. } = &mut self.nodes[index];
        let Some((live, offer)) = live.as_mut().zip(offer) else { return };
        // An agent's own tools start again with its step.
        if chat.progress().steps == 0
            && plan.provider_kind == ProviderKind::Model
            && let Some(cause) = chat.take_start_failure()
        {
            let message =
                format!("No tool could start, so the model was not called. {}", cause.message);
            let cause = Error::from(cause);
            let error = Operation::Launch.error(cause.code(), message).noting(cause.to_string());
            return chat.fail(attempt, error.publish(), now);
        }
        if let Some(host) = folder_host.filter(|_| !live.runtime.has_open_turn()) {
            live.runtime.begin_turn(chat.head().turn_count, host);
        }
        let stuck_check = StuckCheck::due(chat.progress(), &plan.definition.budget);
        let is_compacting = chat.is_compacting();
        live.runtime.generate(StepRequest {
            attempt,
            history_length,
            offer,
            stuck_check,
            is_compacting,
        });
    }

    /// Calls `ask` with the runtime that has this session's tools, and the names of the disabled
    /// ones.
    fn with_tools<T>(
        &mut self,
        index: usize,
        ask: impl FnOnce(&mut Runtime, &[String]) -> T,
    ) -> Option<T> {
        let holder = self.tool_holder(index);
        let SessionNode { chat, live, .. } = &mut self.nodes[holder];
        Some(ask(&mut live.as_mut()?.runtime, &chat.head().disabled_tools))
    }

    /// Returns whether a session may have a runtime.
    pub(super) fn may_run(&self, index: usize) -> bool {
        self.nodes[index].parent.is_none_or(|parent| self.nodes[parent].chat.is_live())
    }

    /// Starts a subagent, if it is stopped and may run.
    pub(super) async fn open(&mut self, index: usize) -> Result<(), Error> {
        if self.nodes[index].live.is_some() || !self.may_run(index) {
            return Ok(());
        }
        let now = self.now();
        self.nodes[index].chat.start(now);
        self.go_live(index).await
    }

    /// Creates the feed and the runtime of a chat that has just started.
    pub(super) async fn go_live(&mut self, index: usize) -> Result<(), Error> {
        if self.state.store.is_shared() && self.lease.is_none() {
            self.lease = Some(Lease::acquire(&self.state, self.claim, self.fence.clone()).await?);
        }
        let now = self.now();
        let root = self.nodes[ROOT].chat.head().clone();
        let node = &mut self.nodes[index];
        let snapshot = node.snapshot(&self.state).await?;
        let mut scope = Scope::new(self.state.clone(), node.plan.clone(), node.id(), &root);
        scope.last_active = snapshot.history.last().and_then(|item| item.time);
        let feed = Feed::new(node.chat.epoch(), snapshot);
        let runtime = Runtime::new(scope, node.chat.summary().clone());
        let observer = Observer::new(node.id(), &node.plan);
        node.live = Some(Live::new(self.replay.admit(node.id(), feed), runtime, observer));
        tracing::info!(session = %node.id(), epoch = node.chat.head().epoch, "started");
        node.chat.tick(now);
        Ok(())
    }
}
