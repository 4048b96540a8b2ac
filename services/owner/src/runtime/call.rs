//! One tool call, which is never retried.

mod agent;
mod server;

use std::time::Duration;

use outrigger_chat::{APPROVE_ONCE, Attempt, Purpose, ToolReport, approval};
use outrigger_telemetry::trace::Context;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{self, ToolCall, ToolOutcome, ToolResult};
use outrigger_wire::{Code, MachineId};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::handle::ConversationHandle;
use super::router::{RoutedCall, unsent};
use super::server::Callee;
use super::{Events, Report, SubagentCall};

pub(super) struct Call {
    pub(super) attempt: Attempt,
    pub(super) call: ToolCall,
    pub(super) events: Events,
    pub(super) cancel: CancellationToken,
    /// This is set once the conversation with the provider has been opened.
    pub(super) handle: Option<ConversationHandle>,
    /// When the session was last active in an earlier epoch.
    pub(super) last_active: Option<prost_types::Timestamp>,
}

/// Makes the result of a call that Outrigger itself could not carry out.
fn failed(call: &ToolCall, error: v1::Error) -> ToolResult {
    let result = call.result(ToolOutcome::Failed, &error.message);
    ToolResult { error: Some(error), ..result }
}

/// Makes the result of a call that was sent and never answered.
fn unanswered(call: &ToolCall, error: v1::Error) -> ToolResult {
    let text = format!("{} The call had been sent, so it may have acted.", error.message);
    ToolResult { error: Some(error), ..call.result(ToolOutcome::Failed, text) }
}

impl Call {
    /// Runs the call and reports its result. A refusal is attributed to the machine `owner`.
    pub(super) async fn run(self, route: Result<RoutedCall, Box<ToolResult>>, owner: MachineId) {
        let report = match route {
            Ok(route) => {
                let Some(result) = self.dispatch(&route).await else { return };
                ToolReport { result, component: route.component, machine_id: route.machine_id }
            }
            Err(result) => {
                ToolReport { result: *result, component: self.call.name, machine_id: owner }
            }
        };
        self.events.report(Report::Result(self.attempt, report)).await;
    }

    /// Returns `None` if it is cancelled first, or if a viewer will give the result.
    async fn dispatch(&self, route: &RoutedCall) -> Option<ToolResult> {
        let RoutedCall { component, function, .. } = route;
        if route.needs_approval
            && let Some(refusal) =
                self.cancel.run_until_cancelled(self.refusal(route, None)).await?
        {
            return Some(refusal);
        }
        // An approval can take long, and the server may have ended meanwhile.
        if let Some(error) = route.connection.ended() {
            return Some(unsent(&self.call, error));
        }
        match &route.connection.callee {
            Callee::Server(client) => self.call_server(client, route).await,
            Callee::Agent => self.cancel.run_until_cancelled(self.call_agent(route)).await?,
            Callee::Driver => self.cancel.run_until_cancelled(self.call_driver(route)).await?,
            Callee::Fixed(text) => Some(self.call.result(ToolOutcome::Succeeded, text)),
            Callee::Entities(entities) => {
                let answer = self
                    .cancel
                    .run_until_cancelled(
                        entities.call(function, json!(route.arguments).to_string()),
                    )
                    .await?;
                Some(answer.map_or_else(
                    |error| match error.code() {
                        Code::Unavailable => unanswered(&self.call, error.publish()),
                        _ => failed(&self.call, error.publish()),
                    },
                    |text| self.call.result(ToolOutcome::Succeeded, text),
                ))
            }
            Callee::Viewer => {
                let call = ToolCall { name: function.clone(), ..self.call.clone() };
                let attempt = self.attempt;
                let component = component.clone();
                self.cancel
                    .run_until_cancelled(self.events.report(Report::ForViewer {
                        attempt,
                        component,
                        call,
                    }))
                    .await;
                None
            }
        }
    }

    /// Asks for an approval, and returns the call's result unless that is given. `concern` is the
    /// tool's own warning about what the call would do.
    async fn refusal(&self, route: &RoutedCall, concern: Option<&str>) -> Option<ToolResult> {
        let RoutedCall { component, function, .. } = route;
        let whose =
            if function == component { String::new() } else { format!(" of `{component}`") };
        let prompt = format!("Allow `{function}`{whose}? {}", concern.unwrap_or_default());
        let modal = approval(prompt.trim_end().into(), Some(self.call.clone()));
        let subject =
            Value::from_iter([component, function].map(String::as_str).into_iter().chain(concern))
                .to_string();
        let purpose = if route.is_command {
            Purpose::CommandApproval { subject, prefixes: Vec::new() }
        } else {
            Purpose::Approval { subject }
        };
        let text = match self.events.ask(modal, purpose).await {
            Answer::OptionId(id) if id == APPROVE_ONCE => return None,
            Answer::Text(reason) if !reason.trim().is_empty() => {
                format!("The user refused the call, so it did not run. They say: {reason}")
            }
            _ => "The call needs an approval, and did not get it. It did not run.".into(),
        };
        Some(self.call.result(ToolOutcome::NotApproved, text))
    }

    async fn call_driver(&self, route: &RoutedCall) -> Option<ToolResult> {
        let send = async |call| {
            let (reply, answer) = oneshot::channel();
            let attempt = self.attempt;
            let trace = Context::current();
            self.events.report(Report::SubagentCall { attempt, call, trace, reply }).await;
            answer.await.ok()
        };
        let answer = match SubagentCall::read(&route.function, route.arguments.clone()) {
            Ok(SubagentCall::Wait { session_id, timeout_seconds: Some(seconds) }) => {
                let wait = send(SubagentCall::Wait {
                    session_id: session_id.clone(),
                    timeout_seconds: None,
                });
                match tokio::time::timeout(Duration::from_secs(seconds.into()), wait).await {
                    Ok(answer) => answer?,
                    Err(_) => send(SubagentCall::Get { session_id }).await?,
                }
            }
            Ok(call) => send(call).await?,
            Err(error) => {
                return Some(
                    self.call
                        .result(ToolOutcome::Failed, format!("The arguments are wrong: {error}.")),
                );
            }
        };
        Some(match answer {
            Ok(value) => self.call.result(ToolOutcome::Succeeded, value.to_string()),
            Err(error) => failed(&self.call, error.publish()),
        })
    }
}
