//! A session's tab: one WebSocket, and behind it one viewer.

mod calls;
mod changes;
mod connect;
mod panels;
mod perform;
mod queues;
mod replies;
mod requests;
mod screen;
mod tab;
mod transcript;
mod viewer;

use axum::Extension;
use axum::extract::{Query, State, WebSocketUpgrade};
use axum::response::Response;
use outrigger_wire::limits;

use self::requests::TabParams;
use self::tab::Tab;
use crate::state::Console;
use crate::token::PresentedToken;

pub(crate) async fn upgrade(
    State(console): State<Console>,
    Extension(token): Extension<PresentedToken>,
    Query(params): Query<TabParams>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let upgrade = upgrade.protocols(["outrigger"]).max_message_size(limits::MESSAGE_BYTES);
    upgrade.on_upgrade(async move |socket| {
        let replaced = console.seats.claim(&params.seat);
        let tab = Tab::new(console.clone(), params, token, socket);
        console.stop.run_until_cancelled(tab.run(&replaced)).await;
    })
}
