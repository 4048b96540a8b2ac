//! Working copies and checkpoints. Internal.
//!
//! A folder that an agent can write is hostile, so git never runs in one. This crate reads and
//! writes such a folder itself, following no link, and keeps what it reads as *snapshots*: commits
//! in bare repositories of the node's own. Git stores, compares, merges and packs those.
//!
//! A [`Workspace`] is a session's folder, on the machine where its tools run. An [`Origin`] is the
//! user's folder from which a copy was made. All but the methods of the latter block.

mod checkout;
mod failure;
mod folder;
mod git;
mod merge;
mod object;
mod origin;
mod pack;
mod private;
mod scan;
mod snapshot;
mod storage;
mod store;
mod threads;
mod transfer;
mod workspace;

pub use self::failure::Failure;
use self::failure::Result;
pub use self::origin::{Origin, Project, PulledBranch, Pushed, Reviewer, ask_for_copy};
pub use self::scan::Scope;
pub use self::storage::{Storage, disk_usage, project_key};
pub use self::transfer::Link;
pub use self::workspace::Workspace;
