//! Looking up who owns a session, and the errors for another owner's session or a failing store.

use outrigger_chat::Head;
use outrigger_store::{Custody, Found, Place, StoreError};
use outrigger_transport::Service;
use outrigger_wire::v1::OwnerRedirect;
use outrigger_wire::{Code, Error, MachineId, Operation, SessionId};

use crate::{OwnerState, no_such_session};

impl OwnerState {
    pub(crate) fn own_id(&self) -> &MachineId {
        self.store.machine_id()
    }

    /// Returns a machine's name for messages, or its id if the directory does not list it.
    pub(crate) fn name_of(&self, machine_id: &MachineId) -> String {
        let known = self.network.directory().find(machine_id.as_str()).ok().flatten();
        known.map_or_else(|| machine_id.to_string(), |machine| machine.name)
    }

    pub(crate) async fn find(
        &self,
        session: SessionId,
        operation: Operation,
    ) -> Result<Option<Found>, Error> {
        self.store.find(session).await.map_err(self.store_error(operation))
    }

    /// Finds a session, and fails unless this machine owns it.
    pub(crate) async fn find_held(
        &self,
        session: SessionId,
        operation: Operation,
    ) -> Result<(Custody, Head), Error> {
        match self.find(session, operation).await? {
            Some(Found { custody, head }) if custody.is_held_by(self.own_id()) => {
                Ok((custody, head.ok_or_else(|| no_such_session(operation))?))
            }
            other => Err(self.not_held_error(other.map(|found| found.custody).as_ref(), operation)),
        }
    }

    pub(crate) async fn head(
        &self,
        session: SessionId,
        operation: Operation,
    ) -> Result<Head, Error> {
        Ok(self.find_held(session, operation).await?.1)
    }

    /// Explains why a session in this custody cannot be used here, with a redirect if it has moved.
    pub(crate) fn not_held_error(&self, custody: Option<&Custody>, operation: Operation) -> Error {
        let Some(custody) = custody.filter(|custody| custody.known_owner().is_some()) else {
            return no_such_session(operation);
        };
        let name = self.name_of(&custody.owner);
        match (custody.place, custody.owner == *self.own_id()) {
            (Place::Leaving, _) => {
                let message = format!(
                    "The session is moving to `{name}`. If that lasts, `outrigger takeover {} --to {name}` finishes it.",
                    custody.root
                );
                operation.error(Code::Unavailable, message)
            }
            (Place::Gone, true) => no_such_session(operation),
            (Place::Here, true) => changed_hands(operation),
            (_, false) => {
                let known = self.network.directory().find(custody.owner.as_str()).ok().flatten();
                let mut presence = known.and_then(|machine| machine.presence).unwrap_or_default();
                let address = presence.addresses.remove(Service::Owner.name());
                let message = format!("`{name}` owns the session now. Ask there.");
                operation.error(Code::OwnerMismatch, message).redirecting(OwnerRedirect {
                    machine_id: custody.owner.to_string(),
                    generation: custody.generation.0,
                    address: address.unwrap_or_default(),
                    hub_urls: presence.hub_urls,
                })
            }
        }
    }

    pub(crate) fn store_error(&self, operation: Operation) -> impl Fn(StoreError) -> Error {
        move |error| {
            let name = self.network.name();
            let (code, message) = match (&error, self.store.is_shared(), error.is_full()) {
                (StoreError::Refused(custody), ..) => {
                    return self.not_held_error(custody.as_deref(), operation);
                }
                (StoreError::Unreachable(_), ..) => (
                    Code::Unavailable,
                    format!("`{name}` cannot reach its database. Run `outrigger doctor` there."),
                ),
                (StoreError::Damaged, ..) => (
                    Code::DataLoss,
                    format!(
                        "The store of `{name}` has found the session damaged. Attach again to see what is lost."
                    ),
                ),
                (_, true, true) => (
                    Code::InternalError,
                    format!("The disk of the database of `{name}` is full. Free some space."),
                ),
                (_, true, false) => (
                    Code::InternalError,
                    format!("The database of `{name}` failed. Run `outrigger doctor` there."),
                ),
                (_, false, true) => (
                    Code::InternalError,
                    format!("The disk of `{name}` is full. Free some space, and try again."),
                ),
                (_, false, false) => (
                    Code::InternalError,
                    format!("The store of `{name}` failed. Run `outrigger doctor` there."),
                ),
            };
            outrigger_telemetry::metrics().store_failure();
            operation.error(code, message).because(&error)
        }
    }
}

pub(crate) fn changed_hands(operation: Operation) -> Error {
    let message =
        "The session has changed hands meanwhile. `outrigger sessions` shows where it is.";
    operation.error(Code::GenerationMismatch, message)
}
