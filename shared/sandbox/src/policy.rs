//! From merged trust profiles to what the kernel will enforce. Compiling only reads the disk.

use std::io;
use std::path::{Path, PathBuf};

use outrigger_trust::{Access, Network, PathRule, Trust};
use outrigger_wire::Code;

use crate::Failure;
use crate::grant::{Grant, intersect};
use crate::resolve::Resolved;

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
}

/// What the placeholders of a profile stand for.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    pub working_directory: &'a Path,
    /// The node made the working directory for this session, inside its own home.
    pub is_kept_folder: bool,
    pub user_home: Option<&'a Path>,
}

impl Confinement {
    pub fn compile(trust: &Trust, site: Site<'_>) -> Result<Self, Failure> {
        if !trust.requires_containment() {
            return Ok(Self::NotRequired);
        }
        if trust.wants_toolchains() {
            let advice = "This version cannot grant `toolchains`. Choose another profile.";
            return Err(Failure::new(Code::UnsupportedPolicy, advice, "toolchains is set"));
        }
        let directory = Resolved::new(site.working_directory)
            .map_err(|error| missing(site.working_directory, &error))?
            .path;

        let lists = trust.path_lists().map(|rules| site.grants(rules));
        let lists = lists.collect::<Result<Vec<_>, _>>()?;
        let grants = lists.into_iter().reduce(|left, right| intersect(&left, &right));
        let grants = grants.unwrap_or_else(|| vec![Grant::write(directory.clone())]);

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
        }))
    }
}

impl Policy {
    /// Grants nothing.
    pub(crate) fn closed() -> Self {
        let (grants, denied, untrusted) = Default::default();
        Self { grants, denied, network: Network::None, untrusted, kept_folder: None }
    }
}

impl Site<'_> {
    fn grants(&self, rules: &[PathRule]) -> Result<Vec<Grant>, Failure> {
        let (mut grants, mut routes) = (Vec::new(), Vec::new());
        for rule in rules {
            if let Some(route) = self.resolve(&rule.source_path, rule.optional)? {
                grants.push(Grant { path: route.path.clone(), access: rule.access_mode });
                routes.push(route);
            }
        }
        match routes.iter().find(|route| writable(&grants).any(|folder| route.escapes(folder))) {
            None => Ok(grants),
            Some(route) => {
                let advice = "A path of its profile is a link that leads out of a writable \
                              folder. Remove the link, or name its target in the profile.";
                Err(Failure::new(Code::LaunchFailed, advice, format!("{route:?}")))
            }
        }
    }

    /// `None` if the path is `optional` and missing.
    fn resolve(&self, written: &str, optional: bool) -> Result<Option<Resolved>, Failure> {
        let written = Path::new(written);
        let path = match (written.strip_prefix("~"), written.strip_prefix("${working-directory}")) {
            (Ok(rest), _) => self.user_home.map(|home| home.join(rest)),
            (_, Ok(rest)) => Some(self.working_directory.join(rest)),
            _ => written.is_absolute().then(|| written.to_owned()),
        };
        let path = path.ok_or_else(|| {
            let advice = "A path of its profile cannot be resolved. Start it with `/`, \
                          `${working-directory}` or, if the node has a `HOME`, `~`.";
            Failure::new(Code::UnsupportedPolicy, advice, written.display())
        })?;
        match Resolved::new(&path) {
            Ok(resolved) => Ok(Some(resolved)),
            Err(error) if optional && error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(missing(&path, &error)),
        }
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
