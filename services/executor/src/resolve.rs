//! From what a person wrote to what the sandbox starts. None of the result leaves this machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use outrigger_access::{Admitted, Contexts, Gate, Runnable, Server, variable};
use outrigger_manifest::placeholder::{expand, unescape};
use outrigger_sandbox::{
    Backend, Compiled, Confinement, Executable, Failure, Host, KeptHomes, Launch, Sides, Site,
};
use outrigger_trust::Trust;
use outrigger_wire::v1::{CommandLine, LaunchContext, open_start};
use outrigger_wire::{Code, Error, Operation};
use sha2::{Digest, Sha256};

use crate::attendance::Attendance;
use crate::egress::{Approvals, Project, check_reach};

/// One launch that is being resolved. Its methods block on the disk.
pub(crate) struct Resolving<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) host: &'a Host,
    pub(crate) compiled: &'a Contexts<Result<Compiled, Failure>>,
    pub(crate) admitted: &'a Admitted,
}

/// A launch, with the two ends of the questions that it may raise.
pub(crate) struct Resolved {
    pub(crate) launch: Launch,
    pub(crate) approvals: Approvals,
    pub(crate) attendance: Attendance,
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
    /// With its policy.
    Contained(serde_json::Value),
}

impl Explainer {
    /// With no `server`, it is for a model's own process.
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
        let resolving =
            Resolving { gate, host, compiled: &Contexts::default(), admitted: &admitted };
        let reach = check_reach(&admitted.context.reach, &admitted.trust);
        let described =
            reach.and_then(|_| resolving.compile()).and_then(
                |(_, confinement)| match confinement {
                    Confinement::NotRequired => Ok(Explanation::Unconfined),
                    Confinement::Required(policy) => {
                        policy.describe(host, backends).map(Explanation::Contained)
                    }
                },
            );
        described.map_err(|failure| resolving.refusal(failure))
    }
}

impl Resolving<'_> {
    pub(crate) fn launch(&self, id: String, server: Server) -> Result<Resolved, Error> {
        let Self { gate, admitted, .. } = self;
        let Admitted { caller, context, session, trust, .. } = admitted;
        let reach = check_reach(&context.reach, trust).map_err(|it| self.refusal(it))?;
        let (executable, line) = match server.runs {
            Runnable::Command(line) if admitted.entry.is_some() && !server.is_hosts_own => {
                (Executable::GuestCommand(unescape(&line.command)), line)
            }
            Runnable::Command(line) => (Executable::Command(unescape(&line.command)), line),
            Runnable::Http(_) => {
                let message = "That server is no process. Open it through the relay.";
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
        let (working_directory, confinement) = self.compile().map_err(|it| self.refusal(it))?;

        let revisions: Vec<_> = admitted.profiles.iter().map(|(_, it)| it.as_str()).collect();
        let project = (!context.working_directory.is_empty()).then_some(&*working_directory);
        let mut kept_homes = kept_homes(&caller.user, &revisions, project, &line);
        // A folder that is kept for one session is its project. Its servers' packages are the user's.
        if project.is_none() {
            kept_homes.of_project.push(session.to_string());
        }
        // Tools under different profiles must not be able to pass each other files.
        let scratch_key = serde_json::json!([
            caller.user,
            session,
            revisions,
            working_directory.to_string_lossy()
        ]);
        let mut env = passed_variables(&admitted.trust);
        let resolver = gate.resolver(admitted, server.is_hosts_own, Operation::Launch);
        for (name, value) in line.env {
            env.insert(name, expand(&value, &|placeholder| resolver.resolve(placeholder))?);
        }
        let cwd = existing(working_directory.join(unescape(&line.cwd)))
            .map_err(|failure| self.refusal(failure))?;
        let args = line.args.iter().map(|arg| unescape(arg)).collect();
        let optional_proxy = admitted.trust.upstream().map(|upstream| upstream.url.clone());
        let (attendance, attendant) = Attendance::new(context);
        let project = Project::new(&self.host.node_home, &caller.user, &working_directory);
        let mut approvals = Approvals::new(attendant.clone(), project);
        approvals.reach.clone_from(&reach);
        let launch = Launch {
            args,
            env,
            kept_homes: Some(kept_homes),
            optional_proxy,
            scratch_key: Some(scratch_key.to_string()),
            reach,
            attendant,
            ..Launch::new(id, executable, cwd, confinement)
        };
        Ok(Resolved { launch, approvals, attendance })
    }

    /// The working directory, and the policy of the epoch with what this host adds to it now.
    fn compile(&self) -> Result<(PathBuf, Confinement), Failure> {
        let Admitted { caller, context, session, entry, trust, named, hosts_own, .. } =
            self.admitted;
        let site = |working_directory| Site {
            host: self.host,
            working_directory,
            is_kept_folder: context.working_directory.is_empty(),
            roots: entry.as_ref().map(|entry| &entry.working_roots[..]),
        };
        let written = self.working_directory();
        let compiled = self.compiled.get(caller, context, || {
            tracing::info!(%session, epoch = context.epoch, "compiling a trust context");
            Compiled::new(named, site(written.as_deref().map_err(Clone::clone)?))
        })?;
        let sides = Sides { all: trust, imposed: hosts_own };
        let confinement = compiled.confinement(sides, site(compiled.directory()))?;
        Ok((compiled.directory().into(), confinement))
    }

    fn working_directory(&self) -> Result<PathBuf, Failure> {
        let Admitted { context, caller, session, entry, .. } = self.admitted;
        if context.working_directory.is_empty() {
            let kept = self.host.node_home.join(format!("workspaces/{}/{session}", caller.user));
            return fs::create_dir_all(&kept).map(|()| kept).map_err(Failure::setup);
        }
        let written = Path::new(&context.working_directory);
        let path = match (written.strip_prefix("~"), &self.host.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => written.into(),
        };
        // A guest is not told what exists outside its roots. Compiling checks its folder.
        if entry.is_some() && path.is_absolute() { Ok(path) } else { existing(path) }
    }

    /// The wire error for a failure of the sandbox.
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

pub(crate) fn existing(folder: PathBuf) -> Result<PathBuf, Failure> {
    if folder.is_absolute() && folder.is_dir() {
        return Ok(folder);
    }
    let advice = "Its working directory is not a folder there. Give the absolute path of one.";
    Err(Failure::new(Code::LaunchFailed, advice, format!("no folder at {}", folder.display())))
}

/// Those of the node's variables that the profiles pass in.
pub(crate) fn passed_variables(trust: &Trust) -> BTreeMap<String, String> {
    trust.environment().filter_map(|name| Some((name.clone(), variable(name)?))).collect()
}

/// A folder's name for any text.
pub(crate) fn digest(text: String) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// What one project leaves in its `HOME` must never run in another.
pub(crate) fn kept_homes(
    user: &str,
    revisions: &[&str],
    project: Option<&Path>,
    line: &CommandLine,
) -> KeptHomes {
    let folder = |of: serde_json::Value| ["homes", user, &digest(of.to_string())].iter().collect();
    let (CommandLine { command, args, env, .. }, project) =
        (line, project.map(Path::to_string_lossy));
    KeptHomes {
        of_project: folder(serde_json::json!([revisions, project])),
        of_command: folder(serde_json::json!([revisions, project, command, args, env])),
    }
}
