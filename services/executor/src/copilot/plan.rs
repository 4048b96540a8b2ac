//! What a Copilot launch is made of: its program, its home and its package cache.

use std::path::Path;
use std::sync::Arc;

use outrigger_access::{Admitted, Runnable, Server, variable};
use outrigger_copilot::{CliConfig, GitHubHost, HostPolicy, UNPACK_ONLY, environment};
use outrigger_manifest::placeholder::unescape;
use outrigger_manifest::{Tool, ToolRules};
use outrigger_sandbox::{Confinement, Failure, Launch, NodeFolder};
use outrigger_trust::{Call, DataSharing, Trust};
use outrigger_wire::Error;
use outrigger_wire::v1::CommandLine;
use serde_json::Value;
use uuid::Uuid;

use crate::ExecutorState;
use crate::egress::Egress;
use crate::model::ModelRequest;
use crate::resolve::{Resolved, digest};
use crate::sandbox_events::SandboxEvents;

const PROGRAM: &str = "copilot";

pub(super) struct CopilotPlan {
    pub(super) admitted: Admitted,
    pub(super) setup: Arc<CliConfig>,
    /// A launch that fills the package cache, which a contained CLI can then only read.
    pub(super) unpacking: Option<Launch>,
    pub(super) launch: Launch,
    pub(super) egress: Arc<Egress>,
    pub(super) sandbox_events: SandboxEvents,
}

/// The owner checks calls against the profiles that it knows. This checks them against the rest.
struct HostGuard {
    trust: Trust,
    egress: Arc<Egress>,
}

impl HostPolicy for HostGuard {
    fn allows(&self, tool: &str, input: &Value) -> bool {
        self.trust.allows_call(Call { server: Tool::COPILOT_TOOLS, tool, input })
    }

    fn refused(&self, origin: &str) {
        self.egress.audit(&origin, "it is not the model's endpoint");
    }
}

impl ExecutorState {
    /// Blocks on the disk.
    pub(super) fn plan_copilot(&self, requested: ModelRequest) -> Result<CopilotPlan, Error> {
        let ModelRequest { admitted, model, host, start } = requested;
        let launch_resolver = self.launch_resolver(&admitted);
        let launch_id = Uuid::new_v4().to_string();
        let refusal = |failure| launch_resolver.refusal(failure).under(&launch_id);
        let github = match model.endpoint {
            Some(_) => None,
            None => Some(GitHubHost::from_environment(variable, &host.name)?),
        };
        let command = model.cli_path.clone().unwrap_or_else(|| PROGRAM.into());
        let runs =
            Runnable::Command(CommandLine { command: command.clone(), ..Default::default() });
        let rules = ToolRules::default();
        let is_from_catalog = model.cli_path.is_none();
        let server = Server { runs, name: PROGRAM.into(), rules, is_from_catalog };
        let Resolved { mut launch, mut approvals, sandbox_events } =
            launch_resolver.launch(launch_id.clone(), server)?;
        if let Some(github) = github.clone() {
            approvals.is_needed = Box::new(move |to| to.port == 443 && github.is_api(&to.host));
        }
        let is_contained = matches!(launch.confinement, Confinement::Required(_));
        let program = self.sandbox.host().find(&unescape(&command), &launch.cwd).map_err(|failure| {
            let advice = "Copilot's CLI is not there. Run `npm install -g @github/copilot` there, or set `cliPath`.";
            refusal(Failure::new(failure.code, advice, failure.cause))
        })?;

        let kept = self.sandbox.host().node_home.join("copilot").join(&admitted.caller.user);
        let cache = kept.join("packages").join(digest(program.to_string_lossy().into()));
        let scratch = self.sandbox.scratch().map_err(|error| refusal(Failure::setup(error)))?;
        let scratch = Arc::new(scratch);
        let session_folder = scratch.path().join("session");
        let home = home_name(&admitted, is_contained, &launch.cwd)
            .map_or_else(|| scratch.path().join("home"), |name| kept.join("homes").join(name));
        let equip = |launch: &mut Launch, may_unpack| {
            launch.env.extend(environment(&model, &home, &cache));
            launch.env.extend(github.as_ref().map(GitHubHost::variable));
            let folders = [(&home, true), (&session_folder, true), (&cache, may_unpack)];
            launch.node_folders.extend(folders.map(|(path, is_writable)| NodeFolder {
                path: path.clone(),
                is_writable,
                scratch: path.starts_with(scratch.path()).then(|| scratch.clone()),
            }));
        };
        let mut unpacking = is_contained.then(|| launch.duplicate(Uuid::new_v4().to_string()));
        equip(&mut launch, !is_contained);
        if let Some(unpacking) = &mut unpacking {
            equip(unpacking, true);
            unpacking.env.insert(UNPACK_ONLY.0.into(), UNPACK_ONLY.1.into());
        }

        let egress =
            Egress::new(&mut launch, admitted.trust.clone(), &self.gate.catalog.secrets, approvals)
                .map_err(refusal)?;
        let setup = CliConfig {
            launch_id,
            tools: start.provider_tools.unwrap_or_default(),
            model,
            host,
            github,
            instructions: start.instructions,
            home,
            session_folder,
            working_directory: launch.cwd.components().collect(),
            is_contained,
            guard: Arc::new(HostGuard {
                trust: admitted.host_trust.clone(),
                egress: egress.clone(),
            }),
        };
        setup.check()?;
        Ok(CopilotPlan {
            admitted,
            setup: Arc::new(setup),
            unpacking,
            launch,
            egress,
            sandbox_events,
        })
    }
}

/// Names the home that launches of one user share. A contained CLI never shares one with a CLI that
/// is not, which would run whatever it left there. `None` means that nothing is kept.
fn home_name(admitted: &Admitted, is_contained: bool, project: &Path) -> Option<String> {
    match admitted.trust.data_sharing() {
        _ if !is_contained => Some("direct".into()),
        Some(DataSharing::Full) => Some("full".into()),
        Some(DataSharing::Regime(name)) => Some(format!("regime-{}", digest(name.clone()))),
        Some(DataSharing::None) => None,
        None => {
            let revisions = admitted.profiles.iter().map(|(_, revision)| format!("{revision} "));
            let key = revisions.chain([project.to_string_lossy().into()]).collect();
            Some(format!("profiles-{}", digest(key)))
        }
    }
}
