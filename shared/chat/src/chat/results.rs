//! What tools report: progress and results.

use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{
    ContentReference, HistoryItem, Immediacy, Media, Role, ToolProgress, ToolResult, Wait, frame,
};
use outrigger_wire::{MachineId, limits};
use prost::bytes::Bytes;

use super::{Chat, Now};
use crate::{Attempt, Change};

/// How much of a text that is stored apart stays in its item.
const PREVIEW_BYTES: usize = 64 << 10;

/// The result of a call, and who gave it.
#[derive(Clone, Debug)]
pub struct ToolReport {
    pub result: ToolResult,
    pub component: String,
    pub machine_id: MachineId,
}

/// What a sandbox has said, and whose it is.
#[derive(Clone, Debug)]
pub struct SandboxReport {
    pub text: String,
    pub component: String,
    pub machine_id: MachineId,
}

impl Chat {
    pub fn tool_progress(&mut self, attempt: Attempt, progress: ToolProgress) {
        if self.is_current(attempt) {
            self.show_wait(Wait::default());
            self.emit(frame::Kind::ToolProgress(progress));
        }
    }

    /// Records what a component's sandbox has done, for the user.
    pub fn sandbox_notice(&mut self, notice: SandboxReport, now: Now) {
        self.now = now;
        let item = HistoryItem {
            id: self.next_id("notice"),
            role: Role::Notice.into(),
            author: notice.component,
            parts: vec![Part::Text(notice.text).into()],
            machine_id: notice.machine_id.0,
            ..Default::default()
        };
        self.append(item);
    }

    /// Tells the model something at its next step, and starts no turn. None may be running.
    pub fn inform(&mut self, text: String, now: Now) {
        self.now = now;
        let item = HistoryItem {
            id: self.next_id("note"),
            role: Role::User.into(),
            author: "outrigger".into(),
            parts: vec![Part::Text(text).into()],
            machine_id: self.head.owner_machine_id.clone(),
            ..Default::default()
        };
        self.append(item);
    }

    pub fn tool_result(&mut self, attempt: Attempt, report: ToolReport, now: Now) {
        self.now = now;
        let step = self.step.as_mut().filter(|step| step.attempt == attempt);
        let Some((step, turn)) = step.zip(self.head.turn.as_mut()) else { return };
        if !step.calls.finish(&report.result) {
            return;
        }
        turn.pending.retain(|call| call.call_id != report.result.call_id);
        let is_last = turn.pending.is_empty();
        if is_last {
            self.progress.count(&step.calls);
        }
        self.set_held(&report.result.call_id, false);
        self.show_wait(Wait::default());
        self.append_result(report);
        if is_last {
            self.consume(&[Immediacy::Immediate]);
            self.begin_step();
        } else {
            self.start_calls();
        }
    }

    /// Stores content that is too large for an item, and returns what stands in for it.
    fn store_apart(&mut self, media: Media, preview: String) -> Part {
        let Media { media_type, data: whole, .. } = media;
        let content_id = self.next_id("content");
        let size_bytes = whole.len() as u64;
        let serial = self.head.serial;
        for (page, data) in (0..=u8::MAX).zip(whole.chunks(limits::PAGE_BYTES)) {
            self.output.changes.push(Change::Content { serial, page, data: whole.slice_ref(data) });
        }
        Part::Reference(ContentReference { content_id, media_type, size_bytes, preview })
    }

    pub(super) fn append_result(&mut self, mut report: ToolReport) {
        let mut room = limits::ITEM_BYTES;
        for part in &mut report.result.content {
            part.kind = part.kind.take().map(|kind| match kind {
                Part::Text(text) if text.len() > room => {
                    let preview = limits::clipped(&text, PREVIEW_BYTES).to_owned();
                    let media_type = "text/plain; charset=utf-8".into();
                    room = room.saturating_sub(preview.len());
                    let data = Bytes::from(text);
                    self.store_apart(Media { media_type, data, ..Default::default() }, preview)
                }
                Part::Media(media) if media.data.len() > room => {
                    self.store_apart(media, String::new())
                }
                kept => {
                    room -= match &kept {
                        Part::Text(text) => text.len(),
                        Part::Media(media) => media.data.len(),
                        _ => 0,
                    };
                    kept
                }
            });
        }
        let item = HistoryItem {
            id: self.next_id("result"),
            role: Role::Tool.into(),
            author: report.component,
            parts: vec![Part::ToolResult(report.result).into()],
            machine_id: report.machine_id.0,
            ..Default::default()
        };
        self.append(item);
    }
}
