//! Completing a launch: its program, environment, private folders and back end.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use outrigger_trust::{Limits, Network};
use outrigger_wire::Code;

use super::{Executable, Launch, NodeFolder, Sandbox};
use crate::backend::interior::{InteriorOptions, MxcLayout, PROXY_PORT, TMP};
use crate::certificates::{self, TrustedRoots};
use crate::control::{SandboxRules, SpawnSpec};
use crate::gateway::{self, GatewayPorts};
use crate::grant::Grant;
use crate::host::{Host, find_program};
use crate::installation::Finder;
use crate::limits::TreeLimits;
use crate::resolve::Resolved;
use crate::scratch::Scratch;
use crate::toolchains::{Toolchains, git};
use crate::{Backend, Confinement, EventSender, Failure, Image, Policy, runners, system};

/// All that is needed to start the shim.
pub(super) struct Plan {
    pub(super) spec: SpawnSpec,
    pub(super) contained: Option<Contained>,
    pub(super) scratch: Vec<Arc<Scratch>>,
    pub(super) node_folders: Vec<NodeFolder>,
    /// `None` means that the process has no network of its own.
    pub(super) exits: Option<GatewayPorts>,
    pub(super) tree_limits: Option<TreeLimits>,
    pub(super) attendant: EventSender,
    pub(super) image: Option<Image>,
}

/// How a process is confined.
#[derive(Clone, Copy, Debug)]
pub struct Contained {
    pub backend: Backend,
    /// What the policy allows, but will fail under that back end.
    pub caveat: Option<&'static str>,
    /// Whether it fetches its package when it starts, but has no network.
    pub is_offline_runner: bool,
}

impl Plan {
    /// Blocks on the disk.
    pub(super) fn new(
        launch: Launch,
        image: Option<Image>,
        sandbox: &Sandbox,
    ) -> Result<Self, Failure> {
        let host = sandbox.host();
        for folder in &launch.node_folders {
            folder.create(host).map_err(Failure::setup)?;
        }
        let mut untrusted = match &launch.confinement {
            _ if matches!(launch.executable, Executable::GuestCommand(_)) => vec!["/".into()],
            Confinement::Required(policy) => policy.untrusted.clone(),
            Confinement::NotRequired => Vec::new(),
        };
        let writable = launch.node_folders.iter().filter(|folder| folder.is_writable);
        untrusted.extend(writable.map(|folder| folder.path.clone()));
        let finder = Finder {
            search_path: launch.env.get("PATH").unwrap_or(&host.search_path),
            cwd: &launch.cwd,
            user_home: host.user_home.as_deref(),
            untrusted: &untrusted,
        };
        let command = match &launch.executable {
            Executable::Own => None,
            Executable::Command(name) | Executable::GuestCommand(name) => Some(name.as_str()),
        };
        let program = command
            .filter(|_| image.is_none())
            .map(|name| find_program(&finder, name))
            .transpose()?;
        let fixed = [("PATH".into(), host.search_path.clone()), ("LANG".into(), "C.UTF-8".into())];
        let mut plan = Self {
            spec: SpawnSpec {
                program,
                args: launch.args.clone(),
                env: BTreeMap::from(fixed),
                cwd: launch.cwd.clone(),
                rules: None,
                terminal: launch.terminal,
                bounds: Default::default(),
            },
            contained: None,
            scratch: Vec::new(),
            node_folders: launch.node_folders.clone(),
            exits: None,
            tree_limits: None,
            attendant: launch.attendant.clone(),
            image,
        };

        match launch.confinement.clone() {
            Confinement::NotRequired if launch.proxy_ca.is_some() => {
                return Err(Failure::setup("a process with credentials must be contained"));
            }
            Confinement::NotRequired => {
                if let Some(home) = &host.user_home {
                    plan.set("HOME", home.display());
                }
                plan.limit(sandbox, Limits::default(), None)?;
            }
            Confinement::Required(mut policy) => {
                match &plan.image {
                    Some(image) => {
                        plan.spec.cwd = policy.resolve_cwd(&plan.spec.cwd)?;
                        image.complete(&mut plan.spec, command, &launch.env)?;
                        policy.has_image = true;
                        policy.grant(
                            system::grants().filter(|grant| system::is_kernels(&grant.path)),
                        );
                    }
                    None => plan.add_programs(&mut policy, &finder, host)?,
                }
                policy.check_node_home_hidden()?;
                let backend = sandbox.backend_for(&policy)?;
                if launch.node_service.is_some()
                    && (backend, policy.network) == (Backend::Landlock, Network::None)
                {
                    let advice = format!(
                        "With no network, `landlock` cannot let it reach the node. {}",
                        Backend::Mxc.remedy()
                    );
                    return Err(Failure::new(
                        Code::ContainmentRequired,
                        advice,
                        "no way to the node",
                    ));
                }
                plan.limit(sandbox, policy.limits, Some(backend))?;
                let failed = |cause| Failure::setup(cause).under(Some(backend));
                plan.contain(*policy, backend, &launch, sandbox).map_err(failed)?;
            }
        }
        let is_replaced =
            |name: &str| launch.proxy_ca.is_some() && certificates::VARIABLES.contains(&name);
        plan.spec.env.extend(launch.env.into_iter().filter(|(name, _)| !is_replaced(name)));
        if plan.exits.as_ref().is_some_and(|exits| !exits.is_empty()) {
            let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
            plan.set_proxy(&proxy);
            plan.set(gateway::PROXY_VARIABLE, proxy);
        } else if let Some(proxy) = &launch.optional_proxy {
            plan.set_proxy(proxy);
        }
        Ok(plan)
    }

