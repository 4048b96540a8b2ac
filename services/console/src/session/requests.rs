//! What a session's tab sends to the console.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outrigger_viewer::intent::Intent;
use outrigger_viewer::queue::QueueEdit;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{Media, Snapshot, ToolCall, ToolOutcome, ViewerToolResult};
use outrigger_wire::{Code, Error, Operation};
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
    /// The indexes of the history that the page has from an earlier socket.
    #[serde(default)]
    pub(super) shown_start: u64,
    #[serde(default)]
    pub(super) shown_end: u64,
}

#[derive(Deserialize)]
pub(super) struct Request {
    /// The response repeats it. So does the page, when it resends a request that may have been lost.
    pub(super) id: String,
    /// The revision of the queues that the page shows.
    pub(super) revision: u64,
    /// It was sent on an earlier socket too, and may have arrived there.
    #[serde(default)]
    pub(super) is_resent: bool,
    /// These go with a message.
    #[serde(default)]
    pub(super) files: Vec<Upload>,
    #[serde(flatten)]
    pub(super) action: Action,
}

#[derive(Deserialize)]
pub(super) struct Upload {
    name: String,
    base64: String,
}

impl Upload {
    /// The owner refuses a file that is no picture and no text.
    pub(super) fn into_media(self) -> Result<Media, Error> {
        let data = STANDARD.decode(self.base64).map_err(|error| {
            Operation::Mutate
                .error(Code::InvalidRequest, "An attached file is damaged. Attach it again.")
                .because(&error)
        })?;
        let media_type = Media::picture_type(&data).unwrap_or(Media::TEXT).into();
        Ok(Media { name: self.name, media_type, data: data.into() })
    }
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub(super) enum Action {
    Start,
    Detach,
    Older,
    Changes,
    CloseChanges,
    /// Asks for the completions of a text that is being typed.
    Complete {
        text: String,
    },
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
            Self::Start
            | Self::Detach
            | Self::Older
            | Self::Changes
            | Self::CloseChanges
            | Self::Complete { .. } => None,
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
