//! Handles what an agent sends: answers, updates and requests, and what reaches its service.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    self, InitializeResponse, NewSessionResponse, PromptResponse, SessionNotification,
    SessionUpdate, StopReason,
};
use agent_client_protocol::{
    RawJsonRpcError, RawJsonRpcMessage, RawJsonRpcParams, RawJsonRpcRequest, RawJsonRpcResponse,
};
use outrigger_wire::v1::{StepCompleted, Usage};
use outrigger_wire::{Code, Error, limits};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{AgentConversation, Awaited};
use crate::Resumption;
use crate::call::text_of;
use crate::controls::MODE;
use crate::service::ServiceEvent;
use crate::turn::{Context, Reports, TooMuch};

/// How much an agent may send that changes nothing. A replay of its conversation counts too.
const IDLE_BYTES: usize = 256 << 20;
/// Agents try again for minutes, and show nothing of it. This many failures in a row fail the turn.
const MODEL_FAILURES: u32 = 6;
const AUTH_REQUIRED: i32 = -32000;

/// An agent reports the cost of its whole session, in dollars.
pub(super) struct Cost {
    total: f64,
    unreported: Option<f64>,
}

impl From<f64> for Cost {
    fn from(total: f64) -> Self {
        Self { total, unreported: None }
    }
}

impl Cost {
    fn update(&mut self, cost: &schema::Cost) {
        if cost.currency != "USD" || !(cost.amount > 0.0 && cost.amount.is_finite()) {
            return;
        }
        // A lower total means that the agent has begun to count again.
        let before = if cost.amount < self.total { 0.0 } else { self.total };
        *self.unreported.get_or_insert(0.0) += cost.amount - before;
        self.total = cost.amount;
    }
}

/// How the model's endpoint has answered in this turn.
#[derive(Default)]
pub(super) struct ModelRequests {
    has_answered: bool,
    failures_in_a_row: u32,
    last_failure: Option<Error>,
}

fn parse<T: DeserializeOwned>(params: Option<RawJsonRpcParams>) -> serde_json::Result<T> {
    serde_json::from_value(params.map(RawJsonRpcParams::into_value).unwrap_or_default())
}

impl AgentConversation {
    pub(super) fn receive(
        &mut self,
        message: RawJsonRpcMessage,
        bytes: usize,
    ) -> Result<(), Error> {
        self.idle_bytes += bytes;
        if self.idle_bytes > IDLE_BYTES {
            return Err(self.config.agent.flooded("it sent 256 MiB that changed nothing"));
        }
        let kept = match message {
            RawJsonRpcMessage::Response(RawJsonRpcResponse::Result { id, result }) => {
                let awaited = self.awaited.take_if(|(awaited, _)| *awaited == id);
                return awaited.map_or(Ok(()), |(_, awaited)| self.answered(awaited, result));
            }
            RawJsonRpcMessage::Response(RawJsonRpcResponse::Error { id, error }) => {
                let awaited = self.awaited.take_if(|(awaited, _)| *awaited == id);
                return awaited.map_or(Ok(()), |(_, awaited)| self.refused(awaited, &error));
            }
            RawJsonRpcMessage::Request(request) => self.requested(request, bytes),
            // Later versions of the protocol add updates, so one that cannot be read is skipped.
            RawJsonRpcMessage::Notification(notification) => match parse(notification.params) {
                Ok(SessionNotification { update, .. })
                    if &*notification.method == "session/update" =>
                {
                    self.updated(update, bytes)
                }
                _ => Ok(()),
            },
        };
        kept.map_err(|TooMuch| self.config.agent.flooded("it has too many calls open"))
    }

