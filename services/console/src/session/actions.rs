//! What the page asks for, and the command that each comes to.

use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{self, ContentPart, Immediacy, Snapshot, ToolOutcome};
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Asked {
    /// Comes back with the outcome. The page repeats it for a message that may not have arrived.
    pub(super) id: String,
    /// Of the queues as the page shows them.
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
    Send { text: String },
    Queue { text: String },
    Edit { item: String, text: String },
    Remove { item: String },
    Up { item: String },
    Down { item: String },
    Steer { item: String },
    Hold { queue: String },
    Release { queue: String },
    Interrupt,
    Stop,
    Background,
    Foreground,
    Approvals { mode: String },
    Enable { name: String },
    Disable { name: String },
    Choose { modal: String, option: String },
    Answer { modal: String, text: String },
    Decline { modal: String },
    ToolResult { call: String, text: String, failed: bool },
}

impl Action {
    /// `None` for one that is not a command, and for a move past the end of a queue.
    pub(super) fn command(self, state: &Snapshot, seat: &str) -> Option<Kind> {
        let parts = |text| vec![ContentPart::text(text)];
        let enqueue = |queue: &str, text| {
            Kind::EnqueueInput(v1::EnqueueInput { queue_id: queue.into(), parts: parts(text) })
        };
        let configure = |queue_id, immediacy: Immediacy| {
            Kind::ConfigureQueue(v1::ConfigureQueue {
                queue_id,
                immediacy: Some(immediacy.into()),
                ..Default::default()
            })
        };
        let keep = |enabled| Kind::SetContinueInBackground(v1::SetContinueInBackground { enabled });
        let switch = |name, enabled| Kind::SetToolEnabled(v1::SetToolEnabled { name, enabled });
        let answer = |modal_id, answer| {
            Kind::ModalResponse(v1::ModalResponse { modal_id, answer: Some(answer) })
        };
        Some(match self {
            Self::Start | Self::Detach | Self::Older => return None,
            Self::Send { text } => enqueue("default", text),
            Self::Queue { text } => enqueue("next", text),
            Self::Edit { item, text } => {
                Kind::EditQueueItem(v1::EditQueueItem { item_id: item, parts: parts(text) })
            }
            Self::Remove { item } => Kind::RemoveQueueItem(v1::RemoveQueueItem { item_id: item }),
            Self::Up { item } => shifted(state, item, -1)?,
            Self::Down { item } => shifted(state, item, 2)?,
            Self::Steer { item } => Kind::MoveQueueItem(v1::MoveQueueItem {
                item_id: item,
                queue_id: "immediate".into(),
                ..Default::default()
            }),
            Self::Hold { queue } => configure(queue, Immediacy::Held),
            Self::Release { queue } if queue == "default" => configure(queue, Immediacy::Immediate),
            Self::Release { queue } => configure(queue, Immediacy::Queue),
            Self::Interrupt => Kind::Interrupt(v1::Interrupt {}),
            Self::Stop => Kind::TerminateSession(v1::TerminateSession {}),
            Self::Background => keep(true),
            Self::Foreground => keep(false),
            Self::Approvals { mode } => Kind::SetApprovals(v1::SetApprovals {
                approvals: v1::Approvals::from_str_name(&mode)?.into(),
            }),
            Self::Enable { name } => switch(name, true),
            Self::Disable { name } => switch(name, false),
            Self::Choose { modal, option } => answer(modal, Answer::OptionId(option)),
            Self::Answer { modal, text } => answer(modal, Answer::Text(text)),
            Self::Decline { modal } => answer(modal, Answer::Declined(true)),
            Self::ToolResult { call, text, failed } => {
                let outcome = if failed { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
                let result =
                    v1::ToolCall { call_id: call, ..Default::default() }.result(outcome, text);
                Kind::ViewerToolResult(v1::ViewerToolResult {
                    attachment_token: seat.into(),
                    result: Some(result),
                })
            }
        })
    }
}

/// Moves an item to before the one that is `by` places from it in its queue, or to the end.
fn shifted(state: &Snapshot, item_id: String, by: isize) -> Option<Kind> {
    let queue_id = state.queue_items.iter().find(|it| it.id == item_id)?.queue_id.clone();
    let items: Vec<_> = state.queue_items.iter().filter(|it| it.queue_id == queue_id).collect();
    let before = items.iter().position(|it| it.id == item_id)?.checked_add_signed(by)?;
    let before_item_id = items.get(before).map(|it| it.id.clone()).unwrap_or_default();
    Some(Kind::MoveQueueItem(v1::MoveQueueItem { item_id, queue_id, before_item_id }))
}
