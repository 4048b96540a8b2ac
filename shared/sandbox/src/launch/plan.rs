//! Completing a launch: its program, environment, private folders and back end.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use outrigger_trust::Network;
use outrigger_wire::Code;
use tempfile::TempDir;

use super::{Executable, Host, Launch};
use crate::backend::Backend;
use crate::control::{Order, Rules};
use crate::grant::Grant;
use crate::installation::Finder;
use crate::toolchains::{Toolchains, git_identity};
use crate::{BackendName, Confinement, Failure, Policy, system};

/// All that is needed to start the shim.
pub(super) struct Plan {
    pub(super) order: Order,
    pub(super) contained: Option<(&'static dyn Backend, Policy)>,
    pub(super) private: Option<TempDir>,
}

impl Plan {
    /// Blocks on the disk.
    pub(super) fn new(
        launch: Launch,
        host: &Host,
        backends: &[&'static dyn Backend],
    ) -> Result<Self, Failure> {
        let Launch { id, executable, args, env: own_env, cwd, confinement, kept_home } = launch;
        let untrusted = match &confinement {
            _ if matches!(executable, Executable::GuestCommand(_)) => vec!["/".into()],
            Confinement::Required(policy) => policy.untrusted.clone(),
            Confinement::NotRequired => Vec::new(),
        };
        let finder = Finder {
            search_path: own_env.get("PATH").unwrap_or(&host.search_path),
            cwd: &cwd,
            user_home: host.user_home.as_deref(),
            untrusted: &untrusted,
        };
        let program = match executable {
            Executable::Own => None,
            Executable::Command(name) | Executable::GuestCommand(name) => {
                Some(finder.command(&name).map_err(|error| {
                    let advice =
                        "Its command was not found. Install it there, or give its full path.";
                    let cause = format!("{name}: {error}; PATH is {}", finder.search_path);
                    Failure::new(Code::LaunchFailed, advice, cause)
                })?)
            }
        };

        let mut env =
            BTreeMap::from([("PATH", host.search_path.clone()), ("LANG", "C.UTF-8".into())]);
        let (rules, contained, private) = match confinement {
            Confinement::NotRequired => {
                env.extend(host.user_home.iter().map(|home| ("HOME", home.display().to_string())));
                (Rules::Unconfined, None, None)
            }
            Confinement::Required(mut policy) => {
                let installation = program.iter().flat_map(|file| finder.readable(file, &args));
                policy.grants.extend(system::grants().chain(installation.map(Grant::read)));
                let toolchains = match policy.has_toolchains {
                    true => Toolchains::find(host, &policy.untrusted),
                    false => Toolchains::default(),
                };
                policy.grants.extend(toolchains.readable.into_iter().map(Grant::read));
                env.extend(toolchains.env);
                keep_out_of_home(&policy, host)?;
                let private = TempDir::with_prefix_in(format!("{id}."), host.launches())
                    .map_err(Failure::setup)?;
                let kept_home = kept_home
                    .filter(|_| policy.has_toolchains)
                    .map(|kept| host.node_home.join(kept));
                let home = kept_home.unwrap_or_else(|| private.path().join("home"));
                for (variable, folder) in [("HOME", home), ("TMPDIR", private.path().join("tmp"))] {
                    fs::create_dir_all(&folder).map_err(Failure::setup)?;
                    env.insert(variable, folder.display().to_string());
                    policy.grants.push(Grant::write(folder));
                }
                if let Some(home) = host.user_home.as_ref().filter(|_| policy.has_toolchains) {
                    let file = private.path().join("tmp/.gitconfig");
                    fs::write(&file, git_identity(home)).map_err(Failure::setup)?;
                    env.insert("GIT_CONFIG_GLOBAL", file.display().to_string());
                }
                let network = policy.network == Network::Open;
                let rules = Rules::Contained { grants: policy.grants.clone(), network };
                (rules, Some((choose(backends, &policy)?, policy)), Some(private))
            }
        };
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(own_env);
        let order = Order { program, args, env: env.collect(), cwd, confinement: rules };
        Ok(Self { order, contained, private })
    }
}

impl Policy {
    /// Whether a launch could enforce it, if these back ends work. Nothing is started.
    pub fn check(&self, host: &Host, backends: &[BackendName]) -> Result<(), Failure> {
        let backends: Vec<_> = backends.iter().filter_map(|name| name.backend()).collect();
        keep_out_of_home(self, host).and_then(|()| choose(&backends, self)).map(drop)
    }
}

/// The node's home holds its keys. No back end of this version can hide it inside a grant.
fn keep_out_of_home(policy: &Policy, host: &Host) -> Result<(), Failure> {
    let is_kept = |path: &PathBuf| policy.kept_folder.iter().any(|kept| path.starts_with(kept));
    let exposes = |path: &&PathBuf| {
        host.node_home.starts_with(path) || (path.starts_with(&host.node_home) && !is_kept(path))
    };
    let Some(path) = policy.grants.iter().map(|grant| &grant.path).find(exposes) else {
        return Ok(());
    };
    let advice = "Its profile grants a folder that overlaps Outrigger's home, which has the \
                  machine's keys. Use a narrower working directory or grant.";
    let cause = format!("{} overlaps {}", path.display(), host.node_home.display());
    Err(Failure::new(Code::ContainmentRequired, advice, cause))
}

/// The first back end that can enforce the whole policy.
fn choose(
    backends: &[&'static dyn Backend],
    policy: &Policy,
) -> Result<&'static dyn Backend, Failure> {
    let mut advice = "No sandbox back end works there. `landlock` needs Linux 6.12 or later with \
                      Landlock enabled, and a place in `[sandbox] backends`.";
    for backend in backends {
        match backend.lacks(policy) {
            None => return Ok(*backend),
            Some(lack) => advice = lack,
        }
    }
    Err(Failure::new(Code::ContainmentRequired, advice, format!("no back end fits {policy:?}")))
}
