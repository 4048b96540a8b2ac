//! What is shown above the message box: completions, and the answers to `/NAME` commands.

use maud::{Markup, html};
use outrigger_fleet::slash::ApprovalSettings;
use outrigger_viewer::commands::{Suggestion, scope_name};
use outrigger_viewer::format;

use crate::widgets::{action, message, visible};

pub(super) fn suggestions(suggestions: &[Suggestion]) -> Markup {
    html! {
        @for Suggestion { text, label, description } in suggestions {
            button type="button" role="option" tabindex="-1" value=(text) {
                code { (visible(label)) } span.fine.clip { (visible(description)) }
            }
        }
    }
}

fn dismissable(content: Markup) -> Markup {
    html! {
        div.reply role="status" {
            div.grow { (content) }
            button type="button" data-dismiss aria-label="Dismiss" { "✕" }
        }
    }
}

pub(super) fn text(text: &str) -> Markup {
    dismissable(html! { @for line in text.lines() { p { (message(&visible(line))) } } })
}

pub(super) fn approvals(ApprovalSettings { mode, rules }: &ApprovalSettings) -> Markup {
    dismissable(html! {
        p { "Approvals: " (format::approvals(*mode)) }
        @if rules.is_empty() { p { "No command is always allowed." } }
        @for rule in rules {
            div.row {
                p.grow { code { (visible(&rule.prefix)) } " is always allowed in this " (scope_name(rule)) }
                (action("send", &[("text", &format!("/approvals remove {}", rule.prefix))], html! { "Take back" }))
            }
        }
    })
}
