//! The user's sessions, on all of their machines.

use std::time::SystemTime;

use axum::extract::{Form, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use outrigger_client::Client;
use outrigger_fleet::{self as fleet, FoundSession};
use outrigger_viewer::format::Tone;
use outrigger_wire::Code;
use outrigger_wire::v1::TakeoverRequest;
use serde::Deserialize;

use crate::state::Console;
use crate::widgets::{PageResult, failed_on, open_tab, pill};

const MAX_LISTED: usize = 200;

pub(crate) async fn sessions(State(console): State<Console>) -> PageResult {
    let network = &console.settings.network;
    let listing = fleet::find_sessions(network, "").await.map_err(failed_on(network.name()))?;
    Ok(html! {
        @for name in &listing.unreachable {
            p.notice { code { (name) } " does not answer, so sessions that only it stores are left out." }
        }
        @if listing.sessions.is_empty() { p.empty { "No sessions yet." } }
        ul.sessions { @for found in listing.sessions.iter().take(MAX_LISTED) { (row(found, &network.me().machine_id)) } }
        @if listing.sessions.len() > MAX_LISTED {
            p.fine { "These are the latest " (MAX_LISTED) ". " code { "outrigger sessions" } " lists all." }
        }
    })
}

fn row(found: &FoundSession, own_id: &str) -> Markup {
    let FoundSession { owner, holder, status, .. } = found;
    let state = found.state();
    let is_here = holder.id == own_id;
    let can_open = matches!(state, "running" | "stopped");
    let active = status.activity_time.and_then(|time| SystemTime::try_from(time).ok());
    html! {
        li {
            div.grow {
                div.row {
                    b.clip { (status.title) }
                    @match state {
                        "running" if status.waiting => (pill(Tone::Warning, "waits for you")),
                        "running" => (pill(Tone::Good, state)),
                        "stopped" => (pill(Tone::Plain, "not running")),
                        _ => (pill(Tone::Bad, state)),
                    }
                }
                p.fine.clip {
                    "on " (owner.name) " · " (ago(active.and_then(|time| time.elapsed().ok()).unwrap_or_default().as_secs()))
                    @if !status.working_directory.is_empty() { " · " (status.working_directory) }
                }
            }
            div.row {
                @if can_open {
                    button data-open=(status.session_id) data-owner=(owner.id) { (if is_here { "Open" } else { "Connect there" }) }
                }
                @if owner.id != own_id && !is_here || state == "moving" && owner.id == own_id {
                    @let form = TakeoverForm { id: status.session_id.clone(), from: holder.id.clone(), generation: status.generation, directory: String::new() };
                    (form.markup(false))
                }
            }
        }
    }
}

fn ago(seconds: u64) -> String {
    match seconds / 60 {
        0 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

#[derive(Deserialize)]
pub(crate) struct TakeoverForm {
    id: String,
    from: String,
    generation: u64,
    #[serde(default)]
    directory: String,
}

impl TakeoverForm {
    fn markup(&self, asks_folder: bool) -> Markup {
        html! {
            form.row data-post="takeover" {
                input type="hidden" name="id" value=(self.id);
                input type="hidden" name="from" value=(self.from);
                input type="hidden" name="generation" value=(self.generation);
                @if asks_folder {
                    input.grow name="directory" value=(self.directory) required spellcheck="false"
                        aria-label="Its folder on this machine" placeholder="Its folder on this machine";
                }
                button title="Make this machine its owner. A running turn is interrupted." { "Resume here" }
            }
        }
    }
}

/// If the session's folder is not here, the response asks for one.
pub(crate) async fn takeover(
    State(console): State<Console>,
    Form(form): Form<TakeoverForm>,
) -> PageResult<Response> {
    let here = console.machine("").await?;
    let request = TakeoverRequest {
        session_id: form.id.clone(),
        from_machine_id: form.from.clone(),
        expected_generation: Some(form.generation),
        working_directory: form.directory.trim().into(),
        ..Default::default()
    };
    Ok(match Client::in_mesh(&console.settings.network, &here).takeover(request).await {
        Ok(moved) => open_tab(&moved.session_id, &here).into_response(),
        Err(error) if error.code() == Code::InvalidRequest => {
            let retry = html! { (failed_on(&here.name)(error).markup()) (form.markup(true)) };
            (StatusCode::UNPROCESSABLE_ENTITY, retry).into_response()
        }
        Err(error) => failed_on(&here.name)(error).into_response(),
    })
}
