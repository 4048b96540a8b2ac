//! Viewers, and how their presence keeps a session running.

use std::time::Duration;

use outrigger_wire::v1::{AttachIntent, AttachRequest, Retention, StopReason, frame};
use outrigger_wire::{Code, Generation, limits};

use super::{Caller, Chat, Now, Refusal, refuse};
use crate::{Effect, ViewerId};

/// Viewers are told of a mere change in their number at most this often.
const COUNT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_VIEWER_TOOLS: usize = 16;

pub(super) struct Viewer {
    id: ViewerId,
    pub(super) identity: String,
    pub(super) token: String,
    pub(super) tools: Vec<String>,
    pub(super) is_interactive: bool,
    /// A guest's viewer is not counted, and so does not keep the session running.
    is_guest: bool,
    /// Once the connection is lost, the viewer's place is kept until this time.
    pub(super) held_until: Option<Duration>,
}

/// The outcome of an attach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attached {
    /// There is no runtime, so the viewer is not counted.
    Stopped,
    /// The viewer has joined a session that was already running.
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
        if let Some(expected) = request.expected_generation {
            self.check_generation(Generation(expected))?;
        }
        let mut names = request.viewer_tools.iter().chain([&request.attachment_token]);
        if request.viewer_tools.len() > MAX_VIEWER_TOOLS
            || names.any(|name| name.len() > limits::NAME_BYTES)
        {
            let message =
                "A viewer may offer 16 tools. Their names and its token are limited to 128 bytes.";
            return refuse(Code::LimitExceeded, message);
        }
        let intent = if caller.is_guest { AttachIntent::Attach } else { request.intent() };
        match (intent, self.head.is_running()) {
            (AttachIntent::Start, true) => {
                refuse(Code::Conflict, "The session is already running. Attach to it instead.")
            }
            (_, true) => self.admit(caller, request).map(Attached::Joined),
            (AttachIntent::Unspecified | AttachIntent::Attach, false) => Ok(Attached::Stopped),
            (AttachIntent::Start | AttachIntent::StartOrAttach, false) => {
                let viewer = self.admit(caller, request)?;
                self.start(now);
                Ok(Attached::Started(viewer))
            }
        }
    }

    /// Begins a new epoch of a stopped session; see [`Attached::Started`].
    pub fn start(&mut self, now: Now) {
        self.now = now;
        self.launch_tools();
        self.head.epoch += 1;
        self.head.set_stop_reason(StopReason::Unspecified);
    }

    /// Starts a session that has just moved. Its viewers get the usual grace period to follow it.
    pub fn resume(&mut self, now: Now) {
        self.start(now);
        self.awaited_until = Some(now.elapsed + self.reconnect_grace);
    }

    /// A viewer's connection ended with no `detach`. Its place is held for a while.
    pub fn lose(&mut self, id: ViewerId, now: Now) {
        if let Some(viewer) = self.viewers.iter_mut().find(|viewer| viewer.id == id) {
            viewer.held_until = Some(now.elapsed + self.reconnect_grace);
        }
    }

    fn admit(&mut self, caller: &Caller, request: &AttachRequest) -> Result<ViewerId, Refusal> {
        let token = &request.attachment_token;
        let is_guest = caller.is_guest;
        let tools = if is_guest { Vec::new() } else { request.viewer_tools.clone() };
        let is_back = self.release(caller, token);
        if self.viewers.iter().filter(|viewer| viewer.is_guest == is_guest).count()
            >= limits::VIEWERS
        {
            return refuse(Code::LimitExceeded, "The session is at its limit of 1,024 viewers.");
        }
        self.connections += 1;
        self.awaited_until.take_if(|_| !is_guest);
        let id = ViewerId(self.connections);
        let identity = caller.identity.clone();
        let token = token.into();
        let is_interactive = request.interactive && !is_guest;
        self.viewers.push(Viewer {
            id,
            identity,
            token,
            tools,
            is_interactive,
            is_guest,
            held_until: None,
        });
        if !is_back {
            self.retention_changed();
        }
        Ok(id)
    }

    /// Drops the caller's viewer with this token, and says whether there was one.
    pub(super) fn release(&mut self, caller: &Caller, token: &str) -> bool {
        let is_match =
            |viewer: &Viewer| viewer.token == token && viewer.identity == caller.identity;
        let Some(index) = self.viewers.iter().position(is_match).filter(|_| !token.is_empty())
        else {
            return false;
        };
        self.output.effects.push(Effect::Release(self.viewers.remove(index).id));
        true
    }

    pub(super) fn expire_viewers(&mut self) {
        let before = self.viewers.len();
        let now = self.now.elapsed;
        self.viewers.retain(|viewer| viewer.held_until.is_none_or(|until| now < until));
        let is_given_up = self.awaited_until.take_if(|until| *until <= now).is_some();
        if self.viewers.len() != before || is_given_up {
            self.retention_changed();
        }
    }

    pub(super) fn retention_changed(&mut self) {
        self.show_retention();
        self.fail_unserved_calls();
        // A subagent is kept by its parent.
        let is_kept = self.head.continue_in_background || !self.head.ancestors.is_empty();
        if self.retention().viewer_count == 0 && !is_kept && self.awaited_until.is_none() {
            self.stop(StopReason::LastViewerLeft, self.now);
        }
    }

    pub(super) fn show_retention(&mut self) {
        if self.retention_due().is_some_and(|due| due <= self.now.elapsed) {
            self.shown_retention = (self.retention(), self.now.elapsed);
            self.emit(frame::Kind::RetentionChanged(self.retention()));
        }
    }

    /// Returns when viewers must be sent the retention, if it has changed.
    pub(super) fn retention_due(&self) -> Option<Duration> {
        let ((shown, at), now) = (self.shown_retention, self.retention());
        let in_essence = |held: Retention| (held.continue_in_background, held.viewer_count == 0);
        let wait =
            if in_essence(shown) == in_essence(now) { COUNT_INTERVAL } else { Duration::ZERO };
        (shown != now).then_some(at + wait)
    }

    /// Counts the session's own viewers, without those of its descendants or its guests.
    pub fn viewer_count(&self) -> u32 {
        self.viewers.iter().filter(|viewer| !viewer.is_guest).count() as u32
    }

    pub(super) fn retention(&self) -> Retention {
        Retention {
            continue_in_background: self.head.continue_in_background,
            viewer_count: self.viewer_count() + self.family.viewers,
        }
    }
}
