//! Completing a launch: its program, environment, private folders and back end.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use outrigger_trust::{Limits, Network};
use outrigger_wire::Code;

use super::{Executable, Host, Launch, OwnFolder, Sandbox};
use crate::backend::interior::{Fittings, Interior, TMP};
use crate::control::{Order, Rules};
use crate::gateway::{self, Exits};
use crate::grant::Grant;
use crate::installation::Finder;
use crate::limits::Limited;
use crate::resolve::Resolved;
use crate::scratch::Scratch;
use crate::toolchains::{Toolchains, git};
use crate::{Attendant, Backend, Confinement, Failure, Policy, runners, system};

/// All that is needed to start the shim.
pub(super) struct Plan {
    pub(super) order: Order,
    pub(super) contained: Option<Contained>,
    pub(super) scratch: Vec<Arc<Scratch>>,
    pub(super) own_folders: Vec<OwnFolder>,
    /// `None` if it has no network of its own.
    pub(super) exits: Option<Exits>,
    pub(super) limited: Option<Limited>,
    pub(super) attendant: Attendant,
}

/// How a process is confined.
#[derive(Clone, Copy, Debug)]
pub struct Contained {
    pub backend: Backend,
    /// What will not work under that.
    pub caveat: Option<&'static str>,
    /// It fetches its package when it starts, and has no network to do that on.
    pub is_offline_runner: bool,
}

impl Plan {
    /// Blocks on the disk.
    pub(super) fn new(launch: Launch, sandbox: &Sandbox) -> Result<Self, Failure> {
        let host = sandbox.host();
        for folder in &launch.own_folders {
            folder.create(host).map_err(Failure::setup)?;
        }
        let mut untrusted = match &launch.confinement {
            _ if matches!(launch.executable, Executable::GuestCommand(_)) => vec!["/".into()],
            Confinement::Required(policy) => policy.untrusted.clone(),
            Confinement::NotRequired => Vec::new(),
        };
        let writable = launch.own_folders.iter().filter(|folder| folder.is_writable);
        untrusted.extend(writable.map(|folder| folder.path.clone()));
        let finder = Finder {
            search_path: launch.env.get("PATH").unwrap_or(&host.search_path),
            cwd: &launch.cwd,
            user_home: host.user_home.as_deref(),
            untrusted: &untrusted,
        };
        let program = match &launch.executable {
            Executable::Own => None,
            Executable::Command(name) | Executable::GuestCommand(name) => {
                Some(find(&finder, name)?)
            }
        };
        let fixed = [("PATH".into(), host.search_path.clone()), ("LANG".into(), "C.UTF-8".into())];
        let (args, cwd) = (launch.args.clone(), launch.cwd.clone());
        let (env, terminal) = (BTreeMap::from(fixed), launch.terminal);
        let mut plan = Self {
            order: Order {
                program,
                args,
                env,
                cwd,
                rules: None,
                terminal,
                bounds: Default::default(),
            },
            contained: None,
            scratch: Vec::new(),
            own_folders: launch.own_folders.clone(),
            exits: None,
            limited: None,
            attendant: launch.attendant.clone(),
        };

        match launch.confinement.clone() {
            Confinement::NotRequired => {
                host.user_home.iter().for_each(|home| plan.set("HOME", home.display()));
                plan.limit(sandbox, Limits::default(), None)?;
            }
            Confinement::Required(mut policy) => {
                plan.add_programs(&mut policy, &finder, host)?;
                let broken: Vec<_> = sandbox.broken().iter().map(|(backend, _)| *backend).collect();
                let backend = Backend::choose(sandbox.working(), &broken, &policy)?;
                plan.limit(sandbox, policy.limits, Some(backend))?;
                let failed = |cause| Failure::setup(cause).under(Some(backend));
                plan.contain(*policy, backend, &launch, sandbox).map_err(failed)?;
            }
        }
        plan.order.env.extend(launch.env);
        if plan.exits.as_ref().is_some_and(|exits| !exits.is_empty()) {
            let proxy = format!("http://127.0.0.1:{}", gateway::PORT);
            plan.point_to(&proxy);
            plan.set(gateway::PROXY_VARIABLE, proxy);
        } else if let Some(proxy) = &launch.optional_proxy {
            plan.point_to(proxy);
        }
        Ok(plan)
    }

    fn limit(
        &mut self,
        sandbox: &Sandbox,
        stated: Limits,
        backend: Option<Backend>,
    ) -> Result<(), Failure> {
        let limited = sandbox.limiter.limit(stated, backend).map_err(|it| it.under(backend))?;
        self.order.bounds = limited.bounds.clone();
        self.limited = Some(limited);
        Ok(())
    }

    fn set(&mut self, variable: &str, value: impl ToString) {
        self.order.env.insert(variable.into(), value.to_string());
    }

    fn point_to(&mut self, proxy: &str) {
        gateway::USUAL_VARIABLES.into_iter().for_each(|name| self.set(name, proxy));
        self.set("NODE_USE_ENV_PROXY", 1);
    }

