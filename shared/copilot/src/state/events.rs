//! Translates the events of the CLI's session into the progress of a step.

use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::{ToolOutcome, Usage};
use outrigger_wire::{Code, Error, Operation};
use serde_json::Value;

use super::agent::Agent;
use super::{MAIN, State};
use crate::failure::{self, Unfinished};

/// Whether a model request of this interaction type is a step. Others, such as a compaction, are not.
pub(crate) fn is_conversation(interaction_type: &str) -> bool {
    matches!(interaction_type, "conversation-agent" | "conversation-subagent" | "conversation-user")
}

impl State {
    pub(crate) fn handle_event(&mut self, key: &str, kind: &str, data: &Value) {
        if self.main.is_stale {
            return;
        }
        let text = |member: &str| data[member].as_str().unwrap_or_default();
        if kind == "subagent.started" && key != MAIN {
            let parent = Some(text("parentId")).filter(|id| self.agents.contains_key(*id));
            let subagent = &mut self.agent(key).subagent;
            subagent.parent = parent.unwrap_or(MAIN).into();
            subagent.name = text("agentDisplayName").into();
            subagent.description = text("agentDescription").into();
        }
        let Some(agent) = self.agents.get_mut(key) else { return };
        match kind {
            "user.message" if key != MAIN => self.start_subagent_turn(key, text("content")),
            "assistant.message_delta" => agent.send_text(text("deltaContent")),
            "assistant.reasoning_delta" if agent.requested_step().is_some() => {
                agent.send(Response::Reasoning(text("deltaContent").into()))
            }
            "assistant.usage" => agent.record_usage(data),
            // The CLI also writes messages of its own, which name no model.
            "assistant.message" if data["model"].is_string() => self.handle_message(key, data),
            "tool.execution_partial_result" => {
                agent.progress(text("toolCallId"), text("partialOutput"))
            }
            "tool.execution_complete" => {
                let (outcome, detail) = if data["success"] == true {
                    (ToolOutcome::Succeeded, &data["result"]["content"])
                } else {
                    (ToolOutcome::Failed, &data["error"]["message"])
                };
                agent.finish(text("toolCallId"), outcome, detail.as_str().unwrap_or_default());
            }
            "permission.requested" => {
                self.requesters.insert(text("requestId").into(), key.into());
            }
            "assistant.idle" if key == MAIN => self.handle_idle(false),
            "session.idle" if key == MAIN => self.handle_idle(true),
            "subagent.completed" if key != MAIN => {
                agent.subagent.is_busy = false;
                agent.complete(false);
                self.main.has_subagent_ended = true;
            }
            // GitHub has withdrawn the model since the session was opened.
            "session.model_change" if key == MAIN && text("cause") == "model_unavailable" => {
                let error =
                    failure::unknown_model(&self.identity.machine, Some(&self.identity.model_id));
                self.fail_step(key, error);
            }
            "session.error" => self.fail(key, text("errorType"), text("message")),
            "subagent.failed" if key != MAIN => {
                self.fail(key, "", text("error"));
                self.main.has_subagent_ended = true;
            }
            "assistant.turn_start" if key == MAIN => self.main.has_subagent_ended = false,
            _ => {}
        }
    }

    fn handle_message(&mut self, key: &str, message: &Value) {
        let agent = self.agent(key);
        agent.is_running = true;
        let Some(step) = agent.requested_step() else { return };
        let unfinished = step.unfinished;
        // The CLI fills a filtered answer that is empty with words of its own.
        if !step.has_streamed && !matches!(unfinished, Some(Unfinished::Filtered)) {
            agent.send_text(message["content"].as_str().unwrap_or_default());
        }
        let index = message["chunkIndex"].as_u64().unwrap_or(0);
        let is_last = index + 1 >= message["chunkCount"].as_u64().unwrap_or(1);
        if let Some(unfinished) = unfinished {
            // Its calls may be cut short too, so none of them is announced.
            if is_last {
                self.fail_step(key, unfinished.error(&self.identity.machine));
            }
            return;
        }
        if index == 0 {
            agent.calls.clear();
        }
        for request in message["toolRequests"].as_array().into_iter().flatten() {
            self.announce(key, request);
        }
        if !is_last {
            return;
        }
        let agent = self.agent(key);
        if key != MAIN || !agent.calls.is_empty() {
            agent.complete(!agent.calls.is_empty());
        } else if let Some(step) = agent.requested_step() {
            step.has_answered = true;
            step.has_streamed = false;
        }
    }