    fn limit(
        &mut self,
        sandbox: &Sandbox,
        stated: Limits,
        backend: Option<Backend>,
    ) -> Result<(), Failure> {
        let tree_limits =
            sandbox.limiter.limit(stated, backend).map_err(|failure| failure.under(backend))?;
        self.spec.bounds = tree_limits.bounds.clone();
        self.tree_limits = Some(tree_limits);
        Ok(())
    }

    fn set(&mut self, variable: &str, value: impl ToString) {
        self.spec.env.insert(variable.into(), value.to_string());
    }

    fn set_proxy(&mut self, proxy: &str) {
        for name in gateway::STANDARD_PROXY_VARIABLES {
            self.set(name, proxy);
        }
        self.set("NODE_USE_ENV_PROXY", 1);
    }

    /// Grants the system's programs, the launch's own, and the toolchains.
    fn add_programs(
        &mut self,
        policy: &mut Policy,
        finder: &Finder<'_>,
        host: &Host,
    ) -> Result<(), Failure> {
        let mut found =
            self.spec.program.as_ref().map_or_else(Default::default, |program| {
                finder.installation(program, &self.spec.args)
            });
        if policy.has_toolchains {
            let toolchains = Toolchains::find(host, &policy.untrusted, finder.search_path);
            policy.grant(system::public_settings());
            found.readable.extend(toolchains.readable);
            found.links.extend(toolchains.links);
            for (name, value) in toolchains.env {
                self.set(name, value);
            }
        }
        policy.grant(system::grants().chain(found.readable.into_iter().map(Grant::read)));
        let searched = finder.search_path.split(':').map(Path::new).filter(|at| at.is_absolute());
        policy.links.extend(searched.flat_map(Resolved::new).flat_map(|route| route.links));
        policy.links.extend(found.links);
        self.spec.cwd = policy.resolve_cwd(&self.spec.cwd)?;
        Ok(())
    }

    /// Makes the process's private folders, and completes its [`SpawnSpec`].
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

