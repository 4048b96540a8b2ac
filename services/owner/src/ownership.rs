//! Who owns a session: custody and leases in the store, the registry of the sessions that this
//! machine is serving, and takeover.
//!
//! Nothing here knows how turns are run. A driver is only something that serves a [`Mailbox`].

mod custody;
mod lease;
mod registry;
mod requests;
mod takeover;

pub(crate) use self::custody::changed_hands;
pub(crate) use self::lease::Lease;
pub(crate) use self::registry::{Mailbox, Registry};
pub(crate) use self::requests::{Arrival, DriverRequest, Envelope, Hold, HoldCommand, RuleChange};
pub(crate) use self::takeover::{HandoverRetries, hand_over, take_over};