    /// The system's programs, the launch's own, and the toolchains.
    fn add_programs(
        &mut self,
        policy: &mut Policy,
        finder: &Finder<'_>,
        host: &Host,
    ) -> Result<(), Failure> {
        let mut found = self.order.program.as_ref().map_or_else(Default::default, |program| {
            finder.installation(program, &self.order.args)
        });
        if policy.has_toolchains {
            let toolchains = Toolchains::find(host, &policy.untrusted, finder.search_path);
            policy.grant(system::public_settings());
            found.readable.extend(toolchains.readable);
            found.links.extend(toolchains.links);
            toolchains.env.into_iter().for_each(|(name, value)| self.set(name, value));
        }
        policy.grant(system::grants().chain(found.readable.into_iter().map(Grant::read)));
        let searched = finder.search_path.split(':').map(Path::new).filter(|at| at.is_absolute());
        policy.links.extend(searched.flat_map(Resolved::new).flat_map(|route| route.links));
        policy.links.extend(found.links);
        let cwd = Resolved::new(&self.order.cwd).map_err(Failure::setup)?;
        policy.links.extend(cwd.links);
        self.order.cwd = cwd.path;
        policy.keep_out_of_home()
    }

    /// Makes the process's private folders, and completes its order.
    fn contain(
        &mut self,
        mut policy: Policy,
        backend: Backend,
        launch: &Launch,
        sandbox: &Sandbox,
    ) -> io::Result<()> {
        let host = sandbox.host();
        let private = Arc::new(Scratch::new(&host.launches(), &launch.id)?);
        let shared =
            launch.scratch_key.as_ref().map(|key| sandbox.shared.get(&host.launches(), key));
        let shared = shared.transpose()?.unwrap_or_else(|| private.clone());
        self.scratch = vec![private.clone(), shared.clone()];

        let kept = match &launch.kept_homes {
            Some(kept) if self.runner().is_some() => Some(&kept.of_command),
            Some(kept) if policy.has_toolchains => Some(&kept.of_project),
            _ => None,
        };
        let home = kept.map_or_else(|| private.path.join("home"), |at| host.node_home.join(at));
        let (tmp, git) = (shared.path.join("tmp"), private.path.join("git"));
        // A profile can grant the host's own `/tmp`.
        let has_own_tmp = backend == Backend::Mxc && !policy.is_granted(TMP.as_ref());
        self.set("HOME", home.display());
        self.set("TMPDIR", if has_own_tmp { TMP.as_ref() } else { tmp.as_path() }.display());
        let mut writable = vec![home];
        writable.extend((!has_own_tmp).then(|| tmp.clone()));
        writable.extend(policy.has_toolchains.then(|| git.clone()));
        writable.iter().chain([&tmp]).try_for_each(fs::create_dir_all)?;
        fs::set_permissions(&tmp, Permissions::from_mode(0o1777))?;
        if policy.has_toolchains {
            let config = git::copy_settings(host, &self.order.cwd, &policy.untrusted, &git)?;
            self.set("GIT_CONFIG_GLOBAL", config.display());
        }
        policy.grants.extend(writable.iter().cloned().map(Grant::write));
        policy.grants.extend(launch.own_folders.iter().map(OwnFolder::grant));
        writable.extend(launch.own_folders.iter().map(|it| it.path.clone()));
        policy.protection.set_aside = host.node_home.join("set-aside").join(&launch.id);

        let fittings = Fittings {
            cwd: &self.order.cwd,
            tmp: has_own_tmp.then_some(&tmp),
            own_folders: writable,
            reach: if policy.network == Network::None { &[] } else { &launch.reach },
            hosts_file: private.path.join("hosts"),
        };
        let services = fittings.reach.iter().cloned().map(Some);
        let exits = [None].into_iter().filter(|_| policy.network != Network::None).chain(services);
        self.exits = (backend == Backend::Mxc).then(|| exits.collect());
        let interior =
            (backend == Backend::Mxc).then(|| Interior::new(&policy, fittings)).transpose()?;
        self.enforce(policy, backend, interior);
        Ok(())
    }

    fn runner(&self) -> Option<&'static runners::Runner> {
        runners::find(self.order.program.as_deref()?, &self.order.args)
    }

    fn enforce(&mut self, policy: Policy, backend: Backend, interior: Option<Interior>) {
        // It would otherwise try for a minute before it gave up.
        let offline = self.runner().filter(|_| policy.network == Network::None);
        offline.iter().for_each(|runner| self.set(runner.offline_variable, true));
        let (caveat, is_offline_runner) = (backend.caveat(&policy), offline.is_some());
        self.contained = Some(Contained { backend, caveat, is_offline_runner });
        let has_sockets = interior.is_some() || policy.network == Network::Open;
        self.order.rules = Some(Rules { grants: policy.grants, has_sockets, interior });
    }
}

impl OwnFolder {
    fn create(&self, host: &Host) -> io::Result<()> {
        let is_below = self.path.starts_with(&host.node_home)
            && self.path != host.node_home
            && self.path.components().all(|part| part != Component::ParentDir);
        if !is_below {
            let path = self.path.display();
            return Err(io::Error::other(format!("{path} is not below the node's home")));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    fn grant(&self) -> Grant {
        let grant = if self.is_writable { Grant::write } else { Grant::read };
        grant(self.path.clone())
    }
}

pub(super) fn find(finder: &Finder<'_>, name: &str) -> Result<PathBuf, Failure> {
    finder.command(name).map_err(|error| {
        let advice = "Its command was not found. Install it there, or give its full path.";
        let cause = format!("{name}: {error}; PATH is {}", finder.search_path);
        Failure::new(Code::LaunchFailed, advice, cause)
    })
}