        let kept = match &launch.persistent_homes {
            Some(kept) if self.runner().is_some() => Some(&kept.of_command),
            Some(kept) if policy.has_toolchains => Some(&kept.of_project),
            _ => None,
        };
        let home = kept.map_or_else(|| private.path.join("home"), |at| host.node_home.join(at));
        let tmp = shared.path.join("tmp");
        let git = private.path.join("git");
        // A profile can grant the host's own `/tmp`.
        let has_own_tmp = backend == Backend::Mxc && !policy.is_granted(TMP.as_ref());
        self.set("HOME", home.display());
        self.set("TMPDIR", if has_own_tmp { TMP.as_ref() } else { tmp.as_path() }.display());
        let mut writable = vec![home];
        if !has_own_tmp {
            writable.push(tmp.clone());
        }
        if policy.has_toolchains {
            writable.push(git.clone());
        }
        writable.iter().chain([&tmp]).try_for_each(fs::create_dir_all)?;
        fs::set_permissions(&tmp, Permissions::from_mode(0o1777))?;
        if policy.has_toolchains {
            let config = git::copy_settings(host, &self.spec.cwd, &policy.untrusted, &git)?;
            self.set("GIT_CONFIG_GLOBAL", config.display());
        }
        if let Some(ca) = &launch.proxy_ca {
            let folder = private.path.join("certificates");
            let env = self.spec.env.clone().into_iter().chain(launch.env.clone()).collect();
            let roots = TrustedRoots { policy: &policy, env: &env, cwd: &self.spec.cwd };
            for (variable, file) in roots.write_with(ca, &folder)? {
                self.set(variable, file.display());
            }
            policy.grants.push(Grant::read(folder));
        }
        policy.grants.extend(writable.iter().cloned().map(Grant::write));
        policy.grants.extend(launch.node_folders.iter().map(NodeFolder::grant));
        writable.extend(launch.node_folders.iter().map(|folder| folder.path.clone()));
        policy.protection.set_aside = host.node_home.join("set-aside").join(&launch.id);

        let has_network = policy.network != Network::None;
        let approved = launch.reach.iter().filter(|_| has_network);
        let reach = Vec::from_iter(approved.chain(&launch.node_service).cloned());
        let has_proxy = has_network || !reach.is_empty();
        let mut own_files = Vec::new();
        if self.image.is_some() && self.spec.program.is_none() {
            own_files = sandbox.own_program.install(&mut self.spec, host)?;
        }
        let options = InteriorOptions {
            own_files,
            cwd: &self.spec.cwd,
            tmp: has_own_tmp.then_some(&tmp),
            node_folders: writable,
            has_proxy,
            reach: &reach,
            hosts_file: private.path.join("hosts"),
        };
        let services = options.reach.iter().cloned().map(Some);
        let exits = [None].into_iter().filter(|_| has_proxy).chain(services);
        self.exits = (backend == Backend::Mxc).then(|| exits.collect());
        let mut interior =
            (backend == Backend::Mxc).then(|| MxcLayout::new(&policy, options)).transpose()?;
        if let Some((image, layout)) = self.image.as_ref().zip(interior.as_mut()) {
            layout.root = Some(image.root(private.path.join("skeleton"), layout, &self.spec)?);
        }
        self.enforce(policy, backend, interior);
        Ok(())
    }

    fn runner(&self) -> Option<&'static runners::Runner> {
        runners::find(self.spec.program.as_deref()?, &self.spec.args)
    }

    fn enforce(&mut self, policy: Policy, backend: Backend, interior: Option<MxcLayout>) {
        // With no network, a package runner would otherwise retry for a minute.
        let offline = self.runner().filter(|_| policy.network == Network::None);
        if let Some(runner) = offline {
            self.set(runner.offline_variable, true);
        }
        let caveat = backend.caveat(&policy);
        let is_offline_runner = offline.is_some();
        self.contained = Some(Contained { backend, caveat, is_offline_runner });
        let has_sockets = interior.is_some() || policy.network == Network::Open;
        self.spec.rules = Some(SandboxRules { grants: policy.grants, has_sockets, interior });
    }
}

impl Policy {
    /// Returns a working directory with no link in it, and shows the links that lead there.
    fn resolve_cwd(&mut self, cwd: &Path) -> Result<PathBuf, Failure> {
        let resolved = Resolved::new(cwd).map_err(Failure::setup)?;
        self.links.extend(resolved.links);
        Ok(resolved.path)
    }
}

impl NodeFolder {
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
