//! A session's tab: one WebSocket, and behind it one viewer.

mod actions;
mod calls;
mod panels;
mod queues;
mod screen;
mod tab;
mod transcript;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::Extension;
use axum::extract::{Query, State, WebSocketUpgrade};
use axum::response::Response;
use outrigger_wire::limits;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use self::tab::Tab;
use crate::Console;
use crate::access::Shown;

#[derive(Deserialize)]
pub(crate) struct Opening {
    id: String,
    /// The machine that the page last knew to own it.
    owner: String,
    /// The attachment token, which a reload keeps.
    seat: String,
    start: bool,
}

/// The attachment tokens in use. Two sockets with the same one would keep pushing each other out
/// of the session, so the older is told to go.
#[derive(Default)]
pub(crate) struct Seats(Mutex<HashMap<String, Weak<CancellationToken>>>);

impl Seats {
    fn take(&self, seat: &str) -> Arc<CancellationToken> {
        let (mut seats, lost) = (self.0.lock(), Arc::default());
        seats.retain(|_, lost| lost.strong_count() > 0);
        seats
            .insert(seat.into(), Arc::downgrade(&lost))
            .and_then(|old| old.upgrade())
            .inspect(|old| old.cancel());
        lost
    }
}

pub(crate) async fn upgrade(
    State(console): State<Console>,
    Extension(token): Extension<Shown>,
    Query(opening): Query<Opening>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let upgrade = upgrade.protocols(["outrigger"]).max_message_size(limits::MESSAGE_BYTES);
    upgrade.on_upgrade(async move |socket| {
        let lost = console.seats.take(&opening.seat);
        let tab = Tab::new(console.clone(), opening, token, socket);
        console.stop.run_until_cancelled(tab.run(&lost)).await;
    })
}
