//! GitHub Copilot's CLI as a model provider. This crate is internal.
//!
//! The CLI runs its own loop of model requests and tool calls. Each of them passes a hook, where it
//! is held until the conversation's caller asks for that step or decides on that call. So the caller
//! drives Copilot as it drives any model, and its history stays the record.

mod cli;
mod credential;
mod failure;
mod forward;
mod github;
mod home;
mod hooks;
mod settings;
mod shared;
mod stall;
mod state;
mod transcript;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use outrigger_manifest::Model;
use outrigger_models::Host;
use outrigger_wire::Error;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::{ConverseResponse, ProviderToolFilter};
use serde_json::Value;

pub use self::cli::Copilot;
pub use self::github::GitHubHost;
pub use self::settings::{UNPACK_ONLY, environment};
use self::shared::SharedState;

/// The model id with which GitHub chooses the model.
const AUTO_MODEL: &str = "auto";

/// The host's policy for what a CLI may do.
pub trait HostPolicy: Send + Sync {
    /// Whether a call of one of Copilot's own tools may run.
    fn allows(&self, tool: &str, input: &Value) -> bool;

    /// Records a model request that was not sent because it was for another origin.
    fn refused(&self, origin: &str);
}

/// The configuration of one CLI.
pub struct CliConfig {
    /// The correlation id of the CLI's launch. It is a UUID, and also names the CLI's session.
    pub launch_id: String,
    pub model: Model,
    pub host: Host,
    /// The GitHub host that serves the models. It is `None` exactly when the model has an endpoint.
    pub github: Option<GitHubHost>,
    pub instructions: String,
    pub tools: ProviderToolFilter,
    /// The CLI's `COPILOT_HOME`. Its shell can write there, so nothing in it is trusted.
    pub home: PathBuf,
    /// Like `home`, but for this launch alone. The CLI rereads a session's settings at each
    /// message, so in a shared folder one session's shell could make another start a program.
    pub session_folder: PathBuf,
    pub working_directory: PathBuf,
    pub is_contained: bool,
    pub guard: Arc<dyn HostPolicy>,
}

/// The command that the SDK runs to start the CLI.
pub struct CliCommand {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

/// The caller's end of the main agent's conversation, or of a subagent's. Dropping it abandons the
/// agent's work.
pub struct CopilotSession {
    shared: SharedState,
    agent: String,
}

/// Gives access to the subagents of one CLI.
#[derive(Clone)]
pub struct Subagents(SharedState);

impl CopilotSession {
    /// Handles a request. Returns false if it is not valid in a running conversation.
    pub fn ask(&self, request: Request) -> bool {
        self.shared.update(|state| state.handle_request(&self.agent, request))
    }

    /// Waits for the next response. It is safe to cancel.
    pub async fn next(&self) -> Result<ConverseResponse, Error> {
        self.shared.wait_for(|state| state.next_response(&self.agent)).await
    }
}

impl Drop for CopilotSession {
    fn drop(&mut self) {
        self.shared.update(|state| state.leave(&self.agent));
    }
}

impl Subagents {
    /// Returns `None` unless the subagent has been announced and has no conversation yet.
    pub fn join(&self, subagent_id: &str) -> Option<CopilotSession> {
        let agent = self.0.update(|state| state.join(subagent_id))?;
        Some(CopilotSession { shared: self.0.clone(), agent })
    }
}
