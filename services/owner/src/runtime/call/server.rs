//! A call of an MCP server's tool: its progress, the input that it asks for, and its result.

use std::time::Duration;

use outrigger_telemetry::trace::Context;
use outrigger_wire::sandbox::{
    APPROVED, DELETES_FOLDER, LAST_ACTIVE, NEEDS_APPROVAL, OUTPUT, READS_SECRETS,
};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{
    ContentPart, ToolCall, ToolOutcome, ToolProgress, ToolResult, Wait, WaitKind,
};
use outrigger_wire::{Code, Operation, limits};
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam,
    InputRequest, InputRequiredResult, InputResponses, ProgressNotificationParam, ProgressToken,
    ServerResult,
};
use rmcp::service::PeerRequestOptions;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::Instant;

use super::{Call, failed, unanswered};
use crate::runtime::Report;
use crate::runtime::mcp::{self, Client};
use crate::runtime::router::RoutedCall;

/// How often a server may ask for more before it answers.
const MAX_ROUNDS: usize = 16;
const MAX_MEDIA: usize = 16;
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);
/// Many commands take this long, so viewers hear only of a longer wait.
const NOTABLE_WAIT: Duration = Duration::from_secs(30);
/// How often a silent call's time is counted.
const TICK: Duration = Duration::from_secs(1);

impl Call {
    /// Returns `None` if it is cancelled first.
    pub(super) async fn call_server(
        &self,
        client: &Client,
        route: &RoutedCall,
    ) -> Option<ToolResult> {
        let (Self { call, cancel, .. }, component) = (self, &route.component);
        let mut parameters = CallToolRequestParams::new(route.function.clone())
            .with_arguments(route.arguments.clone());
        let sandbox = &client.notifications.sandbox;
        if route.is_file_tool && !route.connection.read_only.contains(&route.function) {
            *sandbox.changing.lock() = Some(call.clone());
        }
        let is_approved = route.is_file_tool && (route.needs_approval || route.waives_approval);
        let mut answer = self.round(client, route, parameters.clone(), is_approved).await?;
        if let Some(concern) = answer.as_ref().ok().and_then(concern).filter(|_| route.is_file_tool)
        {
            if let Some(refusal) =
                cancel.run_until_cancelled(self.refusal(route, Some(concern))).await?
            {
                return Some(refusal);
            }
            answer = self.round(client, route, parameters.clone(), true).await?;
        }
        for _ in 0..MAX_ROUNDS {
            let Ok(ServerResult::InputRequiredResult(asked)) = &answer else { break };
            let Some(given) = cancel.run_until_cancelled(provide(client, asked)).await? else {
                break;
            };
            parameters.input_responses = Some(given).filter(|given| !given.is_empty());
            parameters.request_state.clone_from(&asked.request_state);
            answer = self.round(client, route, parameters.clone(), false).await?;
        }
        cancel.run_until_cancelled(client.until_listed()).await?;
        Some(match answer {
            Ok(ServerResult::CallToolResult(result)) => {
                answered(call, result, &sandbox.take_notices())
            }
            Err(ServiceError::McpError(error)) => call.result(ToolOutcome::Failed, error.message),
            Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
                unanswered(call, cancel.run_until_cancelled(route.connection.ending()).await??)
            }
            Err(ServiceError::Timeout { timeout }) => {
                let message = format!(
                    "`{component}` gave neither a result nor progress for {} s, so the call was \
                     cancelled. The tool's `timeoutSeconds` sets that limit.",
                    timeout.as_secs()
                );
                unanswered(call, Operation::Tool.error(Code::Unavailable, message).publish())
            }
            other => {
                let message =
                    format!("`{component}` answered with something that is not a tool result.");
                let cause = other.err().map(|error| error.to_string()).unwrap_or_default();
                failed(
                    call,
                    Operation::Tool.error(Code::Unsupported, message).noting(cause).publish(),
                )
            }
        })
    }

    async fn round(
        &self,
        client: &Client,
        route: &RoutedCall,
        parameters: CallToolRequestParams,
        is_approved: bool,
    ) -> Option<Result<ServerResult, ServiceError>> {
        let mut progress = client.notifications.progress.subscribe();
        let request = CallToolRequest::new(parameters).into();
        let mut options = PeerRequestOptions::no_options();
        for (name, value) in Context::current().fields() {
            options.meta.get_or_insert_default().insert(name, value.into());
        }
        if is_approved {
            options.meta.get_or_insert_default().insert(APPROVED.into(), true.into());
        }
        if let Some(time) = self.last_active.filter(|_| route.is_file_tool) {
            let milliseconds = time.seconds * 1000 + i64::from(time.nanos) / 1_000_000;
            options.meta.get_or_insert_default().insert(LAST_ACTIVE.into(), milliseconds.into());
        }
        let sent = client.peer.send_cancellable_request(request, options);
        let timeout = route.timeout;
        let handle =
            match self.cancel.run_until_cancelled(tokio::time::timeout(timeout, sent)).await? {
                Ok(Ok(handle)) => handle,
                Ok(Err(error)) => return Some(Err(error)),
                Err(_) => return Some(Err(ServiceError::Timeout { timeout })),
            };
        let id = handle.id.clone();
        let token = handle.progress_token.clone();
        let outcome = tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            () = self.until_silent(client, (&mut progress, &token), timeout) => {
                Some(Err(ServiceError::Timeout { timeout }))
            }
            answer = handle.await_response() => return self.finish_output(progress, &token).await.map(|()| answer),
        };
        let notice = client.peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None));
        // A server that no longer reads its input must not hold the result up.
        if !matches!(tokio::time::timeout(TICK, notice).await, Ok(Ok(()))) {
            tracing::info!("a server could not be told of a cancelled call");
        }
        outcome
    }

    /// Passes the call's progress on, and returns once there has been none for `timeout`. Time in
    /// which the server waits for a person does not count.
    async fn until_silent(
        &self,
        client: &Client,
        (updates, token): (&mut broadcast::Receiver<ProgressNotificationParam>, &ProgressToken),
        timeout: Duration,
    ) {
        let mut since = Instant::now();
        let mut next_notice = NOTABLE_WAIT;
        while since.elapsed() < timeout {
            let is_alive = match tokio::time::timeout(TICK, updates.recv()).await {
                Ok(Ok(progress)) if progress.progress_token == *token => {
                    self.pass_progress(progress).await;
                    tokio::time::sleep(PROGRESS_PAUSE).await;
                    true
                }
                // What was skipped may have been this call's.
                Ok(Err(RecvError::Lagged(_))) => true,
                Ok(Err(RecvError::Closed)) => return,
                Ok(Ok(_)) | Err(_) => {
                    client.elicitor.is_asking() || client.notifications.sandbox.is_asking()
                }
            };
            if is_alive {
                since = Instant::now();
                next_notice = NOTABLE_WAIT;
            } else if since.elapsed() >= next_notice {
                let seconds = next_notice.as_secs().try_into().unwrap_or(u32::MAX);
                let kind = WaitKind::Tool.into();
                let tool_name = self.call.name.clone();
                let wait = Wait { kind, seconds, tool_name, ..Default::default() };
                self.events.report(Report::Wait(self.attempt, wait)).await;
                next_notice += limits::WAIT_INTERVAL;
            }
        }
    }

    /// Passes on a command's last output, which its result may have overtaken.
    async fn finish_output(
        &self,
        mut updates: broadcast::Receiver<ProgressNotificationParam>,
        token: &ProgressToken,
    ) -> Option<()> {
        while let Ok(progress) = updates.try_recv() {
            if progress.progress_token == *token && !output(&progress).is_empty() {
                self.cancel.run_until_cancelled(self.pass_progress(progress)).await?;
            }
        }
        Some(())
    }

    async fn pass_progress(&self, reported: ProgressNotificationParam) {
        let output = limits::clipped(output(&reported), limits::OUTPUT_BYTES).into();
        let ProgressNotificationParam { progress, total, message, .. } = reported;
        let message = limits::clipped(&message.unwrap_or_default(), limits::PROGRESS_BYTES).into();
        let call_id = self.call.call_id.clone();
        let progress = ToolProgress { call_id, progress, total, message, output };
        self.events.report(Report::Progress(self.attempt, progress)).await;
    }
}

