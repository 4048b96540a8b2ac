//! How the command line and the console put a session's parts to people. None of it is escaped,
//! until it has passed [`escape`] or [`revealed`].

use std::time::Duration;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use outrigger_wire::v1::{
    Approvals, Containment, ContainmentKind, EntitySummary, Modal, ModalKind, Placement,
    StopReason, ToolCall, ToolProgress, Usage, Wait, WaitKind,
};
use serde_json::Value;
pub use similar::ChangeTag;
use similar::TextDiff;

/// After this a diff is finished roughly.
const DIFF_TIME: Duration = Duration::from_millis(50);

/// The approval modes, by the names that people type.
pub const APPROVALS: [(&str, Approvals); 3] =
    [("ask", Approvals::Ask), ("allow", Approvals::Allow), ("refuse", Approvals::Refuse)];

/// The name of an approval mode.
pub fn approvals(mode: Approvals) -> &'static str {
    APPROVALS.iter().find(|it| it.1 == mode).unwrap_or(&APPROVALS[0]).0
}

/// A control character, or one that reorders the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out each such character that `keep` does not list, so that no text can drive a terminal.
pub fn escape(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unsafe(c) && !keep.contains(&c) {
            true => safe += &format!("\\u{:04x}", u32::from(c)),
            false => safe.push(c),
        }
    }
    safe
}

/// For what a person approves. It also spells out the characters that have no shape, in which a
/// text could be hidden. Elsewhere those stay, since emoji and some scripts need them.
pub fn revealed(text: &str) -> String {
    let shapeless = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let mut shown = String::with_capacity(text.len());
    for c in escape(text, &['\n', '\t']).chars() {
        match !c.is_ascii() && shapeless.contains(c) {
            true => shown.extend(c.escape_unicode()),
            false => shown.push(c),
        }
    }
    shown
}

/// An approval's has the name of a function, which its server chose.
pub fn prompt(modal: &Modal) -> String {
    match modal.kind() {
        ModalKind::Approval => revealed(&modal.prompt),
        _ => modal.prompt.clone(),
    }
}

/// Completes "The session stopped: ".
pub fn stop_reason(reason: StopReason) -> &'static str {
    match reason {
        StopReason::NeverStarted => "it has not been started",
        StopReason::Terminated => "it was told to",
        StopReason::HostShutdown => "its node was shut down",
        StopReason::LastViewerLeft => "its last viewer had gone",
        StopReason::TakenOver => "it was being taken over",
        StopReason::LeaseExpired => "its owner lost its database",
        StopReason::Crashed | StopReason::Unspecified => "its owner failed",
    }
}

/// `None` until the component has started.
pub fn containment(how: &Containment) -> Option<String> {
    match how.kind() {
        ContainmentKind::Contained => Some(format!("contained by {}", how.backend)),
        ContainmentKind::NotAProcess => Some("not a process".into()),
        ContainmentKind::Unconfined => Some("unconfined".into()),
        ContainmentKind::Unspecified => None,
    }
}

pub fn profiles(placement: &Placement) -> String {
    profiles_named(placement.trust.iter().map(|it| it.name.as_str()), placement.catalog_entry)
}

pub fn profiles_named<'a>(names: impl Iterator<Item = &'a str>, is_catalog_entry: bool) -> String {
    let names = names.map(|it| it.trim_start_matches("defaults/trust-profiles/"));
    let of_entry = is_catalog_entry.then_some("any profile that its catalog entry names");
    let names: Vec<_> = names.chain(of_entry).collect();
    if names.is_empty() { "no trust profile".into() } else { names.join(" and ") }
}

/// Stands for an empty working directory.
pub const KEPT_FOLDER: &str = "a folder kept for the session";

/// Such as `3 of 10 files are copied`.
pub fn progress(ToolProgress { progress, total, message, .. }: &ToolProgress) -> String {
    match total {
        Some(total) => format!("{progress} of {total} {message}"),
        None if *progress == 0.0 => message.clone(),
        None => format!("{progress} {message}"),
    }
}

