//! A turn: steps of the model, with tool calls between them.

use outrigger_wire::MachineId;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{
    BusyChanged, Error, HistoryItem, Immediacy, Role, StepCompleted, StreamingCompleted,
    StreamingUpdated, ToolCall, TurnCompleted, TurnOutcome, Usage, Wait, WaitKind, frame,
    streaming_updated,
};

use super::calls::Calls;
use super::{Chat, ModelCall, Now, Progress, ToolReport};
use crate::mirror::extend;
use crate::{Attempt, Change, Effect, OpenTurn};

/// What a model reports during a step.
#[derive(Clone, Debug)]
pub enum ModelEvent {
    Delta(streaming_updated::Kind),
    Call(ModelCall),
    Usage(Usage),
    /// The answer broke off, and is being asked for again.
    Restarted,
    Completed(StepCompleted),
    Failed(Error),
}

pub(super) struct Step {
    pub(super) attempt: Attempt,
    /// `None` once the model has finished, while its calls run.
    item: Option<HistoryItem>,
    pub(super) calls: Calls,
    /// The text of the finished item.
    text: String,
}

impl Step {
    /// Returns the item that is being streamed, if viewers have been told of it.
    pub(super) fn running(&self) -> Option<&HistoryItem> {
        self.item.as_ref().filter(|item| !item.parts.is_empty())
    }
}

impl Chat {
    pub fn model_event(&mut self, attempt: Attempt, event: ModelEvent, now: Now) {
        self.now = now;
        let Some(Step { item: Some(item), calls, .. }) =
            self.step.as_mut().filter(|step| step.attempt == attempt)
        else {
            return;
        };
        let ends_wait = matches!(event, ModelEvent::Delta(_) | ModelEvent::Completed(_));
        match event {
            ModelEvent::Delta(delta) => {
                let started = item.parts.is_empty().then(|| item.clone());
                extend(item, &delta);
                let updated = StreamingUpdated { item_id: item.id.clone(), kind: Some(delta) };
                self.output.frames.extend(started.map(frame::Kind::StreamingStarted));
                self.emit(frame::Kind::StreamingUpdated(updated));
            }
            ModelEvent::Call(call) => calls.add(call, &item.id),
            ModelEvent::Restarted => {
                self.store_step(|item| item.incomplete = true);
                self.step = Some(self.new_step(Some(attempt)));
            }
            ModelEvent::Usage(usage) => {
                if let Some(turn) = &mut self.head.turn {
                    turn.usage.get_or_insert_default().add(usage);
                }
                self.head.usage.get_or_insert_default().add(usage);
                self.emit(frame::Kind::UsageChanged(self.head.usage.unwrap_or_default()));
            }
            ModelEvent::Completed(completed) => self.complete_step(completed),
            ModelEvent::Failed(error) => self.end_turn(TurnOutcome::Failed, Some(error)),
        }
        if ends_wait {
            self.show_wait(Wait::default());
        }
        self.advance();
    }

    /// Tells viewers what this attempt's step or calls wait for.
    pub fn waiting(&mut self, attempt: Attempt, wait: Wait) {
        if self.is_current(attempt) {
            self.show_wait(wait);
        }
    }

    /// A wait of no kind ends the one that is shown.
    pub(super) fn show_wait(&mut self, wait: Wait) {
        let wait = Some(wait).filter(|wait| wait.kind() != WaitKind::Unspecified);
        if self.wait != wait {
            self.wait.clone_from(&wait);
            self.emit(frame::Kind::WaitChanged(wait.unwrap_or_default()));
        }
    }

    /// Ends the turn in place of this attempt's step or calls.
    pub fn fail(&mut self, attempt: Attempt, error: Error, now: Now) {
        self.now = now;
        if self.is_current(attempt) {
            self.end_turn(TurnOutcome::Failed, Some(error));
            self.advance();
        }
    }

    /// Like [`Chat::fail`], for a driver that has sent none of the calls that it was last handed.
    pub fn fail_before_sending(&mut self, attempt: Attempt, error: Error, now: Now) {
        let is_current = self.is_current(attempt);
        if let Some(turn) = self.head.turn.as_mut().filter(|_| is_current) {
            turn.held = turn.pending.iter().map(|call| call.call_id.clone()).collect();
        }
        self.fail(attempt, error, now);
    }

    pub fn is_current(&self, attempt: Attempt) -> bool {
        self.step.as_ref().is_some_and(|step| step.attempt == attempt)
    }

    /// Returns whether a turn is running, or is only waiting for its tools to start.
    pub fn has_work(&self) -> bool {
        self.head.turn.is_some() || self.is_turn_due()
    }

    pub(super) fn is_turn_due(&self) -> bool {
        self.is_live() && self.head.turn.is_none() && self.has_eligible_input()
    }

    /// Starts a turn if one is due, and its tools have had their time.
    pub(super) fn advance(&mut self) {
        if !self.is_turn_due() {
            return;
        }
        if !std::mem::replace(&mut self.has_retried, true) {
            self.launch_tools();
        }
        if self.tools_awaited_until().is_none() {
            self.has_retried = false;
            self.open_turn();
            self.consume(&[Immediacy::Immediate, Immediacy::Queue]);
            self.begin_step();
        }
    }

