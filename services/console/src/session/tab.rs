//! The task behind one tab. It reads frames and the page's requests, and draws at a steady pace.

mod viewing;

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use outrigger_wire::v1::HistoryItem;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use self::viewing::Viewing;
use super::Opening;
use super::actions::{Action, Asked};
use super::screen::Screen;
use crate::Console;
use crate::access::Shown;
use crate::widgets::Answer;

/// The shortest pause between two drawings. A slow drawing is followed by a longer one.
const PACE: Duration = Duration::from_millis(30);
/// How often the page, the token and a session with no stream are looked at.
const BEAT: Duration = Duration::from_secs(1);
/// A page that is silent or stalled for this long is taken for lost.
const SILENCE: Duration = Duration::from_secs(15);

pub(super) struct Tab {
    token: Shown,
    socket: WebSocket,
    viewing: Viewing,
    screen: Screen,
    /// The request that is being carried out, by its id. The next is not read until it ends.
    doing: Option<BoxFuture<'static, (String, Answer<Done>)>>,
    heard: Instant,
}

enum Done {
    Nothing,
    /// Input was queued, so a stopped session is to start.
    Start,
    Older(Vec<HistoryItem>),
}

impl Tab {
    pub(super) fn new(console: Console, opening: Opening, token: Shown, socket: WebSocket) -> Self {
        let (viewing, screen) = (Viewing::new(console, opening), Screen::default());
        Self { token, socket, viewing, screen, doing: None, heard: Instant::now() }
    }

    /// Unless the page detaches, its viewer keeps its place for the grace period.
    pub(super) async fn run(mut self, lost_seat: &CancellationToken) -> Option<()> {
        let (mut beat, mut due) = (tokio::time::interval(BEAT), Instant::now());
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = lost_seat.cancelled() => return self.send(json!([{"op": "unseated"}])).await,
                _ = beat.tick() => {
                    let is_there = self.doing.is_some() || self.heard.elapsed() < SILENCE;
                    (is_there && self.viewing.console.settings.token.is(&self.token.0)).then_some(())?;
                    self.send(json!([])).await?;
                    self.deliver(Message::Ping(Default::default())).await?;
                }
                message = self.socket.recv(), if self.doing.is_none() => {
                    self.heard = Instant::now();
                    let Message::Text(text) = message?.ok()? else { continue };
                    match serde_json::from_str::<Asked>(&text).ok()? {
                        Asked { action: Action::Detach, .. } => return self.viewing.detach().await,
                        asked => {
                            let id = asked.id.clone();
                            self.doing = Some(self.viewing.begin(asked).map(|done| (id, done)).boxed());
                        }
                    }
                }
                Some((id, done)) = OptionFuture::from(self.doing.as_mut()) => {
                    (self.doing, self.heard) = (None, Instant::now());
                    let error = done.map(|done| self.viewing.finish(done, &mut self.screen)).err();
                    self.screen.push(json!({"op": "done", "id": id, "error": error.map(|it| it.markup().0)}));
                    self.viewing.is_stale = true;
                }
                () = tokio::time::sleep_until(due), if self.viewing.is_stale => {
                    let began = Instant::now();
                    self.viewing.draw(&mut self.screen);
                    due = Instant::now() + PACE.max(began.elapsed() * 8);
                    let changes = self.screen.take();
                    self.send(changes.into()).await?;
                }
                () = self.viewing.advance(&mut self.screen) => {}
            }
        }
    }

    async fn send(&mut self, changes: Value) -> Option<()> {
        self.deliver(Message::text(changes.to_string())).await
    }

    async fn deliver(&mut self, message: Message) -> Option<()> {
        tokio::time::timeout(SILENCE, self.socket.send(message)).await.ok()?.ok()
    }
}
