//! The user's sessions, on all of their machines.

use std::time::SystemTime;

use axum::extract::{Form, State};
use maud::{Markup, html};
use outrigger_client::Client;
use outrigger_client::fleet::{self, Found};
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
                    form data-post="takeover" {
                        input type="hidden" name="id" value=(status.session_id);
                        input type="hidden" name="from" value=(keeper.id);
                        input type="hidden" name="generation" value=(status.generation);
                        button title="Make this machine its owner. A running turn is interrupted." { "Resume here" }
                    }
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
}

pub(crate) async fn takeover(State(console): State<Console>, Form(taking): Form<Taking>) -> Answer {
    let here = console.machine("").await?;
    let request = TakeoverRequest {
        session_id: taking.id,
        from_machine_id: taking.from,
        expected_generation: Some(taking.generation),
        ..Default::default()
    };
    let taken = Client::in_mesh(&console.settings.network, &here).takeover(request).await;
    Ok(super::opening(&taken.map_err(on(&here.name))?.session_id, &here))
}
