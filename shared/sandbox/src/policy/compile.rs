//! Compiles merged trust profiles into a policy. Compiling only reads the disk.

use std::io;
use std::path::{Path, PathBuf};

use outrigger_trust::paths::{
    ANY_DEPTH, GIT_CONTROL_FILES, GIT_DIRECTORY, REPOSITORY, WORKING_DIRECTORY,
};
use outrigger_trust::{Mode, PathRule, Trust};
use outrigger_wire::Code;

use super::{Confinement, Policy, keys, writable};
use crate::grant::{Grant, intersect};
use crate::protection::{self, Pattern, Protection};
use crate::repository::Repository;
use crate::resolve::{ABSENT, Resolved};
use crate::system::is_virtual;
use crate::{Failure, Host};

/// What the placeholders of a profile stand for.
#[derive(Clone, Copy, Debug)]
pub struct CompileContext<'a> {
    pub host: &'a Host,
    pub working_directory: &'a Path,
    /// The folder that the node keeps for this session inside its own home, if the working directory
    /// is that or in it.
    pub kept_folder: Option<&'a Path>,
    /// If set, the working directory and each path that starts from it must resolve to a place
    /// inside these folders.
    pub roots: Option<&'a [String]>,
}

/// The paths of the profiles that a caller names, resolved. It serves any number of launches.
#[derive(Clone, Debug)]
pub struct CompiledPaths {
    directory: Resolved,
    granted: Option<Granted>,
}

impl CompiledPaths {
    pub fn new(named: &Trust, context: CompileContext<'_>) -> Result<Self, Failure> {
        let directory = context.resolve(WORKING_DIRECTORY, false)?.unwrap_or_default();
        if context.kept_folder.is_some_and(|kept| !directory.path.starts_with(kept)) {
            let advice =
                "Its working directory has become a link that leads out of its working copy.";
            return Err(Failure::new(Code::LaunchFailed, advice, directory.path.display()));
        }
        Ok(Self { directory, granted: context.paths(named)? })
    }

    /// The working directory, with no link in it.
    pub fn directory(&self) -> &Path {
        &self.directory.path
    }

    /// Builds the policy of one launch. Denied paths are looked up now, so that one which has
    /// appeared since is hidden too.
    pub fn confinement(
        &self,
        LaunchTrust { all, imposed }: LaunchTrust<'_>,
        context: CompileContext<'_>,
    ) -> Result<Confinement, Failure> {
        if !all.requires_containment() {
            return Ok(Confinement::NotRequired);
        }
        let directory = &self.directory.path;
        let context = CompileContext { working_directory: directory, ..context };
        let Granted { grants, routes, named } =
            match (self.granted.clone(), context.paths(imposed)?) {
                (Some(named), Some(imposed)) => named.merge(Mode::Restrictive, imposed)?,
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) => {
                    Granted { grants: vec![Grant::write(directory.clone())], ..Default::default() }
                }
            };
        // Editors start their servers in `/` or `~`, which hold the installed programs too.
        let is_project = !context.holds_home(directory);
        if all.needs_project()
            && !is_project
            && grants.iter().any(|grant| directory.starts_with(&grant.path))
        {
            let advice = "Its working directory is the home folder or above it, and a built-in profile \
                          would grant all of that. Start in a project's folder, or give `--cwd`.";
            return Err(Failure::new(Code::ContainmentRequired, advice, directory.display()));
        }
        let project = is_project.then_some(&**directory);
        let (denied, absent) =
            context.denied(all, &grants)?.into_iter().partition(|path| path.exists());
        let mut policy = Policy {
            denied,
            absent,
            limits: all.limits(),
            links: routes
                .iter()
                .chain([&self.directory])
                .flat_map(|route| route.links.clone())
                .collect(),
            network: all.network(),
            untrusted: writable(&grants).chain(project).map(Path::to_owned).collect(),
            kept_folder: context.kept_folder.map(Path::to_owned),
            has_toolchains: all.wants_toolchains(),
            has_credentials: all.credentials().next().is_some(),
            ..Policy::closed(context.host.node_home.clone())
        };
        policy.grant(grants);
        context.deny_keys(&mut policy, &named)?;
        policy.protection = context.protection(all, &policy.grants)?;
        Ok(Confinement::Required(policy.into()))
    }
}

