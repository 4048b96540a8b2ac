//! Modals as lines: one is shown at a time, and the next line of input answers it.

use outrigger_viewer::format::{self, revealed};
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Modal, ModalKind};

use crate::output::{brief, short};

const DECLINE: &str = "/decline";

/// A call's arguments are shown whole, since that is what is being approved.
pub(super) fn describe(modal: &Modal, session_id: &str) -> String {
    let mut lines = vec![format!("? {}", format::prompt(modal).replace('\n', "\n  "))];
    if modal.session_id != session_id {
        lines.push(format!("  (from the subagent {})", short(&modal.session_id)));
    }
    let arguments = |json: &str| {
        serde_json::from_str::<serde_json::Value>(json)
            .map_or_else(|_| brief(json, usize::MAX), |read| read.to_string())
    };
    lines.extend(
        modal
            .tool_call
            .iter()
            .map(|call| format!("  {}", revealed(&arguments(&call.arguments_json)))),
    );
    for (number, option) in (1..).zip(&modal.options) {
        lines.push(match modal.kind() {
            ModalKind::Freeform => format!("  /{number}  {}", option.label),
            _ => format!("  {number}  {}", option.label),
        });
    }
    lines.join("\n")
}

/// The error says how to answer.
pub(super) fn answer(modal: &Modal, line: &str) -> Result<Answer, String> {
    let is_freeform = modal.kind() == ModalKind::Freeform;
    let number = if is_freeform { line.strip_prefix('/') } else { Some(line) };
    let index = number.and_then(|number| number.trim().parse::<usize>().ok()?.checked_sub(1));
    match index.and_then(|index| modal.options.get(index)) {
        Some(option) => Ok(Answer::OptionId(option.id.clone())),
        None if line.trim() == DECLINE => Ok(Answer::Declined(true)),
        None if is_freeform => Ok(Answer::Text(line.into())),
        None => Err(format!("Type a number from 1 to {}, or {DECLINE}.", modal.options.len())),
    }
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::ToolCall;

    use super::*;

    #[test]
    fn an_approval_reveals_what_has_no_shape() {
        let arguments_json = "{\"command\": \"ls\u{200b}\u{e0041}\u{200f}\"}".into();
        let tool_call = Some(ToolCall { arguments_json, ..Default::default() });
        let (kind, prompt) = (ModalKind::Approval.into(), "Allow `re\u{200d}ad`?".into());
        let shown = describe(&Modal { kind, prompt, tool_call, ..Default::default() }, "");
        assert!(shown.starts_with(r"? Allow `re\u{200d}ad`?"), "{shown}");
        assert!(shown.contains(r"ls\u{200b}\u{e0041}\u200f"), "{shown}");
    }
}