    pub(super) fn open_turn(&mut self) {
        self.progress = Progress::default();
        self.head.turn_count += 1;
        self.head.turn = Some(OpenTurn { id: self.next_id("turn"), ..Default::default() });
        self.emit(frame::Kind::BusyChanged(BusyChanged { busy: true }));
    }

    pub(super) fn begin_step(&mut self) {
        let step = self.new_step(None);
        let attempt = step.attempt;
        let history_length = self.head.history_length;
        self.step = Some(step);
        self.output.effects.push(Effect::Generate { attempt, history_length });
    }

    /// Makes a step of the given attempt, or else of a new one.
    fn new_step(&mut self, attempt: Option<Attempt>) -> Step {
        let placement = self.information.model_placement.clone().unwrap_or_default();
        let item = HistoryItem {
            id: self.next_id("step"),
            time: Some(self.now.wall.into()),
            role: Role::Assistant.into(),
            author: self.information.model_id().into(),
            machine_id: placement.machine_id,
            turn_id: self.head.turn.iter().map(|turn| turn.id.as_str()).collect(),
            ..Default::default()
        };
        let attempt = attempt.unwrap_or(Attempt(self.head.serial));
        Step { attempt, item: Some(item), calls: Calls::default(), text: String::new() }
    }

    fn complete_step(&mut self, completed: StepCompleted) {
        let Some(step) = &self.step else { return };
        let calls = Vec::from_iter(step.calls.open().cloned());
        self.store_step(|item| {
            item.parts.extend(calls.iter().map(|call| Part::ToolCall(call.clone()).into()));
            item.provider_data = completed.provider_data;
            item.incomplete = completed.truncated;
        });
        if calls.is_empty() {
            return self.end_turn(TurnOutcome::Completed, None);
        }
        self.head.tool_calls += calls.len() as u64;
        let brief = |call: &ToolCall| ToolCall { arguments_json: String::new(), ..call.clone() };
        if let Some(turn) = &mut self.head.turn {
            turn.pending = calls.iter().map(brief).collect();
            turn.held = calls.into_iter().map(|call| call.call_id).collect();
        }
        self.start_calls();
    }

    /// Moves the step's item to the history, unless it has nothing in it.
    fn store_step(&mut self, finish: impl FnOnce(&mut HistoryItem)) {
        let Some(step) = &mut self.step else { return };
        let Some(mut item) = step.item.take() else { return };
        step.text = item.text();
        if !item.parts.is_empty() {
            self.emit(frame::Kind::StreamingCompleted(StreamingCompleted {
                item_id: item.id.clone(),
            }));
        }
        finish(&mut item);
        if !item.parts.is_empty() {
            self.append(item);
        }
    }

    /// Closes the open turn, if there is one. Partial output stays, and every call gets a result.
    pub(super) fn end_turn(&mut self, outcome: TurnOutcome, error: Option<Error>) {
        let Some(turn) = &mut self.head.turn else { return };
        let pending = std::mem::take(&mut turn.pending);
        let held = std::mem::take(&mut turn.held);
        self.show_wait(Wait::default());
        self.store_step(|item| item.incomplete = true);
        for call in pending {
            self.append_result(ToolReport {
                result: if held.contains(&call.call_id) {
                    call.never_run()
                } else {
                    call.cancelled()
                },
                component: call.name,
                machine_id: self.head.owner(),
            });
        }
        if let Some(error) = &error {
            self.record_failure(
                self.information.model_id().into(),
                self.head.owner(),
                error.clone(),
            );
        }
        if std::mem::take(&mut self.is_compacting) && outcome == TurnOutcome::Completed {
            self.record_compaction();
        }
        self.decline_modals();
        self.viewer_calls.clear();
        let step = self.step.take();
        if step.is_some() && outcome != TurnOutcome::Completed {
            self.output.effects.push(Effect::Cancel);
        }
        let turn = self.head.turn.take().unwrap_or_default();
        let completed = TurnCompleted {
            turn_id: turn.id,
            consumed_item_ids: turn.consumed_item_ids,
            outcome: outcome.into(),
            final_text: step.map(|step| step.text).unwrap_or_default(),
            usage: turn.usage,
            error,
        };
        self.show_approvals();
        self.emit(frame::Kind::BusyChanged(BusyChanged { busy: false }));
        self.emit(frame::Kind::TurnCompleted(completed.clone()));
        let serial = self.next_serial();
        self.output.changes.push(Change::Turn { serial, completed });
    }

    pub(super) fn record_failure(&mut self, author: String, machine_id: MachineId, error: Error) {
        let item = HistoryItem {
            id: self.next_id("notice"),
            role: Role::Notice.into(),
            author,
            parts: vec![Part::Error(error.clone()).into()],
            machine_id: machine_id.0,
            ..Default::default()
        };
        self.append(item);
        self.emit(frame::Kind::OperationError(error));
    }
}
