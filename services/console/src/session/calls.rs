//! Tool calls, with their arguments and results.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{Markup, html};
use outrigger_viewer::attachment;
use outrigger_viewer::call::{self, ChangeTag, Diff, ToolCard};
use outrigger_viewer::format::revealed;
use outrigger_viewer::syntax::diff as highlight;
use outrigger_wire::limits::clipped;
use outrigger_wire::v1::content_part::Kind;
use outrigger_wire::v1::{ContentReference, Media};

use crate::syntax;
use crate::widgets::{self, badge, visible};

const SUBJECT_BYTES: usize = 160;

pub(super) fn card(card: &ToolCard) -> Markup {
    let change = card.diff();
    let has_error = card.result.is_some_and(|result| result.error.is_some());
    html! {
        details.call data-key=(card.key) open[change.is_some() || has_error] {
            summary {
                b { (card.name) }
                code.clip.grow { (visible(clipped(&card.subject().unwrap_or_default(), SUBJECT_BYTES))) }
                span.fine.clip { @if card.result.is_some() { "on " (card.machine) } }
                span.status data-status=(card.call_id) { (badge(&card.status())) }
                @if card.result.is_none() { samp data-progress=(card.call_id) {} }
            }
            @match &change {
                Some(change) => (diff(change)),
                None => (arguments(card.arguments_json)),
            }
            @if let Some(result) = card.result {
                div.result {
                    @match &result.error {
                        Some(error) => (widgets::error(error, card.machine)),
                        None => @for part in &result.content {
                            @match &part.kind {
                                Some(Kind::Text(text)) => pre { (visible(text)) },
                                Some(Kind::Media(content)) => (media(content)),
                                Some(Kind::Reference(content)) => (reference(content)),
                                _ => {},
                            }
                        },
                    }
                }
            }
        }
    }
}

/// Shows every argument in full.
pub(super) fn arguments(json: &str) -> Markup {
    html! {
        @match call::arguments(json) {
            Ok(arguments) => dl.arguments {
                @for argument in arguments { dt { (argument.name) } dd { pre { (argument.indented()) } } }
            },
            Err(text) => pre { (text) },
        }
    }
}

pub(super) fn diff(diff: &Diff) -> Markup {
    html! {
        pre.diff aria-label={ "Change to " (diff.path) } {
            @for (change, tokens) in &highlight(diff) {
                @let line = syntax::tokens(tokens, revealed);
                @match change {
                    ChangeTag::Delete => del { (line) },
                    ChangeTag::Insert => ins { (line) },
                    ChangeTag::Equal => span { (line) },
                }
            }
        }
    }
}

/// No type of picture that models take can hold a script.
pub(super) fn media(media: &Media) -> Markup {
    let label = attachment::label(media);
    html! {
        @if media.is_picture() {
            img alt=(label) title=(label) src={ "data:" (media.media_type) ";base64," (STANDARD.encode(&media.data)) };
        } @else {
            p.fine { (label) }
        }
    }
}

pub(super) fn reference(large: &ContentReference) -> Markup {
    html! {
        div {
            pre { (visible(&large.preview)) }
            p.fine { "The whole has " (large.size_bytes) " bytes of " (large.media_type) ". " code { "outrigger export" } " has it." }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_reveals_what_has_no_shape() {
        let shown = arguments("{\"command\": \"ls\u{200b}\u{e0041}\u{200f}\"}").0;
        assert!(shown.contains(r"ls\u{200b}\u{e0041}\u200f"), "{shown}");
    }
}
