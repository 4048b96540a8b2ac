//! From what a person wrote to what the sandbox starts. None of the result leaves this machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use outrigger_manifest::placeholder::{expand, unescape};
use outrigger_sandbox::{Confinement, Executable, Failure, Launch, Site};
use outrigger_wire::v1::{CommandLine, Program, program};
use outrigger_wire::{Code, Error, Operation};

use crate::admission::Admitted;
use crate::{Parts, variable};

impl Parts {
    /// Blocks on the disk.
    pub(crate) fn resolve(
        &self,
        id: String,
        admitted: &Admitted,
        program: Program,
    ) -> Result<Launch, Error> {
        let refuse = |failure| self.refusal(&admitted.context.component, failure);
        let (executable, line) = self.command_line(program)?;
        let working_directory = self.working_directory(admitted).map_err(refuse)?;
        let site = Site {
            working_directory: &working_directory,
            is_kept_folder: admitted.context.working_directory.is_empty(),
            user_home: self.sandbox.host().user_home.as_deref(),
        };
        let confinement = Confinement::compile(&admitted.trust, site).map_err(refuse)?;

        let passed = admitted.trust.environment().into_iter();
        let mut env: BTreeMap<_, _> =
            passed.filter_map(|name| Some((name.clone(), variable(name)?))).collect();
        for (name, value) in line.env {
            let value = expand(&value, &variable);
            env.insert(
                name,
                value.map_err(|unset| unset.on(self.network.name(), Operation::Launch))?,
            );
        }
        let cwd = existing(working_directory.join(unescape(&line.cwd))).map_err(refuse)?;
        let args = line.args.iter().map(|arg| unescape(arg)).collect();
        Ok(Launch { id, executable, args, env, cwd, confinement })
    }

    fn command_line(&self, program: Program) -> Result<(Executable, CommandLine), Error> {
        match program.kind {
            Some(program::Kind::CommandLine(line)) => {
                Ok((Executable::Command(unescape(&line.command)), line))
            }
            Some(program::Kind::Builtin(name))
                if outrigger_tools::NAMES.contains(&name.as_str()) =>
            {
                let args = vec![outrigger_tools::ARGUMENT.into(), name];
                Ok((Executable::Own, CommandLine { args, ..Default::default() }))
            }
            _ => {
                let message =
                    format!("`{}` has no such built-in tool. Upgrade it.", self.network.name());
                Err(Operation::Launch.error(Code::Unsupported, message))
            }
        }
    }

    fn working_directory(&self, admitted: &Admitted) -> Result<PathBuf, Failure> {
        let (host, written) = (self.sandbox.host(), Path::new(&admitted.context.working_directory));
        if let (Ok(rest), Some(home)) = (written.strip_prefix("~"), &host.user_home) {
            return existing(home.join(rest));
        }
        if !admitted.context.working_directory.is_empty() {
            return existing(written.into());
        }
        let kept = format!("workspaces/{}/{}", admitted.caller.user, admitted.session);
        let kept = host.node_home.join(kept);
        fs::create_dir_all(&kept).map_err(Failure::setup)?;
        Ok(kept)
    }

    /// The wire error for a failure of the sandbox.
    pub(crate) fn refusal(&self, component: &str, failure: Failure) -> Error {
        let Failure { code, advice, cause } = failure;
        let message = format!("`{component}` did not start on `{}`. {advice}", self.network.name());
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