    fn report(
        &mut self,
        bytes: usize,
        apply: impl FnOnce(&mut Reports, Context<'_>) -> Result<(), TooMuch>,
    ) -> Result<(), TooMuch> {
        let tools = self.service.tools();
        let Self { turn, outbox, reports, .. } = self;
        apply(reports, Context { turn, outbox, tools: &tools, bytes, now: Instant::now() })
    }

    fn requested(&mut self, request: RawJsonRpcRequest, bytes: usize) -> Result<(), TooMuch> {
        let RawJsonRpcRequest { id, method, params, .. } = request;
        if &*method != "session/request_permission" {
            self.outbox.refuse(&id, agent_client_protocol::Error::method_not_found());
            return Ok(());
        }
        match parse(params) {
            Ok(request) if self.is_prompting() => {
                return self.report(bytes, |reports, context| reports.ask(id, request, context));
            }
            Ok(_) => self.outbox.respond(&id, json!({"outcome": {"outcome": "cancelled"}})),
            Err(_) => self.outbox.refuse(&id, agent_client_protocol::Error::invalid_params()),
        }
        Ok(())
    }

    fn updated(&mut self, update: SessionUpdate, bytes: usize) -> Result<(), TooMuch> {
        let is_thought = matches!(update, SessionUpdate::AgentThoughtChunk(_));
        match update {
            SessionUpdate::AvailableCommandsUpdate(update) => {
                self.controls.set_commands(&update.available_commands)
            }
            SessionUpdate::ConfigOptionUpdate(update) => {
                self.controls.set_options(&update.config_options)
            }
            SessionUpdate::CurrentModeUpdate(update) => {
                self.controls.set_current(MODE, &update.current_mode_id.0)
            }
            SessionUpdate::UsageUpdate(schema::UsageUpdate { cost: Some(cost), .. }) => {
                self.cost.update(&cost)
            }
            // Outside a turn this is a replay, or the rest of a turn that was cancelled.
            _ if !self.is_prompting() => {}
            SessionUpdate::AgentMessageChunk(chunk) | SessionUpdate::AgentThoughtChunk(chunk) => {
                // The caller ends a step that is over its limit, so no more than that is kept.
                if let Some(text) = text_of(&chunk.content).filter(|text| !text.is_empty()) {
                    self.turn.say(limits::clipped(text, 2 * limits::ITEM_BYTES), is_thought);
                }
            }
            SessionUpdate::Plan(_) if bytes > limits::ITEM_BYTES / 2 => return Err(TooMuch),
            SessionUpdate::Plan(plan) => self.turn.plan(&plan),
            SessionUpdate::ToolCall(call) => {
                return self.report(bytes, |reports, context| reports.update(call.into(), context));
            }
            SessionUpdate::ToolCallUpdate(update) => {
                return self.report(bytes, |reports, context| reports.update(update, context));
            }
            _ => {}
        }
        Ok(())
    }

    fn read<T: DeserializeOwned>(&self, answer: &Value) -> Result<T, Error> {
        T::deserialize(answer)
            .map_err(|error| self.config.agent.nonsense(&format!("{error}: {answer}")))
    }

    fn answered(&mut self, awaited: Awaited, answer: Value) -> Result<(), Error> {
        match awaited {
            Awaited::Initialize => {
                let InitializeResponse { protocol_version, agent_capabilities, .. } =
                    self.read(&answer)?;
                if protocol_version != ProtocolVersion::V1 {
                    let what = "does not speak version 1 of the Agent Client Protocol.";
                    return Err(self.config.agent.error(Code::Unsupported, what));
                }
                self.capabilities = Some(agent_capabilities);
            }
            Awaited::New => {
                let NewSessionResponse { session_id, .. } = self.read(&answer)?;
                self.opened(session_id.0.to_string(), answer);
            }
            Awaited::Resume(session_id) => {
                self.has_instructions = true;
                self.opened(session_id, answer);
            }
            Awaited::Setting { name, value, is_chosen } => {
                self.controls.set_current(&name, &value);
                self.controls.read(answer);
                if is_chosen {
                    self.confirm_choice(name, value);
                }
            }
            Awaited::Cancelled(input_id) => {
                let usage = self.read(&answer).ok().and_then(|answer: PromptResponse| answer.usage);
                self.prompt_ended(input_id, usage);
            }
            Awaited::Prompt(input_id) => {
                let PromptResponse { stop_reason, usage, .. } = self.read(&answer)?;
                self.prompt_ended(input_id, usage);
                self.ending = Some(self.ending_for(stop_reason));
            }
        }
        Ok(())
    }

    fn opened(&mut self, session_id: String, answer: Value) {
        self.session_id = Some(session_id);
        self.controls.read(answer);
        self.wanted.extend(self.config.options.mode.clone().map(|mode| (MODE.into(), mode)));
    }

    fn ending_for(&mut self, stop_reason: StopReason) -> Result<StepCompleted, Error> {
        let agent = &self.config.agent;
        let ModelRequests { has_answered, last_failure, .. } = &mut self.model_requests;
        // Some agents say what went wrong as text, and then end the turn as if all was well.
        match (stop_reason, last_failure.take().filter(|_| !*has_answered)) {
            (_, Some(failure)) => Err(failure),
            (StopReason::Refusal, _) => Err(agent.error(Code::Refused, "has refused to go on.")),
            (StopReason::MaxTokens | StopReason::MaxTurnRequests, _) => Err(agent
                .error(Code::NoAnswer, "has reached a limit of its own. Send a message to go on.")),
            _ => Ok(StepCompleted::default()),
        }
    }

    fn prompt_ended(&mut self, input_id: Option<String>, usage: Option<schema::Usage>) {
        self.turn.close_calls(&mut self.outbox);
        self.reports.clear();
        let cached = |usage: &schema::Usage| {
            usage
                .cached_read_tokens
                .unwrap_or(0)
                .saturating_add(usage.cached_write_tokens.unwrap_or(0))
        };
        let tokens = usage.map(|usage| Usage {
            input_tokens: Some(usage.input_tokens.saturating_add(cached(&usage))),
            output_tokens: Some(usage.output_tokens),
            cache_read_tokens: usage.cached_read_tokens,
            cache_write_tokens: usage.cached_write_tokens,
            reasoning_tokens: usage.thought_tokens,
            ..Default::default()
        });
        let used = Usage { cost_usd: self.cost.unreported.take(), ..tokens.unwrap_or_default() };
        if used != Usage::default() && used.is_valid() {
            self.usage.get_or_insert_default().add(used);
        }
        let before =
            self.config.resumption.borrow().as_ref().map(|saved| saved.last_input_id.clone());
        if let Some((session_id, last_input_id)) = self.session_id.clone().zip(input_id.or(before))
        {
            let resumption = Resumption { session_id, last_input_id, cost_usd: self.cost.total };
            self.config.resumption.send_replace(Some(resumption));
        }
    }

    fn refused(&mut self, awaited: Awaited, error: &RawJsonRpcError) -> Result<(), Error> {
        let cause = json!(error).to_string();
        let agent = self.config.agent.clone();
        let failed = |code, what| match error.code {
            AUTH_REQUIRED => {
                let what = format!(
                    "needs a key or a sign-in. Run {}, or give `--key-secret`.",
                    agent.login_command()
                );
                agent.error_with(Code::Unauthorized, &what, &cause)
            }
            _ => agent.error_with(code, what, &cause),
        };
        match awaited {
            Awaited::Initialize | Awaited::New => {
                return Err(failed(
                    Code::LaunchFailed,
                    "could not open a session. The log there has its reason.",
                ));
            }
            Awaited::Resume(_) => {
                failed(Code::NotFound, "could not resume, so it is told the history.").log();
                self.start_afresh();
            }
            Awaited::Setting { name, is_chosen: false, .. } if name == MODE => {
                return Err(self.cannot_be_made_to_ask(&cause));
            }
            Awaited::Setting { is_chosen, .. } => {
                let error = failed(
                    Code::InvalidRequest,
                    "did not take the setting. The log there has its reason.",
                );
                if is_chosen { self.ending = Some(Err(error)) } else { error.log() }
            }
            Awaited::Cancelled(input_id) => self.prompt_ended(input_id, None),
            Awaited::Prompt(input_id) => {
                self.prompt_ended(input_id, None);
                let own = failed(
                    Code::Unavailable,
                    "has failed in its turn. The log there has its reason.",
                );
                self.ending = Some(Err(self.model_requests.last_failure.take().unwrap_or(own)));
            }
        }
        Ok(())
    }

    pub(super) fn handle_service_event(&mut self, event: ServiceEvent) {
        let is_prompting = self.is_prompting();
        let requests = &mut self.model_requests;
        match event {
            // Dropping the reply tells the agent that no turn is running.
            _ if !is_prompting => {}
            ServiceEvent::Call(call, reply) => self.turn.call_tool(call, reply),
            ServiceEvent::ModelAnswered => {
                *requests = ModelRequests { has_answered: true, ..Default::default() }
            }
            ServiceEvent::ModelFailed { error, is_final } => {
                requests.failures_in_a_row += 1;
                if is_final || requests.failures_in_a_row >= MODEL_FAILURES {
                    self.fatal = Some(error);
                } else {
                    requests.last_failure = Some(error);
                }
            }
        }
    }
}
