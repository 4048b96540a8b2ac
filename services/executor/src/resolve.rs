//! Turns an admitted request into a launch for the sandbox. None of the result leaves this machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use outrigger_access::{Admitted, ContextCache, Gate, Runnable, Server, variable};
use outrigger_manifest::placeholder::{expand, unescape};
use outrigger_project::Storage;
use outrigger_sandbox::{
    Backend, CompileContext, CompiledPaths, Confinement, Executable, Failure, Host, Launch,
    LaunchTrust, PersistentHomes,
};
use outrigger_trust::{Credential, Trust};
use outrigger_wire::v1::{CommandLine, LaunchContext, open_start};
use outrigger_wire::{Code, Error, Operation};
use sha2::{Digest, Sha256};

use crate::egress::{Approvals, ProjectApprovals, check_reach};
use crate::sandbox_events::SandboxEvents;

/// One launch that is being resolved. Its methods block on the disk.
pub(crate) struct LaunchResolver<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) host: &'a Host,
    pub(crate) compiled: &'a ContextCache<Result<CompiledPaths, Failure>>,
    pub(crate) admitted: &'a Admitted,
}

/// A launch, with the two ends of the questions that it may raise.
pub(crate) struct Resolved {
    pub(crate) launch: Launch,
    pub(crate) approvals: Approvals,
    pub(crate) sandbox_events: SandboxEvents,
}

/// Says what this machine would do with one of its own launches, for a person here to read.
pub struct Explainer {
    pub gate: Gate,
    pub host: Host,
    pub backends: Vec<Backend>,
}

pub enum Explanation {
    NotAProcess,
    Unconfined,
    /// The value describes the policy.
    Contained(serde_json::Value),
}

impl Explainer {
    /// With no `server`, it explains a model's own process.
    pub fn explain(
        &self,
        context: LaunchContext,
        server: Option<open_start::Server>,
    ) -> Result<Explanation, Error> {
        let Self { gate, host, backends } = self;
        let mut admitted = gate.admit(gate.network.me().clone(), Some(context))?;
        let server = server.map(|server| gate.server(&mut admitted, server)).transpose()?;
        if matches!(server, Some(Server { runs: Runnable::Http(_), .. })) {
            return Ok(Explanation::NotAProcess);
        }
        let launch_resolver =
            LaunchResolver { gate, host, compiled: &ContextCache::default(), admitted: &admitted };
        let reach = check_reach(&admitted.context.reach, &admitted.trust);
        let described =
            reach.and_then(|_| launch_resolver.compile()).and_then(|(_, confinement)| {
                match confinement {
                    Confinement::NotRequired => Ok(Explanation::Unconfined),
                    Confinement::Required(policy) => {
                        let mut described = policy.describe(host, backends)?;
                        if let Some(image) = &admitted.image {
                            described["image"] = image.as_str().into();
                        }
                        described["credentials"] =
                            admitted.trust.credentials().map(describe_credential).collect();
                        Ok(Explanation::Contained(described))
                    }
                }
            });
        described.map_err(|failure| launch_resolver.refusal(failure))
    }
}

fn describe_credential(credential: Credential) -> serde_json::Value {
    let Credential { secret, env, header, hosts } = credential;
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    serde_json::json!({"secret": secret, "env": env, "header": header, "hosts": hosts})
}

