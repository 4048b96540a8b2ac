//! From what a person wrote to what the sandbox starts. None of the result leaves this machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use outrigger_access::{Admitted, Gate, Runnable, Server, variable};
use outrigger_manifest::placeholder::{expand, unescape};
use outrigger_sandbox::{BackendName, Confinement, Executable, Failure, Host, Launch, Site};
use outrigger_wire::v1::{CommandLine, LaunchContext, Program};
use outrigger_wire::{Code, Error, Operation};
use sha2::{Digest, Sha256};

/// One launch that is being resolved. Its methods block on the disk.
pub(crate) struct Resolving<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) host: &'a Host,
    pub(crate) admitted: &'a Admitted,
}

/// Says what this machine would do with one of its own launches, for a person here to read.
pub struct Explainer {
    pub gate: Gate,
    pub host: Host,
    pub backends: Vec<BackendName>,
}

impl Explainer {
    /// `None` if it would not be contained.
    pub fn policy(
        &self,
        context: LaunchContext,
        program: Program,
    ) -> Result<Option<serde_json::Value>, Error> {
        let Self { gate, host, backends } = self;
        let mut admitted = gate.admit(gate.network.me().clone(), Some(context))?;
        gate.server(&mut admitted, program)?;
        let resolving = Resolving { gate, host, admitted: &admitted };
        let Confinement::Required(policy) = resolving.compile()?.1 else { return Ok(None) };
        policy.check(host, backends).map_err(|failure| resolving.refusal(failure))?;
        Ok(Some(policy.describe(host)))
    }
}

impl Resolving<'_> {
    pub(crate) fn launch(&self, id: String, server: Server) -> Result<Launch, Error> {
        let Self { gate, admitted, .. } = self;
        let (executable, line) = match server.runs {
            Runnable::Command(line) if admitted.entry.is_some() && !server.is_hosts_own => {
                (Executable::GuestCommand(unescape(&line.command)), line)
            }
            Runnable::Command(line) => (Executable::Command(unescape(&line.command)), line),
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
        let (working_directory, confinement) = self.compile()?;

        let passed =
            admitted.trust.environment().filter_map(|name| Some((name.clone(), variable(name)?)));
        let mut env: BTreeMap<_, _> = passed.collect();
        let resolver = gate.resolver(admitted, server.is_hosts_own, Operation::Launch);
        for (name, value) in line.env {
            env.insert(name, expand(&value, &|placeholder| resolver.resolve(placeholder))?);
        }
        let cwd = existing(working_directory.join(unescape(&line.cwd)))
            .map_err(|failure| self.refusal(failure))?;
        let args = line.args.iter().map(|arg| unescape(arg)).collect();
        let profiles = hex::encode(&Sha256::digest(admitted.revisions.join(" "))[..16]);
        let kept_home = Some(["homes", &admitted.caller.user, &profiles].iter().collect());
        Ok(Launch { id, executable, args, env, cwd, confinement, kept_home })
    }

    fn compile(&self) -> Result<(PathBuf, Confinement), Error> {
        let directory = self.working_directory().map_err(|failure| self.refusal(failure))?;
        let site = Site {
            working_directory: &directory,
            is_kept_folder: self.admitted.context.working_directory.is_empty(),
            user_home: self.host.user_home.as_deref(),
            roots: self.admitted.entry.as_ref().map(|entry| &entry.working_roots[..]),
        };
        let confinement = Confinement::compile(&self.admitted.trust, site)
            .map_err(|failure| self.refusal(failure))?;
        Ok((directory, confinement))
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
        let Failure { code, advice, cause } = failure;
        let message = format!(
            "`{}` did not start on `{}`. {advice}",
            self.admitted.context.component,
            self.gate.network.name()
        );
        Operation::Launch.error(code, message).noting(cause)
    }
}

fn existing(folder: PathBuf) -> Result<PathBuf, Failure> {
    if folder.is_absolute() && folder.is_dir() {
        return Ok(folder);
    }
    let advice = "Its working directory is not a folder there. Give the absolute path of one.";
    Err(Failure {
        code: Code::LaunchFailed,
        advice,
        cause: format!("no folder at {}", folder.display()),
    })
}
