//! The task behind one tab. It reads frames and the page's requests, and draws at a steady pace.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::perform::FollowUp;
use super::requests::{Action, Request, TabParams};
use super::screen::Screen;
use super::viewer::TabViewer;
use crate::state::Console;
use crate::token::PresentedToken;
use crate::widgets::PageResult;

/// The shortest pause between two drawings. A slow drawing is followed by a longer one.
const MIN_DRAW_INTERVAL: Duration = Duration::from_millis(30);
/// How often the page is pinged and its token is checked.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A page that is silent or stalled for this long counts as disconnected.
const PAGE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Tab {
    token: PresentedToken,
    socket: WebSocket,
    viewer: TabViewer,
    screen: Screen,
    /// The request in progress, which yields its id. The next is not read until it ends.
    in_progress: Option<BoxFuture<'static, (String, PageResult<FollowUp>)>>,
    last_heard: Instant,
}

impl Tab {
    pub(super) fn new(
        console: Console,
        params: TabParams,
        token: PresentedToken,
        socket: WebSocket,
    ) -> Self {
        let viewer = TabViewer::new(console, params);
        let screen = Screen::default();
        Self { token, socket, viewer, screen, in_progress: None, last_heard: Instant::now() }
    }

    /// Unless the page detaches, its viewer keeps its place for the grace period.
    pub(super) async fn run(mut self, replaced: &CancellationToken) -> Option<()> {
        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        let mut next_draw = Instant::now();
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = replaced.cancelled() => return self.send(json!([{"op": "unseated"}])).await,
                _ = heartbeat.tick() => {
                    let is_connected = self.in_progress.is_some() || self.last_heard.elapsed() < PAGE_TIMEOUT;
                    if !is_connected || !self.viewer.console.settings.token.matches(&self.token.0) {
                        return None;
                    }
                    self.send(json!([])).await?;
                    self.deliver(Message::Ping(Default::default())).await?;
                }
                message = self.socket.recv(), if self.in_progress.is_none() => {
                    self.last_heard = Instant::now();
                    let Message::Text(text) = message?.ok()? else { continue };
                    match serde_json::from_str::<Request>(&text).ok()? {
                        Request { action: Action::Detach, .. } => return self.viewer.detach().await,
                        request => {
                            let id = request.id.clone();
                            self.in_progress = Some(self.viewer.begin(request).map(|done| (id, done)).boxed());
                        }
                    }
                }
                Some((id, done)) = OptionFuture::from(self.in_progress.as_mut()) => {
                    self.in_progress = None;
                    self.last_heard = Instant::now();
                    let error = done.map(|done| self.viewer.finish(done, &mut self.screen)).err();
                    self.screen.push(json!({"op": "done", "id": id, "error": error.map(|error| error.markup().0)}));
                    self.viewer.needs_draw = true;
                }
                () = tokio::time::sleep_until(next_draw), if self.viewer.needs_draw => {
                    let began = Instant::now();
                    self.viewer.draw(&mut self.screen);
                    next_draw = Instant::now() + MIN_DRAW_INTERVAL.max(began.elapsed() * 8);
                    let changes = self.screen.take();
                    self.send(changes.into()).await?;
                }
                () = self.viewer.advance(&mut self.screen) => {}
            }
        }
    }

    async fn send(&mut self, changes: Value) -> Option<()> {
        self.deliver(Message::text(changes.to_string())).await
    }

    async fn deliver(&mut self, message: Message) -> Option<()> {
        tokio::time::timeout(PAGE_TIMEOUT, self.socket.send(message)).await.ok()?.ok()
    }
}
