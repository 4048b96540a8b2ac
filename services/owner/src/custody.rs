//! What a caller is told of a session that is not this owner's, and of a store that fails.

use outrigger_chat::Head;
use outrigger_store::{Custody, Found, Place, StoreError};
use outrigger_transport::Service;
use outrigger_wire::v1::OwnerRedirect;
use outrigger_wire::{Code, Error, Operation};
use uuid::Uuid;

use crate::{Parts, no_such_session};

impl Parts {
    pub(crate) fn own_id(&self) -> &str {
        &self.network.me().machine_id
    }

    /// For people to read. The id will do if the list of machines lacks it.
    pub(crate) fn name_of(&self, machine_id: &str) -> String {
        let known = self.network.directory().find(machine_id).ok().flatten();
        known.map_or_else(|| machine_id.into(), |machine| machine.name)
    }

    pub(crate) async fn find(
        &self,
        session: Uuid,
        operation: Operation,
    ) -> Result<Option<Found>, Error> {
        self.store.find(session).await.map_err(self.store_fault(operation))
    }

    /// A session that this machine owns.
    pub(crate) async fn held(
        &self,
        session: Uuid,
        operation: Operation,
    ) -> Result<(Custody, Head), Error> {
        match self.find(session, operation).await? {
            Some(Found { custody, head }) if custody.is_held_by(self.own_id()) => {
                Ok((custody, head.ok_or_else(|| no_such_session(operation))?))
            }
            other => Err(self.elsewhere(other.map(|found| found.custody).as_ref(), operation)),
        }
    }

    pub(crate) async fn head(&self, session: Uuid, operation: Operation) -> Result<Head, Error> {
        Ok(self.held(session, operation).await?.1)
    }

    /// Why a session in this custody cannot be used here as it was asked for.
    pub(crate) fn elsewhere(&self, custody: Option<&Custody>, operation: Operation) -> Error {
        let Some(custody) = custody.filter(|custody| !custody.owner.is_empty()) else {
            return no_such_session(operation);
        };
        let name = self.name_of(&custody.owner);
        match (custody.place, custody.owner == self.own_id()) {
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
                let known = self.network.directory().find(&custody.owner).ok().flatten();
                let mut presence = known.and_then(|it| it.presence).unwrap_or_default();
                let address = presence.addresses.remove(Service::Owner.name());
                let message = format!("`{name}` owns the session now. Ask there.");
                operation.error(Code::OwnerMismatch, message).redirecting(OwnerRedirect {
                    machine_id: custody.owner.clone(),
                    generation: custody.generation,
                    address: address.unwrap_or_default(),
                    hub_urls: presence.hub_urls,
                })
            }
        }
    }

    pub(crate) fn store_fault(&self, operation: Operation) -> impl Fn(StoreError) -> Error {
        move |error| {
            let name = self.network.name();
            let (code, message) = match (&error, self.store.is_shared(), error.is_full()) {
                (StoreError::Refused(custody), ..) => {
                    return self.elsewhere(custody.as_deref(), operation);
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
