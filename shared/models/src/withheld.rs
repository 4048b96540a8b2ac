//! Leaving out what a provider has refused. Sent again, it would be refused in every later turn.

use std::borrow::Cow;

use outrigger_wire::v1::content_part::Kind;
use outrigger_wire::v1::{ContentPart, HistoryItem, Role};
use outrigger_wire::{Code, Operation};

pub(crate) const WITHHELD: &str = "[This is left out, since the provider refused it.]";

/// Whether the item records that the model's step failed with this code.
pub(crate) fn records_failure(item: &HistoryItem, code: Code) -> bool {
    item.parts.iter().any(|part| {
        matches!(&part.kind, Some(Kind::Error(error)) if error.code == code.as_str() && error.operation == Operation::Model.as_str())
    })
}

/// Whether the item is a step that the model finished.
pub(crate) fn is_complete_step(item: &HistoryItem) -> bool {
    item.role() == Role::Assistant && !item.incomplete
}

/// Replaces with a note all that came between a finished step and a failure with one of these
/// codes. Each item keeps its index.
pub fn withhold<'a>(history: &'a [HistoryItem], codes: &[Code]) -> Cow<'a, [HistoryItem]> {
    let mut sent = Cow::Borrowed(history);
    let mut is_before_failure = false;
    for (index, item) in history.iter().enumerate().rev() {
        is_before_failure |= codes.iter().any(|code| records_failure(item, *code));
        is_before_failure &= !is_complete_step(item);
        if !is_before_failure {
            continue;
        }
        let parts = &mut sent.to_mut()[index].parts;
        match item.role() {
            Role::User => *parts = vec![ContentPart::text(WITHHELD)],
            Role::Assistant => parts.clear(),
            _ => {}
        }
        for part in parts {
            if let Some(Kind::ToolResult(result)) = &mut part.kind {
                result.content = vec![ContentPart::text(WITHHELD)];
            }
        }
    }
    sent
}
