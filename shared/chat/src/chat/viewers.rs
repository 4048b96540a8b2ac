//! Viewers, and the runtime's life that hangs on them.

use std::time::Duration;

use outrigger_wire::v1::{AttachIntent, AttachRequest, Retention, StopReason, frame};
use outrigger_wire::{Code, limits};

use super::{Caller, Chat, Now, Refusal, refuse};
use crate::{Effect, ViewerId};

pub(super) struct Viewer {
    id: ViewerId,
    identity: String,
    token: String,
    /// Set once its connection is lost.
    pub(super) held_until: Option<Duration>,
}

/// What an attach comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attached {
    /// There is no runtime, so the viewer is not counted.
    Stopped,
    /// To a runtime that was there.
    Joined(ViewerId),
    /// A new epoch has begun. Its feed starts from [`Chat::snapshot`], before any further input.
    Started(ViewerId),
}

impl Chat {
    pub fn attach(
        &mut self,
        caller: &Caller,
        request: &AttachRequest,
        now: Now,
    ) -> Result<Attached, Refusal> {
        self.now = now;
        let owner = &request.expected_owner_machine_id;
        if !owner.is_empty() && *owner != self.head.owner_machine_id {
            return refuse(
                Code::OwnerMismatch,
                "Another machine owns the session. Read its status.",
            );
        }
        request.expected_generation.map_or(Ok(()), |expected| self.check_generation(expected))?;
        if request.attachment_token.len() > limits::NAME_BYTES {
            return refuse(Code::LimitExceeded, "An attachment token is limited to 128 bytes.");
        }
        match (request.intent(), self.head.is_running()) {
            (AttachIntent::Start, true) => {
                refuse(Code::Conflict, "The session is already running. Attach to it instead.")
            }
            (_, true) => self.admit(caller, &request.attachment_token).map(Attached::Joined),
            (AttachIntent::Unspecified | AttachIntent::Attach, false) => Ok(Attached::Stopped),
            (AttachIntent::Start | AttachIntent::StartOrAttach, false) => {
                let viewer = self.admit(caller, &request.attachment_token)?;
                self.launch_tools();
                self.head.epoch += 1;
                self.head.set_stop_reason(StopReason::Unspecified);
                Ok(Attached::Started(viewer))
            }
        }
    }

    /// A viewer's connection ended with no `detach`. Its place is held for a while.
    pub fn lose(&mut self, id: ViewerId, now: Now) {
        if let Some(viewer) = self.viewers.iter_mut().find(|viewer| viewer.id == id) {
            viewer.held_until = Some(now.elapsed + self.reconnect_grace);
        }
    }

    fn admit(&mut self, caller: &Caller, token: &str) -> Result<ViewerId, Refusal> {
        let is_back = self.release(caller, token);
        if self.viewers.len() >= limits::VIEWERS {
            return refuse(Code::LimitExceeded, "The session is at its limit of 1,024 viewers.");
        }
        self.connections += 1;
        let id = ViewerId(self.connections);
        let identity = caller.identity.clone();
        self.viewers.push(Viewer { id, identity, token: token.into(), held_until: None });
        if !is_back {
            self.retention_changed();
        }
        Ok(id)
    }

    /// Drops the caller's viewer with this token, and says whether there was one.
    pub(super) fn release(&mut self, caller: &Caller, token: &str) -> bool {
        let is_it = |viewer: &Viewer| viewer.token == token && viewer.identity == caller.identity;
        let Some(index) = self.viewers.iter().position(is_it).filter(|_| !token.is_empty()) else {
            return false;
        };
        self.output.effects.push(Effect::Release(self.viewers.swap_remove(index).id));
        true
    }

    pub(super) fn expire_viewers(&mut self) {
        let (before, now) = (self.viewers.len(), self.now.elapsed);
        self.viewers.retain(|viewer| viewer.held_until.is_none_or(|until| now < until));
        if self.viewers.len() != before {
            self.retention_changed();
        }
    }

    pub(super) fn retention_changed(&mut self) {
        self.emit(frame::Kind::RetentionChanged(self.retention()));
        if self.viewers.is_empty() && !self.head.continue_in_background {
            self.stop(StopReason::LastViewerLeft, self.now);
        }
    }

    pub(super) fn retention(&self) -> Retention {
        Retention {
            continue_in_background: self.head.continue_in_background,
            viewer_count: self.viewers.len() as u32,
        }
    }
}
