//! "Resume here", which makes this machine a session's owner.

use axum::extract::{Form, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use outrigger_client::Client;
use outrigger_fleet::FoundSession;
use outrigger_wire::Code;
use outrigger_wire::v1::TakeoverRequest;
use serde::Deserialize;

use crate::state::Console;
use crate::widgets::{PageResult, failed_on, open_tab};

#[derive(Deserialize)]
pub(crate) struct TakeoverForm {
    id: String,
    from: String,
    generation: u64,
    #[serde(default)]
    directory: String,
}

impl TakeoverForm {
    pub(super) fn of(FoundSession { holder, status, .. }: &FoundSession) -> Self {
        Self {
            id: status.session_id.clone(),
            from: holder.id.clone(),
            generation: status.generation,
            directory: String::new(),
        }
    }

    pub(super) fn markup(&self, asks_folder: bool) -> Markup {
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
