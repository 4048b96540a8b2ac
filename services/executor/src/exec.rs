//! `outrigger exec`: runs one command under one profile, on this machine and with no node.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use outrigger_catalog::Secrets;
use outrigger_sandbox::{
    CompileContext, CompiledPaths, EventSender, Executable, Failure, Launch, LaunchTrust, Process,
    Sandbox, TerminalRequest,
};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::{Composed, Trust};
use outrigger_wire::v1::CommandLine;
use tokio::net::unix::pipe;

use crate::egress::{Approvals, Egress, ProjectApprovals, check_reach};
use crate::resolve::{existing_folder, passed_variables, persistent_homes};

/// What a program needs in order to draw on the user's kind of terminal.
const TERMINAL_VARIABLES: [&str; 2] = ["TERM", "COLORTERM"];
/// No user can have this name, so no session shares these caches.
const USER: &str = ".exec";

pub struct ExecRequest {
    pub profile_name: String,
    pub profile: Composed,
    pub secrets: Secrets,
    pub command: String,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    pub stderr: pipe::Sender,
    /// The machine's user, whose approved hosts apply.
    pub user: String,
    pub reach: Vec<String>,
    pub terminal: Option<TerminalRequest>,
    pub attendant: EventSender,
}

impl ExecRequest {
    /// Returns the process, and its proxy, which must be polled for as long as the process runs.
    pub async fn start(
        self,
        sandbox: &Sandbox,
    ) -> Result<(Process, impl Future<Output = Infallible> + use<>), Failure> {
        let Self { profile_name, profile: Composed { trust, revision, .. }, command, args, .. } =
            self;
        let id = uuid::Uuid::new_v4().to_string();
        let cwd = existing_folder(self.cwd)?;
        let context = CompileContext {
            host: sandbox.host(),
            working_directory: &cwd,
            kept_folder: None,
            roots: None,
        };
        let launch_trust = LaunchTrust { all: &trust, imposed: &Trust::default() };
        let compiled = CompiledPaths::new(&trust, context)?;
        let confinement = compiled.confinement(launch_trust, context)?;
        let project = compiled.directory();
        let mut approvals = Approvals::new(
            self.attendant.clone(),
            ProjectApprovals::new(&context.host.node_home, &self.user, project),
        );
        approvals.reach = check_reach(&self.reach, &trust)?;
        let mut env = passed_variables(&trust);
        let drawing = TERMINAL_VARIABLES.into_iter().filter(|_| self.terminal.is_some());
        env.extend(drawing.filter_map(|name| Some((name.into(), (context.host.variable)(name)?))));
        let line = CommandLine { command, args, ..Default::default() };
        let mut launch = Launch {
            persistent_homes: Some(persistent_homes(USER, &[&revision], Some(project), &line)),
            args: line.args,
            env,
            optional_proxy: trust.upstream().map(|upstream| upstream.url.clone()),
            stderr: Some(self.stderr),
            reach: approvals.reach.clone(),
            terminal: self.terminal,
            attendant: self.attendant,
            ..Launch::new(id.clone(), Executable::Command(line.command), cwd, confinement)
        };
        let egress = Egress::new(&mut launch, trust, &self.secrets, approvals)?;
        let mut process = sandbox.launch(launch).await?;
        let backend = process.contained.map(|contained| contained.backend.name());
        tracing::info!(target: AUDIT, component = "exec", profiles = profile_name, backend, correlation_id = id, "launched");
        let proxy = egress.serve(process.gateway.take().map(Arc::new));
        Ok((process, proxy))
    }
}
