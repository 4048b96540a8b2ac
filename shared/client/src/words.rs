//! How the command line and the console put a session's parts to people. None of it is escaped.

use std::time::Duration;

use outrigger_wire::v1::{
    Containment, ContainmentKind, EntitySummary, Placement, StopReason, ToolCall, Usage,
};
use serde_json::Value;
pub use similar::ChangeTag;
use similar::TextDiff;

/// After this a diff is finished roughly.
const DIFF_TIME: Duration = Duration::from_millis(50);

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
    let names =
        placement.trust.iter().map(|it| it.name.trim_start_matches("defaults/trust-profiles/"));
    let names: Vec<_> = names.collect();
    if names.is_empty() { "no trust profile".into() } else { names.join(" and ") }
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
