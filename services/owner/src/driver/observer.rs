//! The spans and metrics of one running session, derived from the frames that its viewers get.
//!
//! A turn belongs to the trace of the command whose input it took first, and is linked to those of
//! the others. Traces are not stored, so input from before a start is in the trace of that start.

use std::collections::HashMap;

use outrigger_telemetry::trace::{self, Agent, Context, Span};
use outrigger_telemetry::{GaugeGuard, metrics};
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::queue_operation::Kind as Operation;
use outrigger_wire::v1::{ToolCall, ToolOutcome, ToolResult, TurnCompleted, TurnOutcome};
use outrigger_wire::{Code, SessionId};

use crate::plan::Plan;
use crate::runtime::RoutedCall;

pub(super) struct Observer {
    session_id: String,
    /// The agent's name, or `None` if a model chose that name.
    name: Option<String>,
    pub(super) model: String,
    /// The trace of the latest input, until a turn consumes it.
    latest: Context,
    /// The trace that each queued item came from, by item id.
    causes: HashMap<String, Context>,
    turn: Option<Span>,
    /// The span of each call in flight, by call id.
    calls: HashMap<String, Span>,
    pub(super) queued: GaugeGuard,
}

impl Observer {
    pub(super) fn new(session: SessionId, plan: &Plan) -> Self {
        Self {
            session_id: session.to_string(),
            name: plan.provider_subagent_id.is_none().then(|| plan.information.name.clone()),
            model: plan.information.model_id().into(),
            latest: Context::current(),
            causes: HashMap::new(),
            turn: None,
            calls: HashMap::new(),
            queued: GaugeGuard::none(&metrics().queued),
        }
    }

    /// Records that the current task has given the session input, with the item's id if that is
    /// known.
    pub(super) fn note_input(&mut self, item_id: Option<&str>) {
        self.latest = Context::current();
        let item_id = item_id.filter(|_| self.latest.is_some());
        self.causes.extend(item_id.map(|id| (id.into(), self.latest.clone())));
    }

    /// Returns the parent span of the session's current work.
    pub(super) fn context(&self) -> &Context {
        self.turn.as_ref().map_or(&self.latest, Span::context)
    }

    /// Starts the span of a call, which lasts until its result is in the history.
    pub(super) fn call(&mut self, call: &ToolCall, route: Option<&RoutedCall>) -> &Context {
        let described = trace::ToolCall {
            name: &call.name,
            call_id: &call.call_id,
            component: route.map(RoutedCall::component),
            is_mcp: route.is_some_and(RoutedCall::is_mcp),
        };
        let span = Span::tool_call(self.context(), described);
        self.calls.entry(call.call_id.clone()).insert_entry(span).into_mut().context()
    }

    pub(super) fn observe(&mut self, frame: &Kind) {
        match frame {
            Kind::QueueChanged(changed) => {
                for operation in changed.operations.iter().flat_map(|operation| &operation.kind) {
                    match operation {
                        Operation::ItemConsumed(id) => self.consume(id),
                        Operation::ItemRemoved(id) => drop(self.causes.remove(id)),
                        _ => {}
                    }
                }
            }
            Kind::HistoryAppended(item) => {
                item.tool_results().for_each(|result| self.end_call(result))
            }
            Kind::TurnCompleted(turn) => self.end_turn(turn),
            _ => {}
        }
    }

    fn consume(&mut self, item_id: &str) {
        let cause = self.causes.remove(item_id).unwrap_or_default();
        if let Some(turn) = &mut self.turn {
            return turn.link(&cause);
        }
        let latest = std::mem::take(&mut self.latest);
        let Self { name, model, session_id, .. } = self;
        let agent = Agent { name: name.as_deref(), model, session_id };
        self.turn = Some(Span::turn(&cause.or(|| latest), agent));
    }

    fn end_call(&mut self, result: &ToolResult) {
        let (outcome, failure) = match result.outcome() {
            ToolOutcome::Succeeded => ("succeeded", None),
            ToolOutcome::Failed | ToolOutcome::Unspecified => ("failed", Some("tool_error")),
            ToolOutcome::Denied => ("denied", Some(Code::Unauthorized.as_str())),
            ToolOutcome::NotApproved => ("not-approved", Some(Code::Unauthorized.as_str())),
            ToolOutcome::Cancelled => ("cancelled", Some(Code::Cancelled.as_str())),
        };
        metrics().tool_call(outcome);
        let Some(mut span) = self.calls.remove(&result.call_id) else { return };
        span.outcome(outcome);
        match (&result.error, failure) {
            (Some(error), _) => span.fail(&error.clone().into()),
            (None, Some(kind)) => span.fail_as(kind),
            (None, None) => {}
        }
    }

    fn end_turn(&mut self, turn: &TurnCompleted) {
        let outcome = match turn.outcome() {
            TurnOutcome::Completed => "completed",
            TurnOutcome::Interrupted => "interrupted",
            TurnOutcome::Failed | TurnOutcome::Unspecified => "failed",
        };
        metrics().turn(outcome);
        self.calls.clear();
        let Some(mut span) = self.turn.take() else { return };
        span.outcome(outcome);
        span.used(turn.usage.unwrap_or_default());
        if let Some(error) = &turn.error {
            span.fail(&error.clone().into());
        }
    }
}

/// A session that loses its store or its lease ends with no frame for its turn.
impl Drop for Observer {
    fn drop(&mut self) {
        let open = self.calls.values_mut().chain(&mut self.turn);
        open.for_each(|span| span.fail_as(Code::Unavailable.as_str()));
    }
}