fn output(progress: &ProgressNotificationParam) -> &str {
    progress.meta.as_ref().and_then(|meta| meta.get(OUTPUT)?.as_str()).unwrap_or_default()
}

/// Returns `None` if the server asks for what we never offered.
async fn provide(client: &Client, asked: &InputRequiredResult) -> Option<InputResponses> {
    let mut given = InputResponses::new();
    for (key, request) in asked.input_requests.iter().flatten() {
        let InputRequest::Elicitation(request) = request else { return None };
        let filled = client.elicitor.elicit(request.params.clone()).await;
        given.insert(key.clone(), serde_json::to_value(filled).ok()?);
    }
    Some(given)
}

/// Returns the reason, if a file tool has declined to act without an approval.
fn concern(answer: &ServerResult) -> Option<&'static str> {
    let ServerResult::CallToolResult(result) = answer else { return None };
    match result.meta.as_ref()?.get(NEEDS_APPROVAL)?.as_str()? {
        READS_SECRETS => Some("The file may hold secrets, which the model could then read."),
        DELETES_FOLDER => Some("It deletes a folder and all that is in it."),
        _ => None,
    }
}

/// Converts a result. Its text becomes one part that ends with the sandbox's notices, and media
/// follow.
fn answered(call: &ToolCall, result: CallToolResult, notices: &str) -> ToolResult {
    let outcome =
        if result.is_error == Some(true) { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
    let mut texts = Vec::new();
    let mut media = Vec::new();
    for block in result.content {
        match mcp::part(block) {
            Some(Part::Text(text)) => texts.push(text),
            Some(other) if media.len() < MAX_MEDIA => media.push(ContentPart::from(other)),
            _ => texts
                .push("[The tool also gave content that cannot be kept. It is left out.]".into()),
        }
    }
    if texts.is_empty() {
        texts.extend(result.structured_content.map(|value| value.to_string()));
    }
    let text = texts.join("\n") + notices;
    let has_text = !text.is_empty() || media.is_empty();
    let mut result = call.result(outcome, text);
    result.content.retain(|_| has_text);
    result.content.extend(media);
    result
}
