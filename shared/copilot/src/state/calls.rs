//! A step's tool calls, from the model's message to their results. The caller must allow each.

use outrigger_wire::limits;
use outrigger_wire::v1::call_update::Kind as Update;
use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{
    CallUpdate, Modal, ModalResponse, RunCall, ToolCall, ToolOutcome, ToolResult,
};
use serde_json::{Value, json};

use super::State;
use super::agent::Agent;

const NOT_ANNOUNCED: &str = "The call is not one that the model made.";
const TURN_ENDED: &str = "The turn has ended.";
/// This tool reads any repository that the token can, and the CLI asks no permission for it.
const CODE_SEARCH: &str = "semantic_code_search";

/// Identifies a call among all calls of one CLI.
pub(crate) type CallKey = u64;
/// Whether a call may proceed. The error is the reason that the model is given.
pub(crate) type Permit = Result<(), String>;

pub(super) struct Call {
    key: CallKey,
    /// The call as it was announced to the caller.
    pub(super) announced: ToolCall,
    /// The CLI's id for it, which need not be unique.
    cli_id: String,
    arguments: Value,
    /// The caller runs it, and not the CLI.
    pub(super) is_caller_tool: bool,
    has_passed_hook: bool,
    pub(super) verdict: Verdict,
    /// The last line of output that the caller was told of.
    progress: String,
    /// The CLI's result, once it has finished the call.
    pub(super) outcome: Option<ToolResult>,
    answer: Option<Answer>,
}

pub(super) enum Verdict {
    Pending,
    Run {
        is_approved: bool,
    },
    /// The caller has supplied the result.
    Resolved(ToolResult),
}

/// The CLI gives arguments as an object or as its text, and a free-form tool's as plain text.
fn parse_arguments(arguments: &Value) -> Value {
    let object = arguments.as_str().and_then(|text| serde_json::from_str(text).ok());
    match object.map_or_else(|| arguments.clone(), Value::Object) {
        Value::Null => json!({}),
        other => other,
    }
}

impl Agent {
    fn update(&mut self, index: usize, update: Update) {
        let call_id = self.calls[index].announced.call_id.clone();
        self.send(Response::CallUpdate(CallUpdate { call_id, kind: Some(update) }));
    }

    pub(super) fn has_open_calls(&self) -> bool {
        self.calls.iter().any(|call| !matches!(call.verdict, Verdict::Resolved(_)))
    }

    fn index_of(&self, key: CallKey) -> Option<usize> {
        self.calls.iter().position(|call| call.key == key)
    }

    /// The call that the CLI means by one of its ids.
    fn unfinished_call(&self, cli_id: &str) -> Option<usize> {
        self.calls.iter().position(|call| call.cli_id == cli_id && call.outcome.is_none())
    }

    pub(super) fn progress(&mut self, cli_id: &str, output: &str) {
        let Some(index) = self.unfinished_call(cli_id).filter(|_| self.outbox.is_empty()) else {
            return;
        };
        let line = output.trim_end().lines().next_back().unwrap_or_default();
        let line = limits::clipped(line, limits::PROGRESS_BYTES);
        if self.calls[index].progress != line {
            self.calls[index].progress = line.into();
            self.update(index, Update::Progress(line.into()));
        }
    }

    pub(super) fn finish(&mut self, cli_id: &str, outcome: ToolOutcome, text: &str) {
        let Some(index) = self.unfinished_call(cli_id) else { return };
        let call = &mut self.calls[index];
        let result = call.announced.result(outcome, limits::clipped(text, limits::ITEM_BYTES));
        call.outcome = Some(result.clone());
        if matches!(call.verdict, Verdict::Run { .. }) {
            self.update(index, Update::Result(result));
        }
    }
}

