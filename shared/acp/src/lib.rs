//! Any agent that speaks the Agent Client Protocol (ACP), as a model provider. Internal.
//!
//! The agent runs its own turn. This crate reports that turn as a series of steps, each of which
//! ends with one call, so the caller drives the agent as it drives any model and its history stays
//! the record. A call for which the agent asks permission waits for the caller's decision.
//!
//! The agent's model requests and its calls of the caller's tools come to a [`Service`] on
//! loopback, which adds the key outside the sandbox.

mod call;
mod controls;
mod conversation;
mod failure;
mod history;
mod home;
mod rpc;
mod service;
mod setup;
mod turn;

use serde_json::Value;

pub use self::call::{SHELL, TOOL_NAMES};
pub use self::conversation::{AgentConfig, AgentConversation, AgentPipes};
pub use self::failure::Agent;
pub use self::home::{Home, Resumption, SignInStore};
pub use self::service::{Gateway, Service, ServiceLink};
pub use self::setup::{Access, Setup};

/// What the machine that runs an agent adds to the caller's own checks.
pub trait HostPolicy: Send + Sync {
    /// Whether a call of one of the agent's own tools may run.
    fn allows(&self, tool: &str, input: &Value) -> bool;
}
