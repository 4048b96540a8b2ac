//! `CheckLaunch`: finds what would keep a component from starting, and starts nothing.

use outrigger_access::ContextCache;
use outrigger_manifest::Provider;
use outrigger_transport::Peer;
use outrigger_wire::v1::check_launch_request::Kind;
use outrigger_wire::v1::{CheckLaunchRequest, ConverseStart, open_start};
use outrigger_wire::{Error, Operation};

use crate::ExecutorState;
use crate::model::ModelRequest;
use crate::resolve::LaunchResolver;

impl ExecutorState {
    /// Blocks on the disk.
    pub(crate) fn check_launch(
        &self,
        caller: Peer,
        request: CheckLaunchRequest,
    ) -> Result<(), Error> {
        let gate = &self.gate.for_check();
        let CheckLaunchRequest { context, kind } = request;
        if let Some(Kind::ModelJson(model_json)) = kind {
            let start = ConverseStart { context, model_json, ..Default::default() };
            let ModelRequest { model, host, .. } = ModelRequest::admit(gate, caller, start)?;
            if matches!(model.provider, Ok(Provider::Api(_))) {
                outrigger_models::open(model, host)?;
            }
            return Ok(());
        }
        let mut admitted = gate.admit(caller, context)?;
        if let Some(Kind::Program(program)) = kind {
            gate.server(&mut admitted, open_start::Server::Program(program))?;
        }
        // Compiling would make the folder that is kept for a session.
        if admitted.context.working_directory.is_empty() {
            return Ok(());
        }
        let compiled = &ContextCache::default();
        let resolver = LaunchResolver { compiled, ..self.launch_resolver(&admitted) };
        resolver.compile().map(drop).map_err(|failure| {
            let message = format!(
                "`{}` cannot start on `{}`. {}",
                admitted.context.component,
                gate.network.name(),
                failure.advice
            );
            Operation::Launch.error(failure.code, message).noting(failure.cause)
        })
    }
}
