//! One command under one profile, for a person at this machine. It needs no node.

use std::convert::Infallible;
use std::path::PathBuf;

use outrigger_catalog::Secrets;
use outrigger_sandbox::{Compiled, Executable, Failure, Launch, Process, Sandbox, Sides, Site};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::{Composed, Trust};
use outrigger_wire::v1::CommandLine;
use tokio::net::unix::pipe;

use crate::egress::Egress;
use crate::resolve::{existing, kept_homes, passed_variables};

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
        let confinement = Compiled::new(&trust, site)?.confinement(sides, site)?;
        let line = CommandLine { command, args, ..Default::default() };
        let launch = Launch {
            id: id.clone(),
            kept_homes: Some(kept_homes(USER, &[&revision], &line)),
            executable: Executable::Command(line.command),
            args: line.args,
            env: passed_variables(&trust),
            cwd,
            confinement,
            own_folders: Vec::new(),
            optional_proxy: trust.upstream().map(|upstream| upstream.url.clone()),
            stderr: Some(self.stderr),
        };
        let egress = Egress::new(&id, trust, &self.secrets)?;
        let mut process = sandbox.launch(launch).await?;
        let backend = process.contained.map(|contained| contained.backend.name());
        tracing::info!(target: AUDIT, component = "exec", profiles = profile_name, backend, correlation_id = id, "launched");
        let proxy = egress.serve(process.gateway.take());
        Ok((process, proxy))
    }
}
