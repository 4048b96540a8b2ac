//! The events of the CLI's session, in the terms of a step.

use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::{ToolOutcome, Usage};
use outrigger_wire::{Code, Operation};
use serde_json::Value;

use super::agent::Agent;
use super::{MAIN, State};

impl State {
    pub(crate) fn take_event(&mut self, key: &str, kind: &str, data: &Value) {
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
            "user.message" if key != MAIN => self.instruct(key, text("content")),
            "assistant.message_delta" => agent.speak(text("deltaContent")),
            "assistant.reasoning_delta" if agent.asked_step().is_some() => {
                agent.say(Said::Reasoning(text("deltaContent").into()))
            }
            "assistant.usage" => agent.count(data),
            // The CLI also writes messages of its own, which name no model.
            "assistant.message" if data["model"].is_string() => self.take_message(key, data),
            "tool.execution_partial_result" => {
                agent.progress(text("toolCallId"), text("partialOutput"))
            }
            "tool.execution_complete" => {
                let (outcome, said) = match data["success"] == true {
                    true => (ToolOutcome::Succeeded, &data["result"]["content"]),
                    false => (ToolOutcome::Failed, &data["error"]["message"]),
                };
                agent.finish(text("toolCallId"), outcome, said.as_str().unwrap_or_default());
            }
            "permission.requested" => {
                drop(self.requesters.insert(text("requestId").into(), key.into()))
            }
            "assistant.idle" if key == MAIN => self.rest(false),
            "session.idle" if key == MAIN => self.rest(true),
            "subagent.completed" if key != MAIN => {
                agent.subagent.is_busy = false;
                agent.complete(false);
                self.main.has_news = true;
            }
            "session.error" => self.fail(key, text("errorType"), text("message")),
            "subagent.failed" if key != MAIN => {
                self.fail(key, "", text("error"));
                self.main.has_news = true;
            }
            "assistant.turn_start" if key == MAIN => self.main.has_news = false,
            _ => {}
        }
    }

    fn take_message(&mut self, key: &str, message: &Value) {
        let agent = self.agent(key);
        agent.is_running = true;
        let Some(step) = agent.asked_step() else { return };
        if !step.has_streamed {
            agent.speak(message["content"].as_str().unwrap_or_default());
        }
        let index = message["chunkIndex"].as_u64().unwrap_or(0);
        if index == 0 {
            agent.calls.clear();
        }
        for request in message["toolRequests"].as_array().into_iter().flatten() {
            self.announce(key, request);
        }
        if index + 1 < message["chunkCount"].as_u64().unwrap_or(1) {
            return;
        }
        let agent = self.agent(key);
        if key != MAIN || !agent.calls.is_empty() {
            agent.complete(!agent.calls.is_empty());
        } else if let Some(step) = agent.asked_step() {
            (step.has_answered, step.has_streamed) = (true, false);
        }
    }

    /// What the CLI said can name the endpoint or a path, so it goes only to the log.
    fn fail(&mut self, key: &str, kind: &str, said: &str) {
        let (code, advice) = match kind {
            "authentication" | "authorization" => {
                (Code::Unauthorized, "is not signed in, or may not use the model. Check its token")
            }
            "context_limit" => (Code::LimitExceeded, "cannot fit the request to the model"),
            "rate_limit" | "quota" => (Code::Unavailable, "has reached a limit. Try again later"),
            _ => (Code::Unavailable, "failed. The log there has the reason"),
        };
        let message = format!("Copilot on `{}` {advice}.", self.machine);
        let error = Operation::Model.error(code, message).noting(said);
        let agent = self.agent(key);
        agent.subagent.is_busy = false;
        if agent.step.is_none() {
            return error.log();
        }
        agent.fail(error);
        self.abandon(key);
    }
}

impl Agent {
    fn speak(&mut self, text: &str) {
        let Some(step) = self.asked_step().filter(|_| !text.is_empty()) else { return };
        // The main agent's step can span several messages.
        let gap = if step.has_text && !step.has_streamed { "\n\n" } else { "" };
        (step.has_streamed, step.has_text) = (true, true);
        self.say(Said::Text(format!("{gap}{text}")));
    }

    fn count(&mut self, data: &Value) {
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
                step.is_truncated = data["finishReason"] == "length";
                self.say(Said::Usage(usage));
            }
            None => self.unreported.get_or_insert_default().add(usage),
        }
    }
}