impl LaunchResolver<'_> {
    pub(crate) fn launch(&self, id: String, server: Server) -> Result<Resolved, Error> {
        let Self { gate, admitted, .. } = self;
        let Admitted { caller, context, session, trust, .. } = admitted;
        let reach = check_reach(&context.reach, trust).map_err(|failure| self.refusal(failure))?;
        let (executable, line) = match server.runs {
            Runnable::Command(line) if admitted.entry.is_some() && !server.is_from_catalog => {
                (Executable::GuestCommand(unescape(&line.command)), line)
            }
            Runnable::Command(line) => (Executable::Command(unescape(&line.command)), line),
            Runnable::Http(_) => {
                let message = "That server is not a process. Open it through the relay.";
                return Err(Operation::Launch.error(Code::InvalidRequest, message));
            }
            Runnable::Builtin(name) => {
                let args = outrigger_tools::arguments(&name, &admitted.trust).ok_or_else(|| {
                    Operation::Launch.error(
                        Code::Unsupported,
                        format!("`{}` has no such built-in tool. Upgrade it.", gate.network.name()),
                    )
                })?;
                (Executable::Own, CommandLine { args, ..Default::default() })
            }
        };
        let (working_directory, confinement) =
            self.compile().map_err(|failure| self.refusal(failure))?;

        let revisions: Vec<_> =
            admitted.profiles.iter().map(|(_, revision)| revision.as_str()).collect();
        let project = (!context.working_directory.is_empty()).then_some(&*working_directory);
        let mut persistent_homes = persistent_homes(&caller.user, &revisions, project, &line);
        // A folder that is kept for one session is its project. Its servers' packages are the user's.
        if project.is_none() {
            persistent_homes.of_project.push(session.to_string());
        }
        // Tools under different profiles must not be able to pass each other files.
        let scratch_key = serde_json::json!([
            caller.user,
            session,
            revisions,
            working_directory.to_string_lossy()
        ]);
        let mut env = passed_variables(&admitted.trust);
        // This machine's folders of programs mean nothing in an image.
        env.retain(|name, _| admitted.image.is_none() || name != "PATH");
        let resolver = gate.resolver(admitted, server.is_from_catalog, Operation::Launch);
        for (name, value) in line.env {
            env.insert(name, expand(&value, &|placeholder| resolver.resolve(placeholder))?);
        }
        let cwd = existing_folder(working_directory.join(unescape(&line.cwd)))
            .map_err(|failure| self.refusal(failure))?;
        let args = line.args.iter().map(|arg| unescape(arg)).collect();
        let optional_proxy = admitted.trust.upstream().map(|upstream| upstream.url.clone());
        let (sandbox_events, attendant) = SandboxEvents::new(context);
        let project = ProjectApprovals::new(&self.host.node_home, &caller.user, &working_directory);
        let mut approvals = Approvals::new(attendant.clone(), project);
        approvals.reach.clone_from(&reach);
        let launch = Launch {
            args,
            env,
            persistent_homes: Some(persistent_homes),
            optional_proxy,
            scratch_key: Some(scratch_key.to_string()),
            reach,
            attendant,
            image: admitted.image.clone(),
            ..Launch::new(id, executable, cwd, confinement)
        };
        Ok(Resolved { launch, approvals, sandbox_events })
    }

    /// Returns the working directory, and the epoch's policy with what this host adds to it now.
    pub(crate) fn compile(&self) -> Result<(PathBuf, Confinement), Failure> {
        let Admitted { caller, context, session, trust, named, host_trust, .. } = self.admitted;
        if let Some(Credential { env, .. }) = trust.credential_beyond_ceiling() {
            let advice = format!(
                "Your ceiling there does not allow its credential `{env}`. It must list one with \
                 the same `secret`, `env` and `header`, and the host."
            );
            return Err(Failure::new(Code::Unauthorized, advice, env));
        }
        let kept = self.kept_folder();
        let context_at = |directory| self.compile_context(directory, kept.as_deref());
        // This may be mended within an epoch, so its failure is not kept.
        let written = if context.copy.is_some() {
            Ok(self.working_directory()?)
        } else {
            self.working_directory()
        };
        let compiled = self.compiled.get(caller, context, || {
            tracing::info!(%session, epoch = context.epoch, "compiling a trust context");
            CompiledPaths::new(named, context_at(written.as_deref().map_err(Clone::clone)?))
        })?;
        let launch_trust = LaunchTrust { all: trust, imposed: host_trust };
        let confinement = compiled.confinement(launch_trust, context_at(compiled.directory()))?;
        Ok((compiled.directory().into(), confinement))
    }

    pub(crate) fn compile_context<'a>(
        &'a self,
        working_directory: &'a Path,
        kept_folder: Option<&'a Path>,
    ) -> CompileContext<'a> {
        let roots = self.admitted.entry.as_ref().map(|entry| &entry.working_roots[..]);
        CompileContext { host: self.host, working_directory, kept_folder, roots }
    }

    pub(crate) fn kept_folder(&self) -> Option<PathBuf> {
        let Admitted { context, caller, session, .. } = self.admitted;
        let storage = Storage { home: self.host.node_home.clone(), user: caller.user.clone() };
        context.working_directory.is_empty().then(|| storage.workspaces().join(session.to_string()))
    }

    fn working_directory(&self) -> Result<PathBuf, Failure> {
        let Admitted { context, entry, .. } = self.admitted;
        match (self.kept_folder(), &context.copy) {
            (Some(kept), Some(copy)) if kept.exists() => {
                return existing_folder(kept.join(&copy.subfolder));
            }
            (Some(kept), Some(_)) => {
                let advice = "Its working copy has not arrived. `outrigger push` sends it.";
                return Err(Failure::new(Code::LaunchFailed, advice, kept.display()));
            }
            (Some(kept), None) => {
                return fs::create_dir_all(&kept).map(|()| kept).map_err(Failure::setup);
            }
            (None, _) => {}
        }
        let written = Path::new(&context.working_directory);
        let path = match (written.strip_prefix("~"), &self.host.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => written.into(),
        };
        // A guest is not told what exists outside its roots. Compiling checks its folder.
        if entry.is_some() && path.is_absolute() { Ok(path) } else { existing_folder(path) }
    }

    /// Converts a failure of the sandbox into a wire error.
    pub(crate) fn refusal(&self, failure: Failure) -> Error {
        let Failure { code, advice, cause, .. } = failure;
        let message = format!(
            "`{}` did not start on `{}`. {advice}",
            self.admitted.context.component,
            self.gate.network.name()
        );
        Operation::Launch.error(code, message).noting(cause)
    }
}

pub(crate) fn existing_folder(folder: PathBuf) -> Result<PathBuf, Failure> {
    if folder.is_absolute() && folder.is_dir() {
        return Ok(folder);
    }
    let advice = "Its working directory is not a folder there. Give the absolute path of one.";
    Err(Failure::new(Code::LaunchFailed, advice, format!("no folder at {}", folder.display())))
}

/// Returns those of the node's variables that the profiles pass in.
pub(crate) fn passed_variables(trust: &Trust) -> BTreeMap<String, String> {
    trust.environment().filter_map(|name| Some((name.clone(), variable(name)?))).collect()
}

/// Hashes any text into a folder name.
pub(crate) fn digest(text: String) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// What one project leaves in its `HOME` must never run in another.
pub(crate) fn persistent_homes(
    user: &str,
    revisions: &[&str],
    project: Option<&Path>,
    line: &CommandLine,
) -> PersistentHomes {
    let folder = |of: serde_json::Value| ["homes", user, &digest(of.to_string())].iter().collect();
    let CommandLine { command, args, env, .. } = line;
    let project = project.map(Path::to_string_lossy);
    PersistentHomes {
        of_project: folder(serde_json::json!([revisions, project])),
        of_command: folder(serde_json::json!([revisions, project, command, args, env])),
    }
}
