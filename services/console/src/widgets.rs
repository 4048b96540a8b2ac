//! Small pieces of markup that several pages have.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use outrigger_viewer::format;
use outrigger_wire::{Error, v1};

pub(crate) const APPROVAL_MODES: [(v1::Approvals, &str); 3] = [
    (v1::Approvals::Ask, "Ask me"),
    (v1::Approvals::Allow, "Allow all"),
    (v1::Approvals::Refuse, "Refuse all"),
];

/// A request's failure, and the machine that it was sent to.
pub(crate) struct Failure(Box<v1::Error>, String);

pub(crate) type Answer<T = Markup> = Result<T, Failure>;

/// The error is logged, so that its correlation id leads somewhere even if it arose here.
pub(crate) fn on(machine: &str) -> impl Fn(Error) -> Failure {
    move |error| Failure(error.publish().into(), machine.into())
}

impl Failure {
    pub(crate) fn markup(&self) -> Markup {
        error(&self.0, &self.1)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::UNPROCESSABLE_ENTITY, self.markup()).into_response()
    }
}

pub(crate) fn error(error: &v1::Error, machine: &str) -> Markup {
    html! {
        div.error role="alert" {
            p { (message(&error.message)) }
            p.fine { (error.code) " · on " (machine) " · " code.whole { (error.correlation_id) } }
        }
    }
}

/// Our messages put names and commands between backticks.
pub(crate) fn message(text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Plain,
    Good,
    Wary,
    Bad,
}

pub(crate) fn pill(tone: Tone, text: &str) -> Markup {
    html! { span class={ "pill " (["plain", "good", "wary", "bad"][tone as usize]) } { (text) } }
}

/// A button that sends one command, with these fields.
pub(crate) fn action(name: &str, fields: &[(&str, &str)], label: Markup) -> Markup {
    html! {
        form.action {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button name="do" value=(name) { (label) }
        }
    }
}

/// Text of many lines, with its control characters spelled out.
pub(crate) fn visible(text: &str) -> String {
    format::escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}
