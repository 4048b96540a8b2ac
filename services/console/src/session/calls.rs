//! Tool calls, with their arguments and results.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{Markup, html};
use outrigger_viewer::format::{self, ChangeTag, revealed};
use outrigger_wire::limits::clipped;
use outrigger_wire::v1::content_part::Kind;
use outrigger_wire::v1::{ContentPart, ToolCall, ToolOutcome, ToolResult};
use serde_json::Value;

use crate::widgets::{self, Tone, pill, visible};

const GIST_BYTES: usize = 160;
/// None of these can hold a script.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A result, and the name of the machine that made it.
pub(super) type Outcome<'a> = (&'a ToolResult, &'a str);

pub(super) fn card(key: &str, call: &ToolCall, outcome: Option<Outcome<'_>>) -> Markup {
    let parsed: Value = serde_json::from_str(&call.arguments_json).unwrap_or_default();
    let gist = parsed.as_object().and_then(|members| members.values().find_map(Value::as_str));
    let (diff, ending) = (diff(call), outcome.map(|(result, _)| result.outcome()));
    html! {
        details.call data-key=(key) open[diff.is_some() || outcome.is_some_and(|(it, _)| it.error.is_some())] {
            summary {
                b { (call.name) }
                code.clip.grow { (visible(clipped(gist.unwrap_or_default(), GIST_BYTES))) }
                span.fine.clip data-progress=(call.call_id) { @if let Some((_, machine)) = outcome { "on " (machine) } }
                @match ending {
                    None => (pill(Tone::Plain, "pending")),
                    Some(ToolOutcome::Succeeded) => (pill(Tone::Good, "done")),
                    Some(ToolOutcome::Denied) => (pill(Tone::Bad, "denied")),
                    Some(ToolOutcome::NotApproved) => (pill(Tone::Wary, "not approved")),
                    Some(ToolOutcome::Cancelled) => (pill(Tone::Wary, "cancelled")),
                    Some(_) => (pill(Tone::Bad, "failed")),
                }
            }
            @match diff {
                Some(diff) => (diff),
                None => (arguments(call)),
            }
            @if let Some((result, machine)) = outcome {
                div.result {
                    @match &result.error {
                        Some(error) => (widgets::error(error, machine)),
                        None => @for part in &result.content { (content(part)) },
                    }
                }
            }
        }
    }
}

/// All of them, with text as it would be used.
pub(super) fn arguments(call: &ToolCall) -> Markup {
    html! {
        @match serde_json::from_str(&call.arguments_json) {
            Ok(Value::Object(members)) => dl.arguments {
                @for (name, value) in members {
                    dt { (revealed(&name)) }
                    dd { pre { (revealed(&value.as_str().map_or_else(|| format!("{value:#}"), Into::into))) } }
                }
            },
            _ => pre { (revealed(&call.arguments_json)) },
        }
    }
}

pub(super) fn diff(call: &ToolCall) -> Option<Markup> {
    let edit = format::edit(call)?;
    Some(html! {
        pre.diff aria-label={ "Change to " (edit.path) } {
            @for (tag, line) in &edit.lines {
                @match tag {
                    ChangeTag::Delete => del { (revealed(line)) },
                    ChangeTag::Insert => ins { (revealed(line)) },
                    ChangeTag::Equal => span { (revealed(line)) },
                }
            }
        }
    })
}

pub(super) fn content(part: &ContentPart) -> Markup {
    html! {
        @match &part.kind {
            Some(Kind::Text(text)) => pre { (visible(text)) },
            Some(Kind::Media(it)) if IMAGES.contains(&it.media_type.as_str()) => {
                img alt="An image from the tool" src={ "data:" (it.media_type) ";base64," (STANDARD.encode(&it.data)) };
            },
            Some(Kind::Media(it)) => p.fine { (it.media_type) ", " (it.data.len()) " bytes" },
            Some(Kind::Reference(it)) => div {
                pre { (visible(&it.preview)) }
                p.fine { "The whole has " (it.size_bytes) " bytes of " (it.media_type) ". " code { "outrigger export" } " has it." }
            },
            _ => {},
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_reveals_what_has_no_shape() {
        let arguments_json = "{\"command\": \"ls\u{200b}\u{e0041}\u{200f}\"}".into();
        let shown = arguments(&ToolCall { arguments_json, ..Default::default() }).0;
        assert!(shown.contains(r"ls\u{200b}\u{e0041}\u200f"), "{shown}");
    }
}
