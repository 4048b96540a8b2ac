//! What a session's tab sends to the console.

use outrigger_viewer::intent::Intent;
use outrigger_viewer::queue::QueueEdit;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{Snapshot, ToolCall, ToolOutcome, ViewerToolResult};
use serde::Deserialize;

/// The query of the tab's WebSocket.
#[derive(Deserialize)]
pub(crate) struct TabParams {
    pub(super) id: String,
    /// The id of the machine that the page last knew as the session's owner. Empty: this one.
    pub(super) owner: String,
    /// The attachment token, which a reload keeps.
    pub(super) seat: String,
    /// Whether to start the session if it is stopped.
    pub(super) start: bool,
}

#[derive(Deserialize)]
pub(super) struct Request {
    /// The response repeats it. So does the page, when it resends a request that may have been lost.
    pub(super) id: String,
    /// The revision of the queues that the page shows.
    pub(super) revision: u64,
    #[serde(flatten)]
    pub(super) action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub(super) enum Action {
    Start,
    Detach,
    Older,
    Changes,
    CloseChanges,
    ToolResult {
        call: String,
        text: String,
        failed: bool,
    },
    #[serde(untagged)]
    Intent(Intent),
    #[serde(untagged)]
    QueueEdit(QueueEdit),
}

impl Action {
    /// The command for the session's owner, if the action needs one.
    pub(super) fn command(self, state: &Snapshot, seat: &str) -> Option<Command> {
        match self {
            Self::Start | Self::Detach | Self::Older | Self::Changes | Self::CloseChanges => None,
            Self::Intent(intent) => Some(intent.into()),
            Self::QueueEdit(edit) => edit.command(state),
            Self::ToolResult { call, text, failed } => {
                let outcome = if failed { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
                let result = ToolCall { call_id: call, ..Default::default() }.result(outcome, text);
                Some(Command::ViewerToolResult(ViewerToolResult {
                    attachment_token: seat.into(),
                    result: Some(result),
                }))
            }
        }
    }
}