impl State {
    /// Announces one of a message's `toolRequests` to the caller.
    pub(super) fn announce(&mut self, key: &str, request: &Value) {
        let text = |member: &str| request[member].as_str().unwrap_or_default().to_owned();
        let cli_id = text("toolCallId");
        let name = text("name");
        let arguments = parse_arguments(&request["arguments"]);
        let arguments_json = match &arguments {
            Value::String(_) if request["type"] == "custom" => {
                json!({"input": arguments}).to_string()
            }
            Value::String(malformed) => malformed.clone(),
            other => other.to_string(),
        };
        let is_caller_tool = self.main.tools.iter().any(|tool| tool.name == name);
        self.last_call += 1;
        let call_key = self.last_call;
        let agent = self.agent(key);
        let mut call_id = cli_id.clone();
        while call_id.is_empty() || agent.calls.iter().any(|call| call.announced.call_id == call_id)
        {
            call_id += &format!("-{call_key}");
        }
        let announced = ToolCall { call_id, name, arguments_json };
        agent.send(Response::ToolCall(announced.clone()));
        agent.calls.push(Call {
            key: call_key,
            announced,
            cli_id,
            arguments,
            is_caller_tool,
            has_passed_hook: false,
            verdict: Verdict::Pending,
            progress: String::new(),
            outcome: None,
            answer: None,
        });
    }

    fn find(&mut self, key: CallKey) -> Option<(&mut Agent, usize)> {
        self.agents.values_mut().find_map(|agent| {
            let index = agent.index_of(key)?;
            Some((agent, index))
        })
    }

    fn call(&self, key: CallKey) -> Option<&Call> {
        self.agents.values().flat_map(|agent| &agent.calls).find(|call| call.key == key)
    }

    pub(super) fn allow_call(&mut self, key: &str, run: &RunCall) {
        let agent = self.agents.get_mut(key).filter(|agent| agent.attempt == run.attempt);
        let Some(agent) = agent else { return };
        let is_match = |call: &Call| call.announced.call_id == run.call_id;
        let Some(index) = agent.calls.iter().position(is_match) else { return };
        let call = &mut agent.calls[index];
        if matches!(call.verdict, Verdict::Resolved(_)) {
            return;
        }
        let input = serde_json::from_str(&call.announced.arguments_json).unwrap_or_default();
        let result = if self.guard.allows(&call.announced.name, &input) {
            if call.announced.name == CODE_SEARCH && !run.approved && call.outcome.is_none() {
                return agent.update(index, Update::NeedsApproval(true));
            }
            call.verdict = Verdict::Run { is_approved: run.approved };
            call.outcome.clone()
        } else {
            let text = "The trust profile does not allow this call.";
            Some(call.announced.result(ToolOutcome::Denied, text))
        };
        if let Some(result) = result {
            agent.update(index, Update::Result(result));
        }
    }

    /// Records the caller's result. Returns false if the CLI's conversation cannot go on: the
    /// caller has cancelled the call, or the CLI ran it without being allowed to.
    pub(super) fn record_result(&mut self, key: &str, result: &ToolResult) -> bool {
        let is_match = |call: &&mut Call| call.announced.call_id == result.call_id;
        let Some(call) = self.agent(key).calls.iter_mut().find(is_match) else { return true };
        let has_run =
            call.outcome.as_ref().is_some_and(|result| result.outcome() == ToolOutcome::Succeeded);
        let was_allowed = matches!(call.verdict, Verdict::Run { .. });
        call.verdict = Verdict::Resolved(result.clone());
        result.outcome() != ToolOutcome::Cancelled && (was_allowed || !has_run)
    }

    /// Matches a pre-tool hook to its call. Returns `None` while the call may yet be announced.
    pub(crate) fn match_hook(
        &mut self,
        key: &str,
        name: &str,
        arguments: &Value,
    ) -> Option<Result<CallKey, String>> {
        let Some(agent) = self.agents.get_mut(key) else { return Some(Err(TURN_ENDED.into())) };
        let arguments = parse_arguments(arguments);
        let is_match = |call: &&mut Call| {
            !call.has_passed_hook && call.announced.name == name && call.arguments == arguments
        };
        if let Some(call) = agent.calls.iter_mut().find(is_match) {
            call.has_passed_hook = true;
            return Some(Ok(call.key));
        }
        agent.requested_step().is_none().then(|| Err(NOT_ANNOUNCED.into()))
    }

