//! The ways in which a policy can be enforced.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use outrigger_trust::Network;
use serde::Deserialize;
use tokio::process::{Child, Command};

use crate::{Policy, shim};

/// The running program's own file, even after an upgrade has replaced it on disk.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";

/// An entry of `[sandbox] backends`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackendName {
    Mxc,
    Landlock,
}

impl BackendName {
    /// `None` for a back end that this version does not have.
    pub(crate) fn backend(self) -> Option<&'static dyn Backend> {
        match self {
            Self::Mxc => None,
            Self::Landlock => Some(&Landlock),
        }
    }
}

/// Puts the shim in a place where it can enforce a policy.
pub(crate) trait Backend: Sync {
    fn name(&self) -> &'static str;

    /// Why it cannot enforce the whole of `policy`, and what to do. The policy already holds every
    /// grant of the launch.
    fn lacks(&self, policy: &Policy) -> Option<&'static str>;

    /// What the policy means to allow, but will not work under it.
    fn caveat(&self, policy: &Policy) -> Option<&'static str>;

    /// Starts the shim, connected to `control`.
    fn spawn(&self, policy: &Policy, control: OwnedFd) -> io::Result<Child>;
}

/// The shim alone.
struct Landlock;

impl Backend for Landlock {
    fn name(&self) -> &'static str {
        "landlock"
    }

    fn lacks(&self, policy: &Policy) -> Option<&'static str> {
        let overlaps = |denied: &std::path::PathBuf| {
            let mut grants = policy.grants.iter();
            grants.any(|grant| denied.starts_with(&grant.path) || grant.path.starts_with(denied))
        };
        if policy.network == Network::Filtered {
            Some("`landlock` cannot filter the network. Use a profile with none, or an open one.")
        } else if policy.denied.iter().any(overlaps) {
            Some("`landlock` cannot deny a path inside a grant. Grant the paths beside it instead.")
        } else {
            None
        }
    }

    fn caveat(&self, policy: &Policy) -> Option<&'static str> {
        (policy.has_toolchains && rustix::process::geteuid().is_root()).then_some(
"As root, `landlock` refuses every change of a file's mode or times, so `git init`, `tar` and some builds \
             fail. Run the node as an ordinary user. A back end on bubblewrap lifts this, but this version has none.")
    }

    fn spawn(&self, _: &Policy, control: OwnedFd) -> io::Result<Child> {
        spawn_shim(control)
    }
}

/// Starts the shim as a plain child, with nothing but its control socket.
pub(crate) fn spawn_shim(control: OwnedFd) -> io::Result<Child> {
    Command::new(OWN_PROGRAM)
        .arg0("outrigger")
        .arg(shim::ARGUMENT)
        .env_clear()
        .current_dir("/")
        .stdin(control)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}
