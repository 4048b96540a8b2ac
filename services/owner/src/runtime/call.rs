//! One tool call, which is never retried.

use outrigger_chat::ToolReport;
use outrigger_wire::v1::{self, ToolCall, ToolOutcome, ToolResult};
use outrigger_wire::{Code, Operation, limits};
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam,
    ContentBlock, ResourceContents, ServerResult,
};
use rmcp::service::PeerRequestOptions;
use tokio_util::sync::CancellationToken;

use super::router::Route;

/// The result of a call that Outrigger itself could not carry out.
pub(super) fn failed(call: &ToolCall, error: v1::Error) -> ToolResult {
    let result = call.result(ToolOutcome::Failed, &error.message);
    ToolResult { error: Some(error), ..result }
}

/// `None` if it is cancelled first.
pub(super) async fn dispatch(
    route: Route,
    call: &ToolCall,
    cancel: &CancellationToken,
) -> Option<ToolReport> {
    let Route { connection, function, arguments, component, machine_id } = route;
    let request =
        CallToolRequest::new(CallToolRequestParams::new(function).with_arguments(arguments));
    let sent =
        connection.peer.send_cancellable_request(request.into(), PeerRequestOptions::no_options());
    let answer = match cancel.run_until_cancelled(sent).await? {
        Err(error) => Err(error),
        Ok(handle) => {
            let id = handle.id.clone();
            let Some(answer) = cancel.run_until_cancelled(handle.await_response()).await else {
                let notice = CancelledNotificationParam::new(Some(id), None);
                if let Err(error) = connection.peer.notify_cancelled(notice).await {
                    tracing::info!(%error, "`{component}` could not be told of a cancelled call");
                }
                return None;
            };
            answer
        }
    };
    let result = match answer {
        Ok(ServerResult::CallToolResult(result)) => answered(call, result),
        Err(ServiceError::McpError(error)) => said(call, ToolOutcome::Failed, error.message.into()),
        Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
            failed(call, cancel.run_until_cancelled(connection.ending()).await??)
        }
        other => {
            let message =
                format!("`{component}` answered with something that is not a tool result.");
            let cause = other.err().map(|error| error.to_string()).unwrap_or_default();
            failed(call, Operation::Tool.error(Code::Unsupported, message).noting(cause).publish())
        }
    };
    Some(ToolReport { result, component, machine_id })
}

fn answered(call: &ToolCall, result: CallToolResult) -> ToolResult {
    let outcome =
        if result.is_error == Some(true) { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
    let mut texts: Vec<_> = result.content.into_iter().map(text).collect();
    if texts.is_empty() {
        texts.extend(result.structured_content.map(|value| value.to_string()));
    }
    said(call, outcome, texts.join("\n"))
}

fn said(call: &ToolCall, outcome: ToolOutcome, text: String) -> ToolResult {
    if text.len() <= limits::ITEM_BYTES {
        return call.result(outcome, text);
    }
    let message = "The tool ran, but its result is over the limit of 1 MiB. Ask for less at once.";
    failed(call, Operation::Tool.error(Code::LimitExceeded, message).publish())
}

fn text(block: ContentBlock) -> String {
    const LEFT_OUT: &str = "[The tool also gave content that is not text. It is left out.]";
    match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => LEFT_OUT.into(),
        },
        _ => LEFT_OUT.into(),
    }
}
