//! The parts of the page that are fetched whole.

mod entity;
mod launch;
mod launchpad;
mod machines;
mod sessions;
mod setup;
mod takeover;

pub(crate) use self::entity::entity;
pub(crate) use self::launch::{launch, preview};
pub(crate) use self::launchpad::launchpad;
pub(crate) use self::machines::machines;
pub(crate) use self::sessions::{delete, rename, sessions};
pub(crate) use self::setup::{models, remember};
pub(crate) use self::takeover::takeover;
