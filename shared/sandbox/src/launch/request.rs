//! The description of a process to start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use outrigger_trust::Destination;
use tokio::net::unix::pipe;

use crate::{Confinement, EventSender, Host, Policy, Scratch, TerminalRequest};

/// What to run.
#[derive(Clone, Debug)]
pub enum Executable {
    /// The running executable itself.
    Own,
    /// A path, or a name to look up.
    Command(String),
    /// A command from a caller who must not gain a grant by naming a file.
    GuestCommand(String),
}

/// Paths below the node's home, one of which may be a contained process's `HOME` and keep its caches.
#[derive(Clone)]
pub struct PersistentHomes {
    /// This is used under a policy with `toolchains`.
    pub of_project: PathBuf,
    /// This is used for a package runner, whose cache no other server must be able to change.
    pub of_command: PathBuf,
}

/// A folder that the node keeps for a process, whatever its profile grants.
#[derive(Clone, Debug)]
pub struct NodeFolder {
    /// It must be absolute, and below the node's home.
    pub path: PathBuf,
    pub is_writable: bool,
    /// The scratch folder that holds it, if it is temporary. The launch keeps that alive until
    /// nothing is left that could make the folder again, even if the caller gives up first.
    pub scratch: Option<Arc<Scratch>>,
}

/// One process to start.
pub struct Launch {
    /// The correlation id of its lines in the log.
    pub id: String,
    pub executable: Executable,
    pub args: Vec<String>,
    /// These are added to a small fixed environment.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub confinement: Confinement,
    pub persistent_homes: Option<PersistentHomes>,
    /// Each is created if it is missing, and granted to a contained process.
    pub node_folders: Vec<NodeFolder>,
    /// The value of the proxy variables, for a process that makes its own connections.
    pub optional_proxy: Option<String>,
    /// The certificate, in PEM, of a CA with which its proxy ends TLS. Only a contained process can
    /// have one, and trusts it beside its usual roots.
    pub proxy_ca: Option<String>,
    /// Where its standard error goes. `None` sends it to the log.
    pub stderr: Option<pipe::Sender>,
    /// Contained launches with the same key have the same `TMPDIR`. They must have the same policy.
    pub scratch_key: Option<String>,
    /// Services whose connections come to the [`crate::Gateway`], if the process has a proxy.
    pub reach: Vec<Destination>,
    /// A service of the node's own on the host's loopback. The process reaches it as it does those
    /// of `reach`, even if its profile gives it no network.
    pub node_service: Option<Destination>,
    pub terminal: Option<TerminalRequest>,
    pub attendant: EventSender,
    /// The container image whose files it has in place of this machine's system.
    pub image: Option<String>,
}

impl Launch {
    pub fn new(id: String, executable: Executable, cwd: PathBuf, confinement: Confinement) -> Self {
        Self {
            id,
            executable,
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd,
            confinement,
            persistent_homes: None,
            node_folders: Vec::new(),
            optional_proxy: None,
            proxy_ca: None,
            stderr: None,
            scratch_key: None,
            reach: Vec::new(),
            node_service: None,
            terminal: None,
            attendant: EventSender::default(),
            image: None,
        }
    }

    /// Asks a program for its version, under a policy that grants it nothing.
    pub fn version_probe(id: String, executable: Executable, host: &Host) -> Self {
        let closed = Confinement::Required(Policy::closed(host.node_home.clone()).into());
        Self { args: vec!["--version".into()], ..Self::new(id, executable, "/".into(), closed) }
    }

    /// Copies the launch under another id, with nobody to ask and its standard error in the log.
    pub fn duplicate(&self, id: String) -> Self {
        Self {
            args: self.args.clone(),
            env: self.env.clone(),
            persistent_homes: self.persistent_homes.clone(),
            node_folders: self.node_folders.clone(),
            optional_proxy: self.optional_proxy.clone(),
            image: self.image.clone(),
            ..Self::new(id, self.executable.clone(), self.cwd.clone(), self.confinement.clone())
        }
    }
}