/// Such as `no answer for 30 s`. `None` for a wait that is over, or of a kind that this version lacks.
pub fn wait(wait: &Wait) -> Option<String> {
    let Wait { seconds, next_try, max_tries, tool_name, .. } = wait;
    match wait.kind() {
        WaitKind::Model => Some(format!("no answer for {seconds} s")),
        WaitKind::Retry => Some(format!("try {next_try} of {max_tries} in {seconds} s")),
        WaitKind::Tool => Some(format!("no result from {tool_name} for {seconds} s")),
        WaitKind::Unspecified => None,
    }
}

/// Such as `12.3k in · 456 out · ≈$0.02`. What was never reported is left out.
pub fn usage(usage: &Usage) -> String {
    let count = |tokens: Option<u64>, what| {
        tokens.map(|tokens| match tokens {
            ..10_000 => format!("{tokens} {what}"),
            10_000..1_000_000 => format!("{:.1}k {what}", tokens as f64 / 1e3),
            _ => format!("{:.2}M {what}", tokens as f64 / 1e6),
        })
    };
    let about = if usage.cost_estimated { "≈" } else { "" };
    let cost = usage.cost_usd.map(|usd| format!("{about}${usd:.*}", if usd < 1.0 { 4 } else { 2 }));
    let parts = [count(usage.input_tokens, "in"), count(usage.output_tokens, "out"), cost];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// The end of an entity's name, if no other of `all` has the same.
pub fn short_name<'a>(entity: &'a EntitySummary, all: &[EntitySummary]) -> &'a str {
    fn end(entity: &EntitySummary) -> &str {
        entity.name.rsplit('/').next().unwrap_or_default()
    }
    match all.iter().filter(|other| end(other) == end(entity)).count() {
        1 => end(entity),
        _ => &entity.name,
    }
}

/// A change to a file that a call asks for.
#[derive(Debug, PartialEq)]
pub struct Edit {
    pub path: String,
    /// Without their line ends.
    pub lines: Vec<(ChangeTag, String)>,
}

/// Knows the arguments of our file tools and of Copilot's. It may leave other arguments out, so an
/// approval must show those too.
pub fn edit(call: &ToolCall) -> Option<Edit> {
    let arguments: Value = serde_json::from_str(&call.arguments_json).ok()?;
    let text = |names: [&str; 2]| names.iter().find_map(|name| arguments.get(name)?.as_str());
    let (old, new) = match text(["old_text", "old_str"]) {
        Some(old) => (old, text(["new_text", "new_str"])?),
        None => ("", text(["content", "file_text"])?),
    };
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.lines()));
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    let lines = diff.iter_all_changes().map(|it| (it.tag(), it.value().to_owned())).collect();
    Some(Edit { path: arguments.get("path")?.as_str()?.into(), lines })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_could_hide_in_an_approval_is_revealed() {
        for hidden in "\u{ad}\u{200b}\u{200d}\u{2060}\u{3164}\u{fe0f}\u{feff}\u{e0041}".chars() {
            let text = format!("é{hidden}\t\n");
            assert_eq!(revealed(&text), format!("é{}\t\n", hidden.escape_unicode()));
            assert_eq!(escape(&text, &['\n', '\t']), text);
        }
        assert_eq!(revealed("\r\u{1b}\u{200f}\u{202e}"), r"\u000d\u001b\u200f\u202e");
    }

    #[test]
    fn a_count_that_was_never_reported_is_not_shown_as_zero() {
        let used =
            Usage { output_tokens: Some(12_345), cost_usd: Some(0.0021), ..Default::default() };
        assert_eq!(usage(&used), "12.3k out · $0.0021");
        assert_eq!(usage(&Usage { input_tokens: Some(0), ..Default::default() }), "0 in");
    }

    #[test]
    fn an_edit_is_shown_line_by_line_and_another_call_is_none() {
        let call =
            |json: &str| edit(&ToolCall { arguments_json: json.into(), ..Default::default() });
        let lines =
            call(r#"{"path": "p", "old_text": "a\nb", "new_text": "a\nc\n"}"#).unwrap().lines;
        let expected =
            [(ChangeTag::Equal, "a"), (ChangeTag::Delete, "b"), (ChangeTag::Insert, "c")];
        assert_eq!(lines, expected.map(|(tag, line)| (tag, line.to_owned())));
        assert_eq!(
            [call(r#"{"path": "p"}"#), call(r#"{"content": "c"}"#), call("{")],
            [None, None, None]
        );
    }
}
