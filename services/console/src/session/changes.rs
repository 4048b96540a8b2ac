//! What the session has changed in its project, by file.

use maud::{Markup, html};
use outrigger_viewer::changes::{self, Changes};

use super::calls::diff;
use crate::widgets::{action, message, visible};

pub(super) fn panel(changes: &Changes) -> Markup {
    let files = changes.files();
    html! {
        section.changes aria-label="Changes" {
            div.row {
                h2.grow { "Changes" }
                (action("changes", &[], html! { "Refresh" }))
                (action("close-changes", &[], html! { "Close" }))
            }
            @if files.is_empty() { p.fine { (changes::NONE) } }
            @for file in &files {
                details.call open[files.len() == 1] {
                    summary { code.clip.grow { (visible(&file.path)) } span.fine { (file.counts()) } }
                    (diff(file))
                }
            }
            @if changes.is_cut() { p.notice { (message(changes::CUT)) } }
        }
    }
}