/// The profiles of one launch.
#[derive(Clone, Copy)]
pub struct LaunchTrust<'a> {
    /// The merge of the profiles that the caller named and those in `imposed`.
    pub all: &'a Trust,
    /// What the host adds to the named profiles.
    pub imposed: &'a Trust,
}

/// Grants, and how each path of their profiles was resolved.
#[derive(Clone, Debug, Default)]
struct Granted {
    grants: Vec<Grant>,
    routes: Vec<Resolved>,
    /// The paths that the profiles spell out, and not those that follow from the working directory.
    named: Vec<Grant>,
}

impl Granted {
    /// A union can make a folder writable that holds a link which the other side follows.
    fn merge(mut self, mode: Mode, other: Self) -> Result<Self, Failure> {
        let combine = |left: Vec<Grant>, right: Vec<Grant>| match mode {
            Mode::Restrictive => intersect(&left, &right),
            Mode::Permissive => [left, right].concat(),
        };
        self.grants = combine(self.grants, other.grants);
        self.named = combine(self.named, other.named);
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

impl CompileContext<'_> {
    /// Returns `None` if no profile lists any paths.
    fn paths(&self, trust: &Trust) -> Result<Option<Granted>, Failure> {
        let merge = |mode, left: Result<Granted, _>, right| left?.merge(mode, right?);
        trust.paths().map(|lists| lists.fold(&|rules| self.granted(rules), &merge)).transpose()
    }

    fn denied(&self, trust: &Trust, grants: &[Grant]) -> Result<Vec<PathBuf>, Failure> {
        let mut denied = Vec::new();
        for written in trust.denied_paths() {
            let Resolved { path, links } = match self.resolve(written, true)? {
                Some(resolved) => resolved,
                None => self.resolve_maybe_missing(written)?,
            };
            // Removing such a link would lift the denial at the next launch.
            let is_loose = links.iter().any(|link| writable(grants).any(|at| link.starts_with(at)));
            let overlaps =
                |grant: &Grant| path.starts_with(&grant.path) || grant.path.starts_with(&path);
            if is_loose && grants.iter().any(overlaps) {
                let advice = "A denied path of its profile is a link in a writable folder. Deny the \
                              link's target instead.";
                return Err(Failure::new(Code::LaunchFailed, advice, written));
            }
            denied.push(path);
        }
        Ok(denied)
    }

    /// A place that both a profile and the ceiling name stays granted.
    fn deny_keys(&self, policy: &mut Policy, named: &[Grant]) -> Result<(), Failure> {
        for place in self.host.user_home.iter().flat_map(|home| keys::places(home)) {
            let is_named = |path: &Path| {
                named
                    .iter()
                    .any(|grant| grant.path.starts_with(&place) && path.starts_with(&grant.path))
            };
            let is_unnamed_key =
                |grant: &Grant| grant.path.starts_with(&place) && !is_named(&grant.path);
            if self.working_directory.starts_with(&place)
                && policy.grants.iter().any(is_unnamed_key)
            {
                let advice = "Its working directory is one of the usual places of keys. Use another, \
                              or a profile that names it.";
                return Err(Failure::new(Code::ContainmentRequired, advice, place.display()));
            }
            policy.grants.retain(|grant| !is_unnamed_key(grant));
            if !is_named(&place) && policy.is_granted(&place) {
                if place.exists() { &mut policy.denied } else { &mut policy.absent }.push(place);
            }
        }
        Ok(())
    }

    fn protection(&self, trust: &Trust, grants: &[Grant]) -> Result<protection::Rules, Failure> {
        let mut rules = protection::Rules {
            roots: writable(grants).filter(|root| !is_virtual(root)).map(Path::to_owned).collect(),
            working_directory: self.working_directory.into(),
            ..Default::default()
        };
        for written in trust.protected_paths() {
            if written == GIT_CONTROL_FILES {
                rules.has_git = true;
                rules.repository = self.repository();
            } else if let Some((base, name)) = written.split_once(ANY_DEPTH) {
                let base =
                    self.resolve_maybe_missing(if base.is_empty() { "/" } else { base })?.path;
                rules.patterns.push(Pattern { base, name: Some(name.into()) });
            } else {
                let Resolved { path, links } = self.resolve_maybe_missing(written)?;
                let is_loose = |link: &PathBuf| writable(grants).any(|root| link.starts_with(root));
                rules
                    .patterns
                    .extend(links.into_iter().filter(is_loose).chain([path]).map(Pattern::fixed));
            }
        }
        Ok(rules)
    }

    /// A folder that the node keeps is in no repository but its own, wherever the node's home is.
    pub fn repository(&self) -> Option<Repository> {
        let found = Repository::around(&self.working_directory.canonicalize().ok()?)?;
        let may_widen_to = |path: &Path| match self.kept_folder {
            Some(kept) => path.starts_with(kept),
            None => {
                !self.holds_home(path)
                    && !path.starts_with(&self.host.node_home)
                    && (self.roots.is_none() || self.is_in_roots(path))
            }
        };
        (may_widen_to(&found.work_tree) && may_widen_to(&found.git_directory)).then_some(found)
    }

    /// Whether a folder is the user's home or above it, and so no project.
    pub fn holds_home(&self, folder: &Path) -> bool {
        self.host.user_home.as_deref().unwrap_or("/".as_ref()).starts_with(folder)
    }

    /// Returns a test of whether `trust` protects a path, were all of `top` writable.
    pub fn protected_paths(
        &self,
        trust: &Trust,
        top: &Path,
    ) -> Result<impl FnMut(&Path) -> bool + use<>, Failure> {
        let mut protection =
            Protection::new(self.protection(trust, &[Grant::write(top.to_owned())])?);
        Ok(move |path: &Path| protection.has_interest_in(path))
    }

    fn granted(&self, rules: &[PathRule]) -> Result<Granted, Failure> {
        let mut granted = Granted::default();
        for rule in rules {
            let direct = |path| Resolved { path, links: Vec::new() };
            let route = match rule.source_path.as_str() {
                REPOSITORY => self.repository().map(|found| direct(found.work_tree)),
                GIT_DIRECTORY => self.repository().map(|found| direct(found.git_directory)),
                written => self.resolve(written, rule.optional)?,
            };
            let Some(route) = route else { continue };
            let grant = Grant { path: route.path.clone(), access: rule.access_mode };
            if !rule.source_path.starts_with('$') {
                granted.named.push(grant.clone());
            }
            granted.grants.push(grant);
            granted.routes.push(route);
        }
        granted.checked()
    }

    /// Resolves a path that need not exist yet.
    fn resolve_maybe_missing(&self, written: &str) -> Result<Resolved, Failure> {
        let path = self.absolute(written).ok_or_else(|| unresolvable(written))?;
        Resolved::allowing_missing(&path).map_err(|error| missing(&path, &error))
    }

    /// Returns `None` if the path is `optional` and missing.
    fn resolve(&self, written: &str, optional: bool) -> Result<Option<Resolved>, Failure> {
        let path = self.absolute(written).ok_or_else(|| unresolvable(written))?;
        let resolved = match Resolved::new(&path) {
            Ok(resolved) => Ok(Some(resolved)),
            Err(error) if optional && ABSENT.contains(&error.kind()) => return Ok(None),
            Err(error) => Err(missing(&path, &error)),
        };
        // Every path outside the roots gets the same error, which hides what exists there.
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
            (Ok(rest), _) => self.host.user_home.as_ref().map(|home| home.join(rest)),
            (_, Ok(rest)) => Some(self.working_directory.join(rest)),
            _ => written.is_absolute().then(|| written.to_owned()),
        }
    }

    fn is_in_roots(&self, path: &Path) -> bool {
        let written = self.roots.unwrap_or_default().iter().filter_map(|root| self.absolute(root));
        let roots = written.chain(self.kept_folder.map(Path::to_owned));
        roots.flat_map(|root| root.canonicalize()).any(|root| path.starts_with(root))
    }
}

fn unresolvable(written: &str) -> Failure {
    let advice = "A path of its profile cannot be resolved. Start it with `/`, \
                  `${working-directory}` or, if the node has a `HOME`, `~`.";
    Failure::new(Code::UnsupportedPolicy, advice, written)
}

fn missing(path: &Path, error: &io::Error) -> Failure {
    let advice = "A path of its profile does not exist there. Create it, or mark it `optional`.";
    Failure::new(Code::LaunchFailed, advice, format!("{}: {error}", path.display()))
}
