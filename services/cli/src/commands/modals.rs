//! Questions as lines: one is printed at a time, and the next line of input answers it.

use outrigger_viewer::call;
use outrigger_viewer::format::short_id;
use outrigger_viewer::intent::Intent;
use outrigger_viewer::question::Question;

const DECLINE: &str = "/decline";
const REFUSE: &str = "/refuse ";

/// A call's arguments are shown in full, since they are what is being approved.
pub(super) fn describe(question: &Question, session_id: &str) -> String {
    let mut lines = vec![format!("? {}", question.prompt.replace('\n', "\n  "))];
    if question.session_id != session_id {
        lines.push(format!("  (from the subagent {})", short_id(&question.session_id)));
    }
    if let Some(call) = &question.call {
        lines.push(format!("  {}", call::arguments_line(&call.arguments_json)));
    }
    for (number, option) in (1..).zip(&question.options) {
        lines.push(format!("  {}{number}  {}", option_prefix(question), option.label));
    }
    if question.is_approval {
        lines.push(format!("  {REFUSE}WHY  Refuse, and tell the model why"));
    }
    lines.join("\n")
}

/// A bare number could be a freeform answer, so there an option is chosen with `/1`.
fn option_prefix(question: &Question) -> &'static str {
    if question.is_freeform { "/" } else { "" }
}

/// The error tells the person how to answer.
pub(super) fn parse_answer(question: &Question, line: &str) -> Result<Intent, String> {
    if let Some(reason) = line.strip_prefix(REFUSE).filter(|_| question.is_approval) {
        return Ok(question.answer(reason.trim().into()));
    }
    let number = line.strip_prefix(option_prefix(question));
    let index = number.and_then(|number| number.trim().parse::<usize>().ok()?.checked_sub(1));
    match index.and_then(|index| question.choose(index)) {
        Some(choice) => Ok(choice),
        None if line.trim() == DECLINE => Ok(question.decline()),
        None if question.is_freeform => Ok(question.answer(line.into())),
        None => Err(format!("Type a number from 1 to {}, or {DECLINE}.", question.options.len())),
    }
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::{Modal, ModalKind, ToolCall};

    use super::*;

    #[test]
    fn an_approval_reveals_what_has_no_shape() {
        let arguments_json = "{\"command\": \"ls\u{200b}\u{e0041}\u{200f}\"}".into();
        let tool_call = Some(ToolCall { arguments_json, ..Default::default() });
        let (kind, prompt) = (ModalKind::Approval.into(), "Allow `re\u{200d}ad`?".into());
        let modal = Modal { kind, prompt, tool_call, ..Default::default() };
        let shown = describe(&Question::from(&modal), "");
        assert!(shown.starts_with(r"? Allow `re\u{200d}ad`?"), "{shown}");
        assert!(shown.contains(r"ls\u{200b}\u{e0041}\u200f"), "{shown}");
    }
}
