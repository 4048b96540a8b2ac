//! What the kernel will enforce for one launch.

mod compile;
mod keys;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use outrigger_trust::{Access, Limits, Network};
use outrigger_wire::Code;

pub use self::compile::{CompileContext, CompiledPaths, LaunchTrust};
use crate::grant::Grant;
use crate::{Failure, protection};

/// The outcome of compiling. A policy that cannot be compiled is a [`Failure`] instead.
#[derive(Clone, Debug)]
pub enum Confinement {
    NotRequired,
    Required(Box<Policy>),
}

impl Confinement {
    pub fn may_write(&self, folder: &Path) -> bool {
        match self {
            Self::NotRequired => true,
            Self::Required(policy) => writable(&policy.grants).any(|at| folder.starts_with(at)),
        }
    }

    /// The paths that a process can neither read nor write, whether or not they exist.
    pub fn denied_paths(&self) -> Vec<PathBuf> {
        match self {
            Self::NotRequired => Vec::new(),
            Self::Required(policy) => [&policy.denied[..], &policy.absent].concat(),
        }
    }
}

/// What a contained process may reach.
#[derive(Clone, Debug)]
pub struct Policy {
    /// No grant is inside a denied path, except the folders that the node makes and keys that a
    /// profile names.
    pub(crate) grants: Vec<Grant>,
    /// The denied paths that exist.
    pub(crate) denied: Vec<PathBuf>,
    /// The denied paths that do not exist yet.
    pub(crate) absent: Vec<PathBuf>,
    pub(crate) protection: protection::Rules,
    pub(crate) limits: Limits,
    /// The links by which the grants were named.
    pub(crate) links: BTreeSet<PathBuf>,
    pub(crate) network: Network,
    /// Folders whose content a sandbox may have written.
    pub(crate) untrusted: Vec<PathBuf>,
    /// It holds the machine's keys, and so is always denied.
    pub(crate) node_home: PathBuf,
    /// The one folder inside the node's home that a profile may grant.
    pub(crate) kept_folder: Option<PathBuf>,
    pub(crate) has_toolchains: bool,
    /// Whether the proxy puts credentials into its requests, so that all must pass through that.
    pub(crate) has_credentials: bool,
    /// Whether a container image takes the place of the machine's system.
    pub(crate) has_image: bool,
}

impl Policy {
    /// Grants nothing.
    pub fn closed(node_home: PathBuf) -> Self {
        Self {
            grants: Vec::new(),
            denied: Vec::new(),
            absent: Vec::new(),
            protection: protection::Rules::default(),
            limits: Limits::default(),
            links: BTreeSet::new(),
            network: Network::None,
            untrusted: Vec::new(),
            node_home,
            kept_folder: None,
            has_toolchains: false,
            has_credentials: false,
            has_image: false,
        }
    }

    /// Adds the grants that are not inside a denied path.
    pub(crate) fn grant(&mut self, grants: impl IntoIterator<Item = Grant>) {
        let is_allowed = |grant: &Grant| !self.denied.iter().any(|at| grant.path.starts_with(at));
        self.grants.extend(grants.into_iter().filter(is_allowed));
    }

    pub(crate) fn is_granted(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| path.starts_with(&grant.path))
    }

    /// Returns the denied paths that a grant would show, without those that another of them hides.
    pub(crate) fn hidden(&self) -> impl Iterator<Item = &Path> {
        let all = || self.denied.iter().chain([&self.node_home]).map(PathBuf::as_path);
        let is_shown = move |path: &&Path| {
            let above =
                self.grants.iter().map(|grant| &grant.path).filter(|at| path.starts_with(at));
            let hides =
                |nearest, at: &Path| at != *path && path.starts_with(at) && at.starts_with(nearest);
            above.max().is_some_and(|nearest| !all().any(|at| hides(nearest, at)))
        };
        all().filter(is_shown)
    }

    /// Returns the profiles' denied paths that a grant shows, or would once they exist.
    pub(crate) fn denied_in_grants(&self) -> impl Iterator<Item = &Path> {
        let absent = self.absent.iter().map(PathBuf::as_path).filter(|path| self.is_granted(path));
        self.hidden().filter(|path| *path != self.node_home).chain(absent)
    }

    /// Returns the grants that only a broker may change.
    pub(crate) fn brokered(&self) -> &[PathBuf] {
        let is_needed = !self.protection.is_empty()
            || self.denied_in_grants().any(|path| self.protection.covers(path));
        if is_needed { &self.protection.roots } else { &[] }
    }

    pub(crate) fn check_node_home_hidden(&self) -> Result<(), Failure> {
        let is_kept = |path: &Path| self.kept_folder.iter().any(|kept| path.starts_with(kept));
        let exposes = |path: &&PathBuf| path.starts_with(&self.node_home) && !is_kept(path);
        let Some(path) = self.grants.iter().map(|grant| &grant.path).find(exposes) else {
            return Ok(());
        };
        let advice = "Its profile grants a part of Outrigger's home, which has the machine's keys. \
                      Use another working directory or grant.";
        Err(Failure::new(Code::ContainmentRequired, advice, path.display()))
    }
}

fn writable(grants: &[Grant]) -> impl Iterator<Item = &Path> {
    grants.iter().filter(|grant| grant.access == Access::ReadWrite).map(|grant| &*grant.path)
}

#[cfg(test)]
mod tests;
