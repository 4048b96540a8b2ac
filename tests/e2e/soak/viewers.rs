//! Viewers that record each frame as it came. The Rust client would hide a bad one behind an error.

use std::time::{Duration, Instant};

use fastrand::Rng;
use outrigger_chat::Mirror;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use super::owners::{GLANCE, Owners, pause};
use crate::support::*;

struct Connection<'a> {
    owners: &'a Owners,
    node: usize,
    asked: Instant,
    frames: Streaming<v1::AttachResponse>,
}

impl<'a> Connection<'a> {
    async fn open(owners: &'a Owners, request: v1::AttachRequest) -> Option<Self> {
        let (node, _) = owners.find().await;
        let request = v1::AttachRequest { session_id: owners.session_id.clone(), ..request };
        let asked = Instant::now();
        let frames = owners.within(GLANCE, owners.rpc(node).attach(request)).await?;
        Some(Self { owners, node, asked, frames })
    }

    /// The next frame. A snapshot in parts comes as one.
    async fn next(&mut self) -> Option<v1::Frame> {
        let mut parts = Mirror::default();
        loop {
            let frame = self.frames.message().await.ok()??.frame.unwrap();
            let Some(Seen::Snapshot(part)) = &frame.kind else { return Some(frame) };
            parts.apply(&frame).unwrap();
            if !part.more {
                let (state, place) = (parts.state().clone(), (frame.epoch, frame.sequence));
                self.owners.claim(self.node, state.generation, self.asked);
                // A stopped session's snapshot is numbered for its one viewer.
                if state.retention.unwrap().viewer_count > 0 {
                    self.owners.history().states.entry(place).or_insert_with(|| state.clone());
                }
                return Some(v1::Frame { kind: Some(Seen::Snapshot(state)), ..frame });
            }
        }
    }
}

/// How a viewer behaves, in milliseconds at most.
#[derive(Clone, Copy)]
pub(super) struct Habit {
    /// How long the viewer stays before it drops its connection and resumes.
    pub(super) stays: u64,
    /// How long the viewer waits before it reads from a new connection.
    pub(super) dawdles: u64,
}

/// Starts the session and follows it to a terminal frame, again and again.
pub(super) async fn watch(owners: &Owners, habit: Habit, mut random: Rng, end: &CancellationToken) {
    loop {
        let (token, mut view) = (random.u64(..).to_string(), Vec::<v1::Frame>::new());
        while !matches!(view.last(), Some(v1::Frame { kind: Some(Seen::SessionTerminal(_)), .. })) {
            pause(random.u64(..200)).await;
            let cursor =
                view.last().map(|it| v1::Cursor { epoch: it.epoch, sequence: it.sequence });
            let intent = cursor.map_or(AttachIntent::StartOrAttach, |_| AttachIntent::Attach);
            let request = v1::AttachRequest {
                intent: intent.into(),
                attachment_token: token.clone(),
                cursor,
                ..Default::default()
            };
            let Some(mut connection) = Connection::open(owners, request).await else { continue };
            pause(random.u64(..=habit.dawdles)).await;
            let stays = Duration::from_millis(random.u64(habit.stays / 2..habit.stays));
            let read = async {
                while let Some(frame) = connection.next().await {
                    view.push(frame);
                }
            };
            tokio::time::timeout(stays, read).await.unwrap_or_default();
        }
        owners.history().views.push(view);
        if end.is_cancelled() {
            return;
        }
    }
}

/// Takes snapshots, to which the other viewers' mirrors are then held.
pub(super) async fn glimpse(owners: &Owners, mut random: Rng) {
    loop {
        pause(random.u64(..2_000)).await;
        if let Some(mut connection) = Connection::open(owners, Default::default()).await {
            tokio::time::timeout(GLANCE, connection.next()).await.unwrap_or_default();
        }
    }
}
