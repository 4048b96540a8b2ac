//! The user's sessions, on all of their machines.

use axum::extract::{Form, Query, State};
use maud::{Markup, html};
use outrigger_client::Client;
use outrigger_fleet::{self as fleet, FoundSession};
use outrigger_viewer::format::short_id;
use outrigger_viewer::intent::Intent;
use serde::Deserialize;

use super::takeover::TakeoverForm;
use crate::state::Console;
use crate::widgets::{PageResult, badge, failed_on, visible};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct SessionsQuery {
    search: String,
    /// How many sessions to list, if not all.
    count: Option<u32>,
}

pub(crate) async fn sessions(
    State(console): State<Console>,
    Query(query): Query<SessionsQuery>,
) -> PageResult {
    let network = &console.settings.network;
    // One more shows whether there are more.
    let limit = query.count.map(|count| count.saturating_add(1));
    let listing = fleet::search_sessions(network, &query.search, limit).await;
    let listing = listing.map_err(failed_on(network.name()))?;
    let count = query.count.map_or(usize::MAX, |count| count as usize);
    Ok(html! {
        @for name in &listing.unreachable {
            p.notice { code { (name) } " does not answer, so sessions that only it stores are left out." }
        }
        @if listing.sessions.is_empty() {
            p.empty { (if query.search.is_empty() { "No sessions yet." } else { "No session has that text." }) }
        }
        ul.sessions { @for found in listing.sessions.iter().take(count) { (row(found, &network.me().machine_id)) } }
        @if listing.sessions.len() > count { button.more { "Show more" } }
    })
}

fn row(found: &FoundSession, own_id: &str) -> Markup {
    let FoundSession { owner, holder, status, .. } = found;
    let state = found.state();
    let is_here = holder.id == own_id;
    let can_open = matches!(state, "running" | "stopped");
    let is_own = !found.is_shared_with_me;
    let can_resume = is_own && if owner.id == own_id { state == "moving" } else { !is_here };
    let names = html! {
        input type="hidden" name="id" value=(status.session_id);
        input type="hidden" name="owner" value=(owner.id);
    };
    html! {
        li data-key=(status.session_id) {
            div.grow {
                div.row { b.clip { (visible(&status.title)) } (badge(&found.badge())) @if let Some(sharing) = found.sharing() { span.fine { (sharing) } } }
                p.fine.clip { code { (short_id(&status.session_id)) } " · " (status.agent) " · " (status.model) }
                p.fine.clip {
                    "on " (owner.name) " · " (found.last_active())
                    @if !status.working_directory.is_empty() { " · " (status.working_directory) }
                }
                @if !status.excerpt.is_empty() { p.excerpt.clip { (visible(&status.excerpt)) } }
            }
            div.row.buttons {
                @if can_resume { (TakeoverForm::of(found).markup(false)) }
                @if can_open {
                    button data-open=(status.session_id) data-owner=(owner.id) { (if is_here { "Open" } else { "Connect there" }) }
                }
            }
            @if can_open && is_own {
                details.manage {
                    summary aria-label="Rename or delete" title="Rename or delete" { "⋯" }
                    div.row {
                        form.row.grow data-post="rename" {
                            (names)
                            input.grow name="title" value=(status.title) required maxlength="80" aria-label="Title";
                            button { "Rename" }
                        }
                        form.action data-post="delete" data-confirm={ "Delete “" (visible(&status.title)) "” for good?" } {
                            (names)
                            button.danger { "Delete" }
                        }
                    }
                }
            }
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct SessionForm {
    id: String,
    owner: String,
    #[serde(default)]
    title: String,
}

pub(crate) async fn rename(
    State(console): State<Console>,
    Form(form): Form<SessionForm>,
) -> PageResult {
    let owner = console.machine(&form.owner).await?;
    let client = Client::in_mesh(&console.settings.network, &owner);
    let status = client.status(&form.id).await.map_err(failed_on(&owner.name))?;
    client
        .command(&status, Intent::Rename { title: form.title }.into())
        .await
        .map_err(failed_on(&owner.name))?;
    Ok(html! {})
}

pub(crate) async fn delete(
    State(console): State<Console>,
    Form(form): Form<SessionForm>,
) -> PageResult {
    let owner = console.machine(&form.owner).await?;
    let client = Client::in_mesh(&console.settings.network, &owner);
    client.delete_session(&form.id).await.map_err(failed_on(&owner.name))?;
    Ok(html! { data data-deleted=(form.id) {} })
}
