//! What a caller asks to have started.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use outrigger_trust::Destination;
use tokio::net::unix::pipe;

use super::Host;
use crate::{Attendant, Confinement, Policy, Scratch, TerminalRequest};

/// What to run.
#[derive(Clone, Debug)]
pub enum Executable {
    /// This very program.
    Own,
    /// A path, or a name to look up.
    Command(String),
    /// The same, from a caller who must not gain a grant by naming a file.
    GuestCommand(String),
}

/// Paths below the node's home, one of which may be a contained process's `HOME` and keep its caches.
#[derive(Clone)]
pub struct KeptHomes {
    /// For a policy with `toolchains`.
    pub of_project: PathBuf,
    /// For a package runner, whose cache no other server must be able to change.
    pub of_command: PathBuf,
}

/// A folder that the node keeps for a process, whatever its profile grants.
#[derive(Clone, Debug)]
pub struct OwnFolder {
    /// Absolute, and below the node's home.
    pub path: PathBuf,
    pub is_writable: bool,
    /// What it lies in, if it is to be thrown away. That is kept until the launch has left nothing
    /// that could make the folder again, even if its caller gives up first.
    pub scratch: Option<Arc<Scratch>>,
}

/// One process to start.
pub struct Launch {
    /// The correlation id of its lines in the log.
    pub id: String,
    pub executable: Executable,
    pub args: Vec<String>,
    /// Added to a small fixed environment.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub confinement: Confinement,
    pub kept_homes: Option<KeptHomes>,
    /// Each is created if it is missing, and granted to a contained process.
    pub own_folders: Vec<OwnFolder>,
    /// For the proxy variables of a process that dials by itself.
    pub optional_proxy: Option<String>,
    /// Where its standard error goes. `None`: to the log.
    pub stderr: Option<pipe::Sender>,
    /// Contained launches with the same key have the same `TMPDIR`. They must have the same policy.
    pub scratch_key: Option<String>,
    /// Services whose connections come to the [`crate::Gateway`], if the process has a proxy.
    pub reach: Vec<Destination>,
    pub terminal: Option<TerminalRequest>,
    pub attendant: Attendant,
}

impl Launch {
    /// With no argument, and nothing else of its own.
    pub fn new(id: String, executable: Executable, cwd: PathBuf, confinement: Confinement) -> Self {
        Self {
            id,
            executable,
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd,
            confinement,
            kept_homes: None,
            own_folders: Vec::new(),
            optional_proxy: None,
            stderr: None,
            scratch_key: None,
            reach: Vec::new(),
            terminal: None,
            attendant: Attendant::default(),
        }
    }

    /// Asks a program for its version, under a policy that grants it nothing.
    pub fn of_version(id: String, executable: Executable, host: &Host) -> Self {
        let closed = Confinement::Required(Policy::closed(host.node_home.clone()).into());
        Self { args: vec!["--version".into()], ..Self::new(id, executable, "/".into(), closed) }
    }

    /// The same once more, under another id, and with nobody to ask. Its standard error goes to the log.
    pub fn again(&self, id: String) -> Self {
        Self {
            args: self.args.clone(),
            env: self.env.clone(),
            kept_homes: self.kept_homes.clone(),
            own_folders: self.own_folders.clone(),
            optional_proxy: self.optional_proxy.clone(),
            ..Self::new(id, self.executable.clone(), self.cwd.clone(), self.confinement.clone())
        }
    }
}
