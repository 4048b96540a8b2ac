//! What a person asks of a session, and the command that does it.

use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{self, Approvals, ContentPart};
use serde::{Deserialize, Deserializer, de};

use crate::queue::{DEFAULT_QUEUE, NEXT_QUEUE};

/// Its serialized form is what the console's page sends. Changes to queued input depend on the
/// state of the queues, and are a [`QueueEdit`](crate::queue::QueueEdit) instead.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Intent {
    /// Starts a turn, or steers the one that is running.
    Send {
        text: String,
    },
    /// Waits for the next turn.
    Queue {
        text: String,
    },
    #[serde(skip)]
    SendTo {
        queue: String,
        text: String,
    },
    Interrupt,
    Stop,
    Rename {
        title: String,
    },
    Compact,
    /// Keeps the session running when nobody is attached.
    Background,
    /// Lets the session stop when its last viewer leaves.
    Foreground,
    #[serde(rename = "approvals")]
    SetApprovals {
        #[serde(deserialize_with = "approvals_by_name")]
        mode: Approvals,
    },
    #[serde(rename = "enable")]
    EnableTool {
        name: String,
    },
    #[serde(rename = "disable")]
    DisableTool {
        name: String,
    },
    Choose {
        modal: String,
        option: String,
    },
    /// To an approval, the text is the reason for refusing it.
    Answer {
        modal: String,
        text: String,
    },
    Decline {
        modal: String,
    },
    #[serde(skip)]
    OpenSubagent {
        session_id: String,
    },
}

fn approvals_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Approvals, D::Error> {
    let name = String::deserialize(deserializer)?;
    Approvals::from_str_name(&name).ok_or_else(|| de::Error::custom("unknown approval mode"))
}

impl From<Intent> for Command {
    fn from(intent: Intent) -> Self {
        let enqueue = |queue_id, text| {
            Self::EnqueueInput(v1::EnqueueInput { queue_id, parts: vec![ContentPart::text(text)] })
        };
        let background =
            |enabled| Self::SetContinueInBackground(v1::SetContinueInBackground { enabled });
        let set_tool = |name, enabled| Self::SetToolEnabled(v1::SetToolEnabled { name, enabled });
        let respond = |modal_id, answer| {
            Self::ModalResponse(v1::ModalResponse { modal_id, answer: Some(answer) })
        };
        match intent {
            Intent::Send { text } => enqueue(DEFAULT_QUEUE.into(), text),
            Intent::Queue { text } => enqueue(NEXT_QUEUE.into(), text),
            Intent::SendTo { queue, text } => enqueue(queue, text),
            Intent::Interrupt => Self::Interrupt(v1::Interrupt {}),
            Intent::Stop => Self::TerminateSession(v1::TerminateSession {}),
            Intent::Rename { title } => Self::Rename(v1::Rename { title }),
            Intent::Compact => Self::Compact(v1::Compact {}),
            Intent::Background => background(true),
            Intent::Foreground => background(false),
            Intent::SetApprovals { mode } => {
                Self::SetApprovals(v1::SetApprovals { approvals: mode.into() })
            }
            Intent::EnableTool { name } => set_tool(name, true),
            Intent::DisableTool { name } => set_tool(name, false),
            Intent::Choose { modal, option } => respond(modal, Answer::OptionId(option)),
            Intent::Answer { modal, text } => respond(modal, Answer::Text(text)),
            Intent::Decline { modal } => respond(modal, Answer::Declined(true)),
            Intent::OpenSubagent { session_id } => {
                Self::OpenSubagent(v1::OpenSubagent { session_id })
            }
        }
    }
}
