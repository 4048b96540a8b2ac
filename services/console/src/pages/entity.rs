//! An entity of a catalog, for `open_tab`.

use axum::extract::{Query, State};
use maud::html;
use outrigger_fleet::Catalog;
use outrigger_wire::Code;
use serde::Deserialize;

use crate::Console;
use crate::widgets::{Answer, on, visible};

#[derive(Deserialize)]
pub(crate) struct Wanted {
    name: String,
    owner: String,
}

pub(crate) async fn entity(State(console): State<Console>, Query(wanted): Query<Wanted>) -> Answer {
    let owner = console.machine(&wanted.owner).await?;
    let catalog = Catalog::of(&console.settings.network, &owner);
    let mut text = catalog.text("note", &wanted.name).await;
    for kind in ["", "llm-trust-profile", "mcp-server"] {
        if text.as_ref().is_err_and(|error| error.code() == Code::NotFound) {
            text = catalog.text(kind, &wanted.name).await.or(text);
        }
    }
    let text = text.map_err(on(&owner.name))?;
    Ok(html! {
        h2 { (wanted.name) span.fine { "in the catalog of " (owner.name) } }
        pre { (visible(&text)) }
    })
}
