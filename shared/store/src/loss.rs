//! What stands in a history for something that a store has lost.

use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{HistoryItem, Role};
use outrigger_wire::{Code, Operation};

/// Makes a notice, which has no id or index yet.
pub(crate) fn notice(part: Part) -> HistoryItem {
    let parts = vec![part.into()];
    HistoryItem { role: Role::Notice.into(), author: "store".into(), parts, ..Default::default() }
}

/// Makes a notice of data loss, and logs it.
pub(crate) fn report(message: String) -> HistoryItem {
    notice(Part::Error(Operation::Attach.error(Code::DataLoss, message).publish()))
}

pub(crate) fn lost_item(index: u64) -> HistoryItem {
    let text = format!("History item {index} was here, and is lost to damage in the store.");
    HistoryItem { id: format!("{}{index}", HistoryItem::LOST), index, ..notice(Part::Text(text)) }
}
