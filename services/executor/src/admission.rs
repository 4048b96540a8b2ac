//! Whether this machine will host a component, and under which trust.

use outrigger_transport::Peer;
use outrigger_trust::{Host, Trust};
use outrigger_wire::v1::LaunchContext;
use outrigger_wire::{Code, Error, Operation, limits};
use uuid::Uuid;

use crate::Parts;

/// A launch that may go ahead.
pub(crate) struct Admitted {
    pub(crate) caller: Peer,
    pub(crate) session: Uuid,
    pub(crate) context: LaunchContext,
    pub(crate) trust: Trust,
}

impl Parts {
    /// Whom a launch is for. Only this machine's own services may speak for another.
    pub(crate) fn principal(&self, caller: Peer, on_behalf_of: &str) -> Result<Peer, Error> {
        if on_behalf_of.is_empty() {
            return Ok(caller);
        }
        Peer::parse(on_behalf_of).filter(|_| caller == *self.network.me()).ok_or_else(|| {
            let message = "Only a machine's own relay may launch on another's behalf.";
            Operation::Launch.error(Code::Unauthorized, message)
        })
    }

    /// Checks the caller, then reads each named profile from this machine's own catalog.
    pub(crate) fn admit(
        &self,
        caller: Peer,
        context: Option<LaunchContext>,
    ) -> Result<Admitted, Error> {
        let me = self.network.me();
        caller.check_launch_on(me)?;
        let context = context.unwrap_or_default();
        let (Ok(session), 1..=limits::NAME_BYTES) =
            (Uuid::try_parse(&context.session_id), context.component.len())
        else {
            let message = "A launch needs a `session_id` that is a UUID, and a `component` of 1 to 128 bytes.";
            return Err(Operation::Launch.error(Code::InvalidRequest, message));
        };
        let is_owner = caller.machine_id == me.machine_id;
        let host = Host { id: &me.machine_id, name: self.network.name(), is_owner };
        let trust = self.catalog.verify(&context.trust, host)?;
        Ok(Admitted { caller, session, context, trust })
    }
}
