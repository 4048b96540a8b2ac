//! The user's sessions, on all of their machines.

use std::time::SystemTime;

use axum::extract::{Form, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use outrigger_client::Client;
use outrigger_fleet::{self as fleet, Found};
use outrigger_wire::Code;
use outrigger_wire::v1::TakeoverRequest;
use serde::Deserialize;

use crate::Console;
use crate::widgets::{Answer, Tone, on, pill};

const LISTED: usize = 200;

pub(crate) async fn sessions(State(console): State<Console>) -> Answer {
    let network = &console.settings.network;
    let survey = fleet::survey(network, "").await.map_err(on(network.name()))?;
    Ok(html! {
        @for name in &survey.silent {
            p.notice { code { (name) } " does not answer, so sessions that only it stores are left out." }
        }
        @if survey.found.is_empty() { p.empty { "No sessions yet." } }
        ul.sessions { @for found in survey.found.iter().take(LISTED) { (row(found, &network.me().machine_id)) } }
        @if survey.found.len() > LISTED {
            p.fine { "These are the latest " (LISTED) ". " code { "outrigger sessions" } " lists all." }
        }
    })
}

fn row(found: &Found, own_id: &str) -> Markup {
    let (Found { owner, keeper, status, .. }, state) = (found, found.state());
    let (is_here, can_open) = (keeper.id == own_id, matches!(state, "running" | "stopped"));
    let active = status.activity_time.and_then(|time| SystemTime::try_from(time).ok());
    html! {
        li {
            div.grow {
                div.row {
                    b.clip { (status.title) }
                    @match state {
                        "running" if status.waiting => (pill(Tone::Wary, "waits for you")),
                        "running" => (pill(Tone::Good, state)),
                        "stopped" => (pill(Tone::Plain, "not running")),
                        _ => (pill(Tone::Bad, state)),
                    }
                }
                p.fine.clip {
                    "on " (owner.name) " · " (ago(active.and_then(|it| it.elapsed().ok()).unwrap_or_default().as_secs()))
                    @if !status.working_directory.is_empty() { " · " (status.working_directory) }
                }
            }
            div.row {
                @if can_open {
                    button data-open=(status.session_id) data-owner=(owner.id) { (if is_here { "Open" } else { "Connect there" }) }
                }
                @if owner.id != own_id && !is_here || state == "moving" && owner.id == own_id {
                    @let taking = Taking { id: status.session_id.clone(), from: keeper.id.clone(), generation: status.generation, directory: String::new() };
                    (taking.form(false))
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
pub(crate) struct Taking {
    id: String,
    from: String,
    generation: u64,
    #[serde(default)]
    directory: String,
}

impl Taking {
    fn form(&self, asks_folder: bool) -> Markup {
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

/// If the session's folder is not here, the answer asks for one.
pub(crate) async fn takeover(
    State(console): State<Console>,
    Form(taking): Form<Taking>,
) -> Answer<Response> {
    let here = console.machine("").await?;
    let request = TakeoverRequest {
        session_id: taking.id.clone(),
        from_machine_id: taking.from.clone(),
        expected_generation: Some(taking.generation),
        working_directory: taking.directory.trim().into(),
        ..Default::default()
    };
    Ok(match Client::in_mesh(&console.settings.network, &here).takeover(request).await {
        Ok(taken) => super::opening(&taken.session_id, &here).into_response(),
        Err(error) if error.code() == Code::InvalidRequest => {
            let asked = html! { (on(&here.name)(error).markup()) (taking.form(true)) };
            (StatusCode::UNPROCESSABLE_ENTITY, asked).into_response()
        }
        Err(error) => on(&here.name)(error).into_response(),
    })
}
