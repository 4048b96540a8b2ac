//! Completing a launch: its program, environment, private folders and back end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use outrigger_trust::Network;
use outrigger_wire::Code;

use super::{Executable, Host, Launch, OwnFolder};
use crate::backend::mounts::{self, Interior};
use crate::control::{Order, Rules};
use crate::grant::Grant;
use crate::installation::Finder;
use crate::resolve::Resolved;
use crate::scratch::Scratch;
use crate::shim::{self, keeper};
use crate::toolchains::{Toolchains, git_identity};
use crate::{Backend, Confinement, Failure, Policy, gateway, runners, system};

/// All that is needed to start the shim.
pub(super) struct Plan {
    pub(super) order: Order,
    /// Of our own program.
    pub(super) shim_arguments: Vec<OsString>,
    pub(super) contained: Option<Contained>,
    pub(super) scratch: Option<Scratch>,
    pub(super) own_folders: Vec<OwnFolder>,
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
    pub(super) fn new(launch: Launch, host: &Host, backends: &[Backend]) -> Result<Self, Failure> {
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
        let order = Order { program, args, env: BTreeMap::from(fixed), cwd, rules: None };
        let shim_arguments = vec![shim::ARGUMENT.into()];
        let own_folders = launch.own_folders.clone();
        let mut plan = Self { order, shim_arguments, contained: None, scratch: None, own_folders };

        match launch.confinement.clone() {
            Confinement::NotRequired => {
                host.user_home.iter().for_each(|home| plan.set("HOME", home.display()));
            }
            Confinement::Required(mut policy) => {
                plan.add_programs(&mut policy, &finder, host)?;
                let backend = Backend::choose(backends, &policy)?;
                let failed = |cause| Failure::setup(cause).under(Some(backend));
                plan.add_folders(&mut policy, &launch, host).map_err(failed)?;
                plan.enforce(policy, backend).map_err(failed)?;
            }
        }
        let proxy = match plan.has_gateway() {
            true => Some(format!("http://127.0.0.1:{}", gateway::PORT)),
            false => launch.optional_proxy,
        };
        plan.order.env.extend(launch.env);
        proxy.iter().for_each(|url| plan.point_to(url));
        Ok(plan)
    }

    pub(super) fn has_gateway(&self) -> bool {
        self.order.rules.iter().flat_map(|rules| &rules.interior).any(|it| it.has_gateway)
    }

    fn set(&mut self, variable: &str, value: impl ToString) {
        self.order.env.insert(variable.into(), value.to_string());
    }

    fn point_to(&mut self, proxy: &str) {
        let ours = self.has_gateway().then_some(gateway::PROXY_VARIABLE);
        gateway::USUAL_VARIABLES.into_iter().chain(ours).for_each(|name| self.set(name, proxy));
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
            let toolchains = Toolchains::find(host, &policy.untrusted);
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

    fn add_folders(&mut self, policy: &mut Policy, launch: &Launch, host: &Host) -> io::Result<()> {
        let scratch = Scratch::new(&host.launches(), &launch.id)?;
        let kept = match &launch.kept_homes {
            Some(kept) if self.runner().is_some() => Some(&kept.of_command),
            Some(kept) if policy.has_toolchains => Some(&kept.of_profiles),
            _ => None,
        };
        let home = kept.map_or_else(|| scratch.path.join("home"), |at| host.node_home.join(at));
        let tmp: PathBuf = scratch.path.join("tmp");
        for (variable, folder) in [("HOME", &home), ("TMPDIR", &tmp)] {
            fs::create_dir_all(folder)?;
            self.set(variable, folder.display());
            policy.grants.push(Grant::write(folder.clone()));
        }
        if let Some(home) = host.user_home.as_ref().filter(|_| policy.has_toolchains) {
            fs::write(tmp.join(".gitconfig"), git_identity(home))?;
            self.set("GIT_CONFIG_GLOBAL", tmp.join(".gitconfig").display());
        }
        policy.grants.extend(launch.own_folders.iter().map(OwnFolder::grant));
        self.scratch = Some(scratch);
        Ok(())
    }

    fn runner(&self) -> Option<&'static runners::Runner> {
        runners::find(self.order.program.as_deref()?, &self.order.args)
    }

    fn enforce(&mut self, policy: Policy, backend: Backend) -> io::Result<()> {
        // It would otherwise try for a minute before it gave up.
        let offline = self.runner().filter(|_| policy.network == Network::None);
        offline.iter().for_each(|runner| self.set(runner.offline_variable, true));
        let (caveat, is_offline_runner) = (backend.caveat(&policy), offline.is_some());
        self.contained = Some(Contained { backend, caveat, is_offline_runner });

        let table = (backend == Backend::Mxc).then(|| mounts::table(&policy));
        let interior = table.as_ref().map(|table| Interior::new(&policy, table)).transpose()?;
        if let Some(table) = &table {
            self.shim_arguments = keeper::arguments(table);
        }
        let has_sockets = interior.is_some() || policy.network == Network::Open;
        self.order.rules = Some(Rules { grants: policy.grants, has_sockets, interior });
        Ok(())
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
