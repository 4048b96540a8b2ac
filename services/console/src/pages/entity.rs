//! An entity of a catalog, for `open_tab`.

use axum::extract::{Query, State};
use maud::html;
use outrigger_fleet::Catalog;
use outrigger_wire::Code;
use serde::Deserialize;

use crate::state::Console;
use crate::widgets::{PageResult, failed_on, visible};

#[derive(Deserialize)]
pub(crate) struct EntityQuery {
    name: String,
    owner: String,
}

pub(crate) async fn entity(
    State(console): State<Console>,
    Query(query): Query<EntityQuery>,
) -> PageResult {
    let owner = console.machine(&query.owner).await?;
    let catalog = Catalog::of(&console.settings.network, &owner);
    let mut text = catalog.text("note", &query.name).await;
    for kind in ["", "llm-trust-profile", "mcp-server"] {
        if text.as_ref().is_err_and(|error| error.code() == Code::NotFound) {
            text = catalog.text(kind, &query.name).await.or(text);
        }
    }
    let text = text.map_err(failed_on(&owner.name))?;
    Ok(html! {
        h2 { (query.name) span.fine { "in the catalog of " (owner.name) } }
        pre { (visible(&text)) }
    })
}