    /// The CLI's message can name the endpoint or a path, so it goes only to the log.
    fn fail(&mut self, key: &str, kind: &str, detail: &str) {
        let error = self.explain(key, kind).unwrap_or_else(|| {
            let machine = &self.identity.machine;
            let message = format!("Copilot on `{machine}` failed. The log there has the reason.");
            Operation::Model.error(Code::Unavailable, message)
        });
        let error = if error.cause().is_some() { error } else { error.noting(detail) };
        self.agent(key).subagent.is_busy = false;
        self.fail_step(key, error);
    }

    /// Interprets the CLI's error of this kind. Returns `None` if nothing specific is known.
    fn explain(&mut self, key: &str, kind: &str) -> Option<Error> {
        let machine = &self.identity.machine;
        let error = |code, problem| {
            Some(Operation::Model.error(code, format!("Copilot on `{machine}` {problem}.")))
        };
        match kind {
            "authentication" | "authorization" => error(
                Code::Unauthorized,
                "is not signed in, or may not use the model. Check its token",
            ),
            "policy" => error(
                Code::Unauthorized,
                "is stopped by a policy of the account's organization. Ask its administrator",
            ),
            "rate_limit" => error(Code::Unavailable, "has reached a rate limit. Try again later"),
            "quota" => Some(failure::no_quota(machine)),
            "context_limit" => Some(failure::too_long(machine)),
            _ => match self.agents.get_mut(key)?.requested_step() {
                None => self.model_list_failure.take(),
                Some(step) if step.has_answered && !step.has_text => {
                    Some(failure::empty_answer(machine))
                }
                Some(step) => step.unfinished.map(|unfinished| unfinished.error(machine)),
            },
        }
    }

    pub(crate) fn fail_step(&mut self, key: &str, error: Error) {
        let agent = self.agent(key);
        if agent.step.is_none() {
            return error.log();
        }
        agent.fail(error);
        self.abandon(key);
    }
}

impl Agent {
    fn send_text(&mut self, text: &str) {
        let Some(step) = self.requested_step().filter(|_| !text.is_empty()) else { return };
        // The main agent's step can span several messages.
        let gap = if step.has_text && !step.has_streamed { "\n\n" } else { "" };
        step.has_streamed = true;
        step.has_text = true;
        self.send(Response::Text(format!("{gap}{text}")));
    }

    fn record_usage(&mut self, data: &Value) {
        let has_cache = data["cacheDetailsReported"] != false;
        let count = |member: &str| data[member].as_i64().and_then(|count| count.try_into().ok());
        let usage = Usage {
            input_tokens: count("inputTokens"),
            output_tokens: count("outputTokens"),
            cache_read_tokens: count("cacheReadTokens").filter(|_| has_cache),
            cache_write_tokens: count("cacheWriteTokens").filter(|_| has_cache),
            reasoning_tokens: count("reasoningTokens"),
            ..Default::default()
        };
        match &mut self.step {
            Some(step) => {
                if data["interactionType"].as_str().is_none_or(is_conversation) {
                    let reason = data["finishReason"].as_str();
                    step.unfinished = reason.and_then(Unfinished::from_finish_reason);
                }
                self.send(Response::Usage(usage));
            }
            None => self.unreported_usage.get_or_insert_default().add(usage),
        }
    }
}