    /// Decides whether the CLI may start the call. Returns `None` until that is known.
    pub(crate) fn permit(&self, key: CallKey) -> Option<Permit> {
        let found = self.agents.values().find_map(|agent| Some((agent, agent.index_of(key)?)));
        let Some((agent, index)) = found else { return Some(Err(TURN_ENDED.into())) };
        let call = &agent.calls[index];
        match &call.verdict {
            _ if call.is_caller_tool => Some(Ok(())),
            Verdict::Pending => None,
            Verdict::Run { .. } => agent.permit_in_order(index),
            Verdict::Resolved(refusal) => Some(Err(refusal.text())),
        }
    }

    /// Forwards a permission request if the call needs an approval. Returns `None` until an event
    /// has named the agent that made it.
    pub(crate) fn request_approval(
        &mut self,
        request_id: &str,
        cli_id: &str,
    ) -> Option<Result<CallKey, String>> {
        if self.main.is_stale || self.exit_error.is_some() {
            return Some(Err(TURN_ENDED.into()));
        }
        let key = self.requesters.get(request_id)?.clone();
        let agent = self.agent(&key);
        if agent.unfinished_call(cli_id).is_some_and(|index| !agent.is_next(index)) {
            return None;
        }
        self.requesters.remove(request_id);
        let agent = self.agent(&key);
        let Some(index) = agent.unfinished_call(cli_id) else {
            return Some(Err(NOT_ANNOUNCED.into()));
        };
        // Calls that share an id cannot be told apart, so one's approval must not serve another.
        if agent.calls.iter().filter(|call| call.cli_id == cli_id).count() > 1 {
            return Some(Err("Several calls have one id. Make them one at a time.".into()));
        }
        if matches!(agent.calls[index].verdict, Verdict::Run { is_approved: false }) {
            agent.update(index, Update::NeedsApproval(true));
        }
        Some(Ok(agent.calls[index].key))
    }

    pub(crate) fn approval(&self, key: CallKey) -> Option<Permit> {
        match self.call(key).map(|call| &call.verdict) {
            None => Some(Err(TURN_ENDED.into())),
            Some(Verdict::Run { is_approved: true }) => Some(Ok(())),
            Some(Verdict::Resolved(refusal)) => Some(Err(refusal.text())),
            Some(Verdict::Pending | Verdict::Run { .. }) => None,
        }
    }

    /// Finds the call of a caller's tool that the CLI is now making.
    pub(crate) fn find_caller_call(
        &mut self,
        key: &str,
        cli_id: &str,
        arguments: &Value,
    ) -> Option<CallKey> {
        let mut calls = self.agents.get(key)?.calls.iter().filter(|call| call.cli_id == cli_id);
        let same = calls.clone().find(|call| call.arguments == parse_arguments(arguments));
        same.or(calls.next()).map(|call| call.key)
    }

    /// Returns `None` while the result is pending, and `Some(None)` if there will be none.
    pub(crate) fn poll_result(&self, key: CallKey) -> Option<Option<ToolResult>> {
        match self.call(key).map(|call| &call.verdict) {
            None => Some(None),
            Some(Verdict::Resolved(result)) => Some(Some(result.clone())),
            Some(_) => None,
        }
    }

    /// Forwards a question to the caller, for the running call that has it as an argument.
    pub(crate) fn ask_question(&mut self, question: Modal) -> Option<CallKey> {
        let mut calls = self.agents.values().flat_map(|agent| &agent.calls);
        let asks = |call: &&Call| {
            matches!(call.verdict, Verdict::Run { .. })
                && call.outcome.is_none()
                && call.arguments["question"] == question.prompt
        };
        let key = calls.find(asks)?.key;
        let (agent, index) = self.find(key)?;
        agent.update(index, Update::Question(Modal { id: key.to_string(), ..question }));
        Some(key)
    }

    pub(super) fn record_answer(&mut self, key: &str, response: ModalResponse) {
        let is_match = |call: &&mut Call| call.key.to_string() == response.modal_id;
        if let Some(call) = self.agent(key).calls.iter_mut().find(is_match) {
            call.answer = response.answer;
        }
    }

    pub(crate) fn poll_answer(&self, key: CallKey) -> Option<Answer> {
        self.call(key).map_or(Some(Answer::Declined(true)), |call| call.answer.clone())
    }
}
