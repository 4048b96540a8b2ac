//! Wording that all viewers share, and the escaping of untrusted text.

use std::time::Duration;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use outrigger_wire::v1::{
    Approvals, ContextUse, EntitySummary, StopReason, ToolProgress, Usage, Wait, WaitKind,
};

/// How a state should look. Each viewer picks the colours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

/// A word or two for a state, such as `working` or `unconfined`.
#[derive(Clone, Debug, PartialEq)]
pub struct Badge {
    pub tone: Tone,
    pub text: String,
}

impl Tone {
    pub fn badge(self, text: impl Into<String>) -> Badge {
        Badge { tone: self, text: text.into() }
    }
}

pub const TURN_INTERRUPTED: &str = "The turn was interrupted.";

/// The approval modes, by the names that people type.
pub const APPROVALS: [(&str, Approvals); 3] =
    [("ask", Approvals::Ask), ("allow", Approvals::Allow), ("refuse", Approvals::Refuse)];

/// The name of an approval mode.
pub fn approvals(mode: Approvals) -> &'static str {
    APPROVALS.iter().find(|(_, named)| *named == mode).unwrap_or(&APPROVALS[0]).0
}

/// The start of an id, which commands accept in place of the whole.
pub fn short_id(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

/// Puts text on one line, and cuts it off with `…` after `limit` characters.
pub fn brief(text: &str, limit: usize) -> String {
    let mut chars =
        text.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
    let start: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() { start + "…" } else { start }
}

/// Whether `c` is a control character, or reorders the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out each unsafe character that `keep` does not list, so that no text can drive a terminal.
pub fn escape(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) && !keep.contains(&c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Escapes text that a person is asked to approve. It also spells out invisible characters, which
/// could hide part of it. [`escape`] keeps those, because emoji and some scripts need them.
pub fn revealed(text: &str) -> String {
    let invisible = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let mut shown = String::with_capacity(text.len());
    for c in escape(text, &['\n', '\t']).chars() {
        if !c.is_ascii() && invisible.contains(c) {
            shown.extend(c.escape_unicode());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A sentence that says why a session is not running.
pub fn stopped(reason: StopReason) -> &'static str {
    match reason {
        StopReason::NeverStarted => "The session has not been started.",
        StopReason::Terminated => "The session was stopped on request.",
        StopReason::HostShutdown => "The session stopped: its node was shut down.",
        StopReason::LastViewerLeft => "The session stopped: its last viewer had gone.",
        StopReason::TakenOver => "The session stopped: it was being taken over.",
        StopReason::LeaseExpired => "The session stopped: its owner lost its database.",
        StopReason::Crashed | StopReason::Unspecified => "The session stopped: its owner failed.",
    }
}

/// The trust profiles of a component, as a phrase that can follow "under".
pub fn profiles<'a>(names: impl Iterator<Item = &'a str>, is_catalog_entry: bool) -> String {
    let names = names.map(|name| name.trim_start_matches("defaults/trust-profiles/"));
    let of_entry = is_catalog_entry.then_some("any profile that its catalog entry names");
    let names: Vec<_> = names.chain(of_entry).collect();
    if names.is_empty() { "no trust profile".into() } else { names.join(" and ") }
}

/// Describes a call's progress, as in `3 of 10 files are copied`.
pub(crate) fn progress(ToolProgress { progress, total, message, .. }: &ToolProgress) -> String {
    match total {
        Some(total) => format!("{progress} of {total} {message}"),
        None if *progress == 0.0 => message.clone(),
        None => format!("{progress} {message}"),
    }
}

/// Describes a wait, as in `no answer for 30 s`, unless it is over or of an unknown kind.
pub fn wait(wait: &Wait) -> Option<String> {
    let Wait { seconds, next_try, max_tries, tool_name, .. } = wait;
    match wait.kind() {
        WaitKind::Model => Some(format!("no answer for {seconds} s")),
        WaitKind::Retry => Some(format!("try {next_try} of {max_tries} in {seconds} s")),
        WaitKind::Tool => Some(format!("no result from {tool_name} for {seconds} s")),
        WaitKind::OwningUser => Some("waits for its user".into()),
        WaitKind::Unspecified => None,
    }
}

/// Says who else has a session, if anyone does. `shared_by` is empty for its own user.
pub fn sharing(shared_by: &str, guests: &[outrigger_wire::v1::Guest]) -> Option<String> {
    let names = Vec::from_iter(guests.iter().map(|guest| guest.user.as_str())).join(", ");
    match (shared_by, &*names) {
        ("", "") => None,
        ("", names) => Some(format!("shared with {names}")),
        (user, _) => Some(format!("shared by {user}")),
    }
}

fn tokens(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

/// Says how full the context is: as a share of the window if that is known, and otherwise in tokens.
pub fn context(ContextUse { used_tokens, window_tokens }: ContextUse) -> Option<String> {
    (used_tokens > 0).then(|| match window_tokens {
        0 => format!("{} in context", tokens(used_tokens)),
        window => format!("context {}%", used_tokens.saturating_mul(100).div_ceil(window)),
    })
}

/// The last lines of a command's output.
pub fn last_lines(text: &str, count: usize) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.trim_end().lines().rev().take(count));
    lines.reverse();
    lines
}

/// How long ago a session was active, such as `5 min ago`.
pub fn ago(elapsed: Duration) -> String {
    match elapsed.as_secs() / 60 {
        0 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

/// Describes usage, as in `12.3k in · 456 out · ≈$0.02`. What was never reported is left out.
pub fn usage(usage: &Usage) -> String {
    let count = |count: Option<u64>, what| count.map(|count| format!("{} {what}", tokens(count)));
    let about = if usage.cost_estimated { "≈" } else { "" };
    let cost = usage.cost_usd.map(|usd| format!("{about}${usd:.*}", if usd < 1.0 { 4 } else { 2 }));
    let parts = [count(usage.input_tokens, "in"), count(usage.output_tokens, "out"), cost];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// The last segment of an entity's name if that is unique among `all`, or else the whole name.
pub fn short_name<'a>(entity: &'a EntitySummary, all: &[EntitySummary]) -> &'a str {
    fn end(entity: &EntitySummary) -> &str {
        entity.name.rsplit('/').next().unwrap_or_default()
    }
    match all.iter().filter(|other| end(other) == end(entity)).count() {
        1 => end(entity),
        _ => &entity.name,
    }
}

/// A size, such as `12 bytes` or `3.4 MiB`.
pub fn bytes(count: u64) -> String {
    let units = [(1_u64 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(size, _)| count >= *size) {
        Some((size, unit)) => format!("{:.1} {unit}", count as f64 / size as f64),
        None => format!("{count} bytes"),
    }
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
}
