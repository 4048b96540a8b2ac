//! What a Copilot launch is made of: its program, its home and its package cache.

use std::path::PathBuf;
use std::sync::Arc;

use outrigger_access::{Admitted, Runnable, Server};
use outrigger_copilot::{Setup, UNPACK_ONLY, environment};
use outrigger_manifest::ToolRules;
use outrigger_manifest::placeholder::unescape;
use outrigger_sandbox::{Confinement, Failure, Launch, OwnFolder, Scratch};
use outrigger_trust::DataSharing;
use outrigger_wire::v1::{CommandLine, ProviderToolFilter};
use outrigger_wire::{Code, Error, Operation};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Parts;
use crate::egress::Egress;
use crate::model::Wanted;
use crate::resolve::digest;

const PROGRAM: &str = "copilot";

pub(super) struct Plan {
    pub(super) admitted: Admitted,
    pub(super) setup: Arc<Setup>,
    /// Fills the package cache, which a contained CLI can then only read.
    pub(super) unpacking: Option<Launch>,
    pub(super) launch: Launch,
    pub(super) egress: Arc<Egress>,
    /// The CLI's home, if that is thrown away.
    pub(super) scratch: Option<Scratch>,
}

impl Parts {
    /// Blocks on the disk.
    pub(super) fn plan_copilot(&self, wanted: Wanted) -> Result<Plan, Error> {
        let Wanted { admitted, model, host, start } = wanted;
        let id =
            Some(&start.conversation_id).filter(|id| !id.is_empty()).map(|id| id.parse::<Uuid>());
        let id = id.transpose().map_err(|_| {
            Operation::Model
                .error(Code::InvalidRequest, "`conversation_id` must be a UUID, or empty.")
        })?;
        let (resolving, launch_id) = (self.resolving(&admitted), Uuid::new_v4().to_string());
        let refusal = |failure| resolving.refusal(failure).under(&launch_id);
        let command = model.cli_path.clone().unwrap_or_else(|| PROGRAM.into());
        let resolve = || {
            let runs =
                Runnable::Command(CommandLine { command: command.clone(), ..Default::default() });
            let (rules, is_hosts_own) = (ToolRules::default(), model.cli_path.is_none());
            resolving.launch(
                launch_id.clone(),
                Server { runs, name: PROGRAM.into(), rules, is_hosts_own },
            )
        };
        let mut launch = resolve()?;
        let is_contained = matches!(launch.confinement, Confinement::Required(_));
        let program = self.sandbox.host().find(&unescape(&command), &launch.cwd).map_err(|failure| {
            let advice = "Copilot's CLI is not there. Run `npm install -g @github/copilot` there, or set `cliPath`.";
            refusal(Failure::new(failure.code, advice, failure.cause))
        })?;

        let kept = |kind: &str, key: Value| -> PathBuf {
            let below =
                format!("copilot/{}/{kind}/{}", admitted.caller.user, digest(key.to_string()));
            self.sandbox.host().node_home.join(below)
        };
        let cache = kept("packages", program.to_string_lossy().into());
        let (home, scratch) = match home_key(&admitted, is_contained).filter(|_| id.is_some()) {
            Some(key) => (kept("homes", key), None),
            None => {
                let scratch =
                    self.sandbox.scratch().map_err(|error| refusal(Failure::setup(error)))?;
                (scratch.path().into(), Some(scratch))
            }
        };
        // The SDK is told of the home before the launch makes it.
        std::fs::create_dir_all(&home).map_err(|error| refusal(Failure::setup(error)))?;
        let equip = |launch: &mut Launch, may_unpack| {
            launch.env.extend(environment(&model, &home, &cache));
            launch.own_folders = vec![
                OwnFolder { path: home.clone(), is_writable: true },
                OwnFolder { path: cache.clone(), is_writable: may_unpack },
            ];
        };
        equip(&mut launch, !is_contained);
        let mut unpacking = is_contained.then(resolve).transpose()?;
        if let Some(unpacking) = &mut unpacking {
            equip(unpacking, true);
            unpacking.env.insert(UNPACK_ONLY.0.into(), UNPACK_ONLY.1.into());
        }

        let egress = Egress::new(&launch_id, admitted.trust.clone(), &self.gate.catalog.secrets)
            .map_err(refusal)?;
        let no_tools = ProviderToolFilter { only_available: true, ..Default::default() };
        let setup = Setup {
            launch_id,
            tools: if id.is_some() { start.provider_tools.unwrap_or_default() } else { no_tools },
            id: id.unwrap_or_else(Uuid::new_v4),
            model,
            host,
            instructions: start.instructions,
            home,
            working_directory: launch.cwd.clone(),
        };
        setup.check()?;
        Ok(Plan { admitted, setup: Arc::new(setup), unpacking, launch, egress, scratch })
    }
}

/// Launches of one user with equal keys share a home. A contained CLI never shares one with a CLI
/// that is not, which would run whatever it left there. `None`: nothing is kept.
fn home_key(admitted: &Admitted, is_contained: bool) -> Option<Value> {
    match admitted.trust.data_sharing() {
        _ if !is_contained => Some("direct".into()),
        Some(DataSharing::Full) => Some("full".into()),
        Some(DataSharing::Regime(name)) => Some(json!({"regime": name})),
        Some(DataSharing::None) => None,
        None => Some(admitted.profiles.iter().map(|(_, revision)| revision.as_str()).collect()),
    }
}
