//! From merged trust profiles to what the kernel will enforce. Compiling only reads the disk.

use std::io;
use std::path::{Path, PathBuf};

use outrigger_trust::{Access, Mode, Network, PathRule, Trust};
use outrigger_wire::Code;
use serde_json::json;

use crate::grant::{Grant, intersect};
use crate::resolve::Resolved;
use crate::toolchains::Toolchains;
use crate::{Failure, Host};

const WORKING_DIRECTORY: &str = "${working-directory}";

/// The outcome of compiling. A policy that cannot be compiled is a [`Failure`] instead.
#[derive(Clone, Debug)]
pub enum Confinement {
    NotRequired,
    Required(Policy),
}

/// What a contained process may reach, before its program and private folders are added.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) grants: Vec<Grant>,
    /// The denied paths that exist.
    pub(crate) denied: Vec<PathBuf>,
    pub(crate) network: Network,
    /// Folders whose content a sandbox may have written.
    pub(crate) untrusted: Vec<PathBuf>,
    /// The one folder inside the node's home that the process may use.
    pub(crate) kept_folder: Option<PathBuf>,
    pub(crate) has_toolchains: bool,
}

/// What the placeholders of a profile stand for.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    pub working_directory: &'a Path,
    /// The node made the working directory for this session, inside its own home.
    pub is_kept_folder: bool,
    pub user_home: Option<&'a Path>,
    /// For a caller who is held to some folders: where the working directory, and each path that
    /// starts from it, must really be.
    pub roots: Option<&'a [String]>,
}

impl Confinement {
    pub fn compile(trust: &Trust, site: Site<'_>) -> Result<Self, Failure> {
        if !trust.requires_containment() {
            return Ok(Self::NotRequired);
        }
        let directory = site.resolve(WORKING_DIRECTORY, false)?.unwrap_or_default().path;
        let grants = match trust.paths() {
            Some(lists) => {
                lists
                    .fold(&|rules| site.granted(rules), &|mode, left, right| {
                        left?.merge(mode, right?)
                    })?
                    .grants
            }
            None => vec![Grant::write(directory.clone())],
        };

        let mut denied = Vec::new();
        for written in trust.denied_paths() {
            denied.extend(site.resolve(written, true)?.map(|resolved| resolved.path));
        }
        let untrusted = writable(&grants).map(Path::to_owned).chain([directory.clone()]).collect();
        Ok(Self::Required(Policy {
            grants,
            denied,
            network: trust.network(),
            untrusted,
            kept_folder: site.is_kept_folder.then_some(directory),
            has_toolchains: trust.wants_toolchains(),
        }))
    }
}

impl Policy {
    /// Grants nothing.
    pub(crate) fn closed() -> Self {
        let (grants, denied, untrusted) = Default::default();
        Self {
            grants,
            denied,
            network: Network::None,
            untrusted,
            kept_folder: None,
            has_toolchains: false,
        }
    }

    /// For a person on this machine.
    pub fn describe(&self, host: &Host) -> serde_json::Value {
        let toolchains =
            self.has_toolchains.then(|| Toolchains::find(host, &self.untrusted).readable);
        let grants =
            self.grants.iter().cloned().chain(toolchains.into_iter().flatten().map(Grant::read));
        let grants: Vec<_> = grants
            .map(|grant| json!({"path": grant.path.to_string_lossy(), "access": grant.access}))
            .collect();
        let denied: Vec<_> = self.denied.iter().map(|path| path.to_string_lossy()).collect();
        let network = match self.network {
            Network::None => "none",
            Network::Filtered => "filtered",
            Network::Open => "open",
        };
        json!({"grants": grants, "denied": denied, "network": network})
    }
}

/// Grants, and how each path of their profiles was resolved.
#[derive(Default)]
struct Granted {
    grants: Vec<Grant>,
    routes: Vec<Resolved>,
}

impl Granted {
    /// A union can make a folder writable that holds a link which the other side follows.
    fn merge(mut self, mode: Mode, other: Self) -> Result<Self, Failure> {
        self.grants = match mode {
            Mode::Restrictive => intersect(&self.grants, &other.grants),
            Mode::Permissive => [self.grants, other.grants].concat(),
        };
        self.routes.extend(other.routes);
        self.checked()
    }

    fn checked(self) -> Result<Self, Failure> {
        let escapes =
            |route: &&Resolved| writable(&self.grants).any(|folder| route.escapes(folder));
        let Some(route) = self.routes.iter().find(escapes) else { return Ok(self) };
        let advice = "A path of its profile is a link that leads out of a writable folder. Remove \
                      the link, or name its target in the profile.";
        Err(Failure::new(Code::LaunchFailed, advice, format!("{route:?}")))
    }
}

impl Site<'_> {
    fn granted(&self, rules: &[PathRule]) -> Result<Granted, Failure> {
        let mut granted = Granted::default();
        for rule in rules {
            if let Some(route) = self.resolve(&rule.source_path, rule.optional)? {
                granted.grants.push(Grant { path: route.path.clone(), access: rule.access_mode });
                granted.routes.push(route);
            }
        }
        granted.checked()
    }

    /// `None` if the path is `optional` and missing.
    fn resolve(&self, written: &str, optional: bool) -> Result<Option<Resolved>, Failure> {
        let path = self.absolute(written).ok_or_else(|| {
            let advice = "A path of its profile cannot be resolved. Start it with `/`, \
                          `${working-directory}` or, if the node has a `HOME`, `~`.";
            Failure::new(Code::UnsupportedPolicy, advice, written)
        })?;
        let resolved = match Resolved::new(&path) {
            Ok(resolved) => Ok(Some(resolved)),
            Err(error) if optional && error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(missing(&path, &error)),
        };
        // One answer for all that is outside, so that it does not tell what exists there.
        let is_inside = resolved.iter().flatten().any(|resolved| self.is_in_roots(&resolved.path));
        if self.roots.is_some() && written.starts_with(WORKING_DIRECTORY) && !is_inside {
            let advice = "Its working directory must be a folder inside your `working-roots` there, with no link that leads out.";
            return Err(Failure::new(
                Code::Unauthorized,
                advice,
                format!("{}: {resolved:?}", path.display()),
            ));
        }
        resolved
    }

    fn absolute(&self, written: &str) -> Option<PathBuf> {
        let written = Path::new(written);
        match (written.strip_prefix("~"), written.strip_prefix(WORKING_DIRECTORY)) {
            (Ok(rest), _) => self.user_home.map(|home| home.join(rest)),
            (_, Ok(rest)) => Some(self.working_directory.join(rest)),
            _ => written.is_absolute().then(|| written.to_owned()),
        }
    }

    fn is_in_roots(&self, path: &Path) -> bool {
        let written = self.roots.unwrap_or_default().iter().filter_map(|root| self.absolute(root));
        let roots = written.chain(self.is_kept_folder.then(|| self.working_directory.into()));
        roots.flat_map(|root| root.canonicalize()).any(|root| path.starts_with(root))
    }
}

fn writable(grants: &[Grant]) -> impl Iterator<Item = &Path> {
    grants.iter().filter(|grant| grant.access == Access::ReadWrite).map(|grant| &*grant.path)
}

fn missing(path: &Path, error: &io::Error) -> Failure {
    let advice = "A path of its profile does not exist there. Create it, or mark it `optional`.";
    Failure::new(Code::LaunchFailed, advice, format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests;
