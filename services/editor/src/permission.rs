//! A session's question as an ACP permission request, and the editor's choice as an answer.

use outrigger_viewer::call::{self, ToolCard};
use outrigger_viewer::format::{brief, revealed, short_id};
use outrigger_viewer::intent::Intent;
use outrigger_viewer::question::Question;
use outrigger_wire::v1::{Snapshot, ToolCall};

use crate::acp::{self, PermissionOption, PermissionOptionKind, ToolKind};
use crate::calls;

const TITLE_CHARS: usize = 200;
// The ids of a question's own options get a prefix, so that none can be taken for these two.
const TYPE: &str = "type";
const DECLINE: &str = "decline";
const OPTION_PREFIX: &str = "option:";

pub(crate) enum Choice {
    Answer(Intent),
    /// The answer will be the editor's next message.
    Type,
}

/// The card that asks. It shows the whole prompt and every argument, since a diff or a title may
/// leave out some of what is being approved.
pub(crate) fn card(question: &Question, state: &Snapshot) -> acp::ToolCall {
    let key = format!("question/{}", question.id);
    let mut card = match &question.call {
        Some(ToolCall { call_id, name, arguments_json }) => {
            let card = ToolCard { key, call_id, name, arguments_json, machine: "", result: None };
            calls::describe(&card, state)
        }
        None => acp::ToolCall::new(key, ""),
    };
    let mut text = question.prompt.clone();
    if state.information.as_ref().is_some_and(|viewed| viewed.session_id != question.session_id) {
        let name = question.subagent(state).unwrap_or(short_id(&question.session_id));
        text = format!("The subagent {} asks: {text}", revealed(name));
    }
    card.title = brief(&text, TITLE_CHARS);
    match question.call.as_ref().map(|call| call::arguments(&call.arguments_json)) {
        Some(Ok(arguments)) => {
            for argument in arguments {
                // Later lines are indented, so that a value cannot pose as another argument.
                let value = argument.indented().replace('\n', "\n    ");
                text += &format!("\n{}: {value}", argument.name);
            }
        }
        Some(Err(unparsed)) => text += &format!("\n{unparsed}"),
        None => {}
    }
    card.content.push(calls::code(&text));
    // Some clients approve every read unasked. A read that we ask about is one that needs a person.
    if matches!(card.kind, ToolKind::Read | ToolKind::Search) {
        card.kind = ToolKind::Other;
    }
    card.status(acp::ToolCallStatus::Pending)
}

pub(crate) fn options(question: &Question) -> Vec<PermissionOption> {
    let mut options = Vec::new();
    if question.is_freeform {
        options.push(PermissionOption::new(
            TYPE,
            "Type an answer",
            PermissionOptionKind::AllowOnce,
        ));
    }
    for option in &question.options {
        let kind = match option.id.as_str() {
            _ if !question.is_approval => PermissionOptionKind::AllowOnce,
            "once" => PermissionOptionKind::AllowOnce,
            "refuse" => PermissionOptionKind::RejectOnce,
            _ => PermissionOptionKind::AllowAlways,
        };
        let id = format!("{OPTION_PREFIX}{}", option.id);
        options.push(PermissionOption::new(id, &option.label, kind));
    }
    if !options.iter().any(|option| option.kind == PermissionOptionKind::RejectOnce) {
        options.push(PermissionOption::new(DECLINE, "Decline", PermissionOptionKind::RejectOnce));
    }
    options
}

/// There is no choice if the editor names an option that it was not offered.
pub(crate) fn choice(question: &Question, option_id: &str) -> Option<Choice> {
    match option_id {
        TYPE if question.is_freeform => Some(Choice::Type),
        DECLINE => Some(Choice::Answer(question.decline())),
        _ => {
            let id = option_id.strip_prefix(OPTION_PREFIX)?;
            let index = question.options.iter().position(|option| option.id == id)?;
            question.choose(index).map(Choice::Answer)
        }
    }
}
