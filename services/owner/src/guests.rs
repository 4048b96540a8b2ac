//! Which other users may see which of this owner's sessions, and what they are sent.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, stream};
use outrigger_transport::ResponseStream;
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::{AttachResponse, Guest, Information, Wait, WaitKind};
use outrigger_wire::{Error, Operation, SessionId};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{OwnerState, no_such_session};

/// For each guest, the root sessions that are shared with them. It is kept in memory, so that nothing
/// is looked up for anyone else. A session that has moved away stays in it, for the redirect.
#[derive(Default)]
pub struct GuestList(Mutex<HashMap<String, BTreeMap<SessionId, CancellationToken>>>);

/// A guest's right to one session.
pub(crate) struct Pass {
    pub(crate) guest: Guest,
    removed: CancellationToken,
}

impl GuestList {
    /// Records a session's guests, and ends the streams of any other.
    pub(crate) fn set(&self, root: SessionId, guests: &[Guest]) {
        let mut all = self.0.lock();
        all.retain(|user, roots| {
            if guests.iter().all(|guest| guest.user != *user)
                && let Some(removed) = roots.remove(&root)
            {
                removed.cancel();
            }
            !roots.is_empty()
        });
        for guest in guests {
            all.entry(guest.user.clone()).or_default().entry(root).or_default();
        }
    }

    pub(crate) fn roots_of(&self, user: &str) -> BTreeMap<SessionId, CancellationToken> {
        self.0.lock().get(user).cloned().unwrap_or_default()
    }
}

impl OwnerState {
    /// Fails as for a missing session, unless this one or its root is shared with `user`.
    pub(crate) async fn pass(
        &self,
        user: &str,
        session: SessionId,
        operation: Operation,
    ) -> Result<Pass, Error> {
        let missing = || no_such_session(operation).noting(format!("`{user}` is not its guest"));
        let mut roots = self.guests.roots_of(user);
        let root = if roots.is_empty() || roots.contains_key(&session) {
            session
        } else {
            self.find(session, operation).await.ok().flatten().ok_or_else(missing)?.custody.root
        };
        let removed = roots.remove(&root).ok_or_else(missing)?;
        let guest = self.head(root, operation).await?.guest(user).ok_or_else(missing)?.clone();
        Ok(Pass { guest, removed })
    }
}

/// Changes frames to what a guest sees: that the owning user is asked, but no question to answer.
struct GuestView {
    guest: Guest,
    owning_user: String,
    open_modals: usize,
}

impl GuestView {
    fn wait(&self) -> Option<Wait> {
        let kind = WaitKind::OwningUser.into();
        (self.open_modals > 0).then(|| Wait { kind, ..Default::default() })
    }

    fn adapt_information(&mut self, information: &mut Information) {
        if let Some(now) = information.guests.iter().find(|guest| guest.user == self.guest.user) {
            self.guest = now.clone();
        }
        information.shared_by.clone_from(&self.owning_user);
        information.accepts_user_input &= self.guest.may_steer;
    }

    fn adapt(&mut self, frame: &mut Kind) {
        match frame {
            Kind::Snapshot(snapshot) => {
                if let Some(information) = &mut snapshot.information {
                    self.open_modals = 0;
                    self.adapt_information(information);
                }
                self.open_modals += snapshot.modals.drain(..).count();
                snapshot.wait = self.wait().or(snapshot.wait.take());
            }
            Kind::InformationChanged(information) => self.adapt_information(information),
            Kind::ModalRaised(_) | Kind::ModalDismissed(_) => {
                let change = if matches!(frame, Kind::ModalRaised(_)) { 1 } else { -1 };
                self.open_modals = self.open_modals.saturating_add_signed(change);
                *frame = Kind::WaitChanged(self.wait().unwrap_or_default());
            }
            _ => {}
        }
    }
}

impl Pass {
    /// Returns the guest's side of a viewer's stream, which fails as soon as they are removed.
    pub(crate) fn watch(
        self,
        frames: ResponseStream<AttachResponse>,
        owning_user: &str,
    ) -> ResponseStream<AttachResponse> {
        let Self { guest, removed } = self;
        let mut view = GuestView { guest, owning_user: owning_user.into(), open_modals: 0 };
        let adapted = frames.map(move |response| {
            let mut response = response?;
            if let Some(kind) = response.frame.as_mut().and_then(|frame| frame.kind.as_mut()) {
                view.adapt(kind);
            }
            Ok(response)
        });
        let until_removed = adapted.take_until(removed.clone().cancelled_owned());
        let refusal = stream::iter([removed])
            .filter(|removed| std::future::ready(removed.is_cancelled()))
            .map(|_| Err(no_such_session(Operation::Attach).into()));
        until_removed.chain(refusal).boxed()
    }
}
