//! A machine's node: its home and settings, the assembly of its services into a process, and the
//! starting, stopping and checking of that process. Internal.
//!
//! Nothing here parses arguments or prints. What the user should see is returned, or passed to a
//! `notify` callback as it happens.

pub mod background;
pub mod config;
pub mod console;
pub mod doctor;
pub mod environment;
pub mod error;
pub mod home;
mod identity;
mod join;
pub mod kept;
mod listeners;
pub mod machines;
mod notify;
mod options;
mod ports;
mod process;
pub mod protection;
mod services;
pub mod setup;
pub mod store;
pub mod user_unit;

pub use error::{NodeError, Result};
pub use join::{Joined, join};
pub use options::{ADDRESS_FORM, NodeOptions, split_address};
pub use process::{Progress, Ready, allow_many_connections, run, stop_signal};
