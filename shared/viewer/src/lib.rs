//! What every viewer of a session shows and does. The line printer, the terminal UI, the console and
//! editors only draw what this crate gives them, and send the commands that it builds.
//!
//! It has no I/O and no clock. There are three directions:
//!
//! - Frames in, events out: [`event::Tracker`].
//! - A snapshot in, a view out: [`transcript`], [`call`], [`status`], [`placement`], [`queue`],
//!   [`question`], [`commands`] and [`changes`].
//! - What a person wants in, a request out: [`intent::Intent`], [`queue::QueueEdit`] and
//!   [`launch::LaunchChoices`].
//!
//! Text from a session is untrusted. Unless a field says that it is revealed, the viewer that draws
//! it must escape it for its medium.

pub mod attachment;
pub mod call;
pub mod changes;
pub mod commands;
pub mod event;
pub mod format;
pub mod intent;
pub mod launch;
pub mod open_calls;
pub mod placement;
pub mod question;
pub mod queue;
pub mod setup;
pub mod status;
pub mod syntax;
#[cfg(test)]
mod tests;
pub mod transcript;
