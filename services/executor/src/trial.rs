//! One command under one profile, for a person at this machine. It needs no node.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use outrigger_catalog::Secrets;
use outrigger_sandbox::{
    Attendant, Compiled, Executable, Failure, Launch, Process, Sandbox, Sides, Site,
    TerminalRequest,
};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::{Composed, Trust};
use outrigger_wire::v1::CommandLine;
use tokio::net::unix::pipe;

use crate::egress::{Approvals, Egress, Project, check_reach};
use crate::resolve::{existing, kept_homes, passed_variables};

/// What a program needs in order to draw on the user's kind of terminal.
const TERMINAL_VARIABLES: [&str; 2] = ["TERM", "COLORTERM"];
/// No user can have this name, so no session shares these caches.
const USER: &str = ".exec";

pub struct Trial {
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
    pub attendant: Attendant,
}

impl Trial {
    /// Gives the process, and its proxy, which must be polled for as long as the process runs.
    pub async fn start(
        self,
        sandbox: &Sandbox,
    ) -> Result<(Process, impl Future<Output = Infallible> + use<>), Failure> {
        let Self { profile_name, profile: Composed { trust, revision, .. }, command, args, .. } =
            self;
        let (id, cwd) = (uuid::Uuid::new_v4().to_string(), existing(self.cwd)?);
        let site = Site {
            host: sandbox.host(),
            working_directory: &cwd,
            is_kept_folder: false,
            roots: None,
        };
        let sides = Sides { all: &trust, imposed: &Trust::default() };
        let compiled = Compiled::new(&trust, site)?;
        let (confinement, project) = (compiled.confinement(sides, site)?, compiled.directory());
        let mut approvals = Approvals::new(
            self.attendant.clone(),
            Project::new(&site.host.node_home, &self.user, project),
        );
        approvals.reach = check_reach(&self.reach, &trust)?;
        let mut env = passed_variables(&trust);
        let drawing = TERMINAL_VARIABLES.into_iter().filter(|_| self.terminal.is_some());
        env.extend(drawing.filter_map(|name| Some((name.into(), (site.host.variable)(name)?))));
        let line = CommandLine { command, args, ..Default::default() };
        let launch = Launch {
            kept_homes: Some(kept_homes(USER, &[&revision], Some(project), &line)),
            args: line.args,
            env,
            optional_proxy: trust.upstream().map(|upstream| upstream.url.clone()),
            stderr: Some(self.stderr),
            reach: approvals.reach.clone(),
            terminal: self.terminal,
            attendant: self.attendant,
            ..Launch::new(id.clone(), Executable::Command(line.command), cwd, confinement)
        };
        let egress = Egress::new(&id, trust, &self.secrets, approvals)?;
        let mut process = sandbox.launch(launch).await?;
        let backend = process.contained.map(|contained| contained.backend.name());
        tracing::info!(target: AUDIT, component = "exec", profiles = profile_name, backend, correlation_id = id, "launched");
        let proxy = egress.serve(process.gateway.take().map(Arc::new));
        Ok((process, proxy))
    }
}
