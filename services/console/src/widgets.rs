//! Small pieces of markup that several pages have.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use outrigger_viewer::format::{self, Badge, Tone};
use outrigger_wire::{Code, Error, Operation, v1};

/// A request's failure, and the machine that it was sent to.
pub(crate) struct PageError(Box<v1::Error>, String);

pub(crate) type PageResult<T = Markup> = Result<T, PageError>;

/// Attributes an error to a machine. It is also logged,
/// so that its correlation id leads somewhere even if it arose here.
pub(crate) fn failed_on(machine: &str) -> impl Fn(Error) -> PageError {
    move |error| PageError(error.publish().into(), machine.into())
}

impl PageError {
    pub(crate) fn into_error(self) -> v1::Error {
        *self.0
    }

    pub(crate) fn markup(&self) -> Markup {
        error(&self.0, &self.1)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        (StatusCode::UNPROCESSABLE_ENTITY, self.markup()).into_response()
    }
}

pub(crate) fn error(error: &v1::Error, machine: &str) -> Markup {
    html! {
        div.error role="alert" {
            p { (message(&error.message)) }
            // The log knows no more of a mistake in what was entered.
            @if error.code != Code::InvalidRequest.as_str() || error.operation != Operation::Mutate.as_str() {
                p.fine { (error.code) " · on " (machine) " · " code.whole { (error.correlation_id) } }
            }
        }
    }
}

/// Shows what a message has between backticks as code.
pub(crate) fn message(text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

pub(crate) fn pill(tone: Tone, text: &str) -> Markup {
    let class = match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Warning => "wary",
        Tone::Bad => "bad",
    };
    html! { span class={ "pill " (class) } { (text) } }
}

pub(crate) fn badge(badge: &Badge) -> Markup {
    pill(badge.tone, &badge.text)
}

/// A response that makes the page open a session's tab.
pub(crate) fn open_tab(session_id: &str, owner: &v1::Machine) -> Markup {
    html! { data data-open=(session_id) data-owner=(owner.id) data-start {} }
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

/// Spells out control characters, other than line feeds and tabs.
pub(crate) fn visible(text: &str) -> String {
    format::escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}
