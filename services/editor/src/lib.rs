//! Outrigger as an agent of the Agent Client Protocol (ACP), version 1. It makes an editor one more
//! viewer of sessions, so it launches nothing and confines nothing.
//!
//! [`serve`] reads the editor's requests, and gives each open session a future of its own. That
//! future turns the session's frames into ACP updates, and the editor's requests into commands.

mod calls;
mod connection;
mod errors;
mod feed;
mod launcher;
mod listing;
mod markdown;
mod message;
mod permission;
mod rpc;
mod session;
mod settings;

use agent_client_protocol::v1::schema as acp;

pub use self::connection::serve;
pub use self::launcher::{Launcher, SessionHandle};
