//! GitHub Copilot's CLI as a model provider. Internal.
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
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{ConverseResponse, ProviderToolFilter};
use serde_json::Value;

pub use self::cli::Copilot;
pub use self::github::GitHubHost;
pub use self::settings::{UNPACK_ONLY, environment};
use self::shared::Shared;

/// The model id with which GitHub chooses the model.
const AUTO_MODEL: &str = "auto";

/// The host's own say in what a CLI does.
pub trait Guard: Send + Sync {
    /// Whether a call of one of Copilot's own tools may run.
    fn allows(&self, tool: &str, input: &Value) -> bool;

    /// Notes a model request that was not sent, since it was for another place.
    fn refused(&self, origin: &str);
}

/// One conversation with a CLI.
pub struct Setup {
    /// The correlation id of the CLI's launch. A UUID, which also names its session.
    pub launch_id: String,
    pub model: Model,
    pub host: Host,
    /// Whose models the CLI uses. It is `None` exactly when the model has an endpoint.
    pub github: Option<GitHubHost>,
    pub instructions: String,
    pub tools: ProviderToolFilter,
    /// `COPILOT_HOME`. The CLI's shell can write below it, so nothing there is trusted.
    pub home: PathBuf,
    /// The same, but for this launch alone. The CLI reads a session's settings again at each message,
    /// so in a shared folder one session's shell could have another start a program.
    pub session_folder: PathBuf,
    pub working_directory: PathBuf,
    pub is_contained: bool,
    pub guard: Arc<dyn Guard>,
}

/// What the SDK starts in the CLI's place.
pub struct Starter {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

/// The caller's end of the main agent's conversation, or of a subagent's. Dropping it abandons the
/// agent's work.
pub struct Seat {
    shared: Shared,
    agent: String,
}

/// The way to the subagents of one CLI.
#[derive(Clone)]
pub struct Subagents(Shared);

impl Seat {
    /// False for a request that has no place in a running conversation.
    pub fn ask(&self, asked: Asked) -> bool {
        self.shared.change(|state| state.ask(&self.agent, asked))
    }

    /// Safe to cancel.
    pub async fn next(&self) -> Result<ConverseResponse, Error> {
        self.shared.until(|state| state.next_response(&self.agent)).await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.change(|state| state.leave(&self.agent));
    }
}

impl Subagents {
    /// `None` unless such a subagent has been announced, and has no conversation.
    pub fn join(&self, subagent_id: &str) -> Option<Seat> {
        let agent = self.0.change(|state| state.join(subagent_id))?;
        Some(Seat { shared: self.0.clone(), agent })
    }
}
