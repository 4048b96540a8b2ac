//! `CheckLaunch`: finds what would keep a component from starting, and starts nothing.

use outrigger_access::{Admitted, ContextCache, Runnable};
use outrigger_manifest::Provider;
use outrigger_sandbox::{CompiledPaths, Failure, LaunchTrust};
use outrigger_transport::Peer;
use outrigger_wire::v1::check_launch_request::Kind;
use outrigger_wire::v1::{CheckLaunchRequest, ConverseStart, open_start};
use outrigger_wire::{Error, Operation};
use tonic::Status;

use crate::model::ModelRequest;
use crate::resolve::LaunchResolver;
use crate::{Executor, ExecutorState};

impl Executor {
    pub(crate) async fn check(
        &self,
        caller: Peer,
        request: CheckLaunchRequest,
    ) -> Result<(), Status> {
        let fetch_image = request.fetch_image;
        let admitted = self.blocking(move |state| state.check_launch(caller, request)).await?;
        if let Some(image) = admitted.image.as_ref().filter(|_| fetch_image) {
            self.0
                .sandbox
                .image(image)
                .await
                .map_err(|failure| self.0.cannot_start(&admitted, failure))?;
        }
        Ok(())
    }
}

impl ExecutorState {
    /// Blocks on the disk.
    fn check_launch(&self, caller: Peer, request: CheckLaunchRequest) -> Result<Admitted, Error> {
        let gate = &self.gate.for_check();
        let CheckLaunchRequest { context, kind, .. } = request;
        if let Some(Kind::ModelJson(model_json)) = kind {
            let start = ConverseStart { context, model_json, ..Default::default() };
            let ModelRequest { model, host, admitted, .. } =
                ModelRequest::admit(gate, caller, start)?;
            if matches!(model.provider, Ok(Provider::Api(_))) {
                outrigger_models::open(model, host)?;
            }
            return Ok(admitted);
        }
        let mut admitted = gate.admit(caller, context)?;
        if let Some(Kind::Program(program)) = kind
            && let Runnable::Http(_) =
                gate.server(&mut admitted, open_start::Server::Program(program))?.runs
        {
            return Ok(admitted);
        }
        self.check_confinement(&admitted)
            .map_err(|failure| self.cannot_start(&admitted, failure))?;
        Ok(admitted)
    }

    fn check_confinement(&self, admitted: &Admitted) -> Result<(), Failure> {
        let compiled = &ContextCache::default();
        let resolver = LaunchResolver { compiled, ..self.launch_resolver(admitted) };
        let has_image = admitted.image.is_some();
        if !admitted.context.working_directory.is_empty() {
            return self.sandbox.check(resolver.compile()?.1, has_image);
        }
        // An empty folder stands in for the one that would be kept for the session.
        let scratch = self.sandbox.scratch().map_err(Failure::setup)?;
        let context = resolver.compile_context(scratch.path(), Some(scratch.path()));
        let trust = LaunchTrust { all: &admitted.trust, imposed: &admitted.host_trust };
        let compiled = CompiledPaths::new(&admitted.named, context);
        match compiled.and_then(|compiled| compiled.confinement(trust, context)) {
            // A profile may name a path inside a working copy, which is not there to be found.
            Err(failure) if failure.code == outrigger_wire::Code::LaunchFailed => Ok(()),
            confinement => self.sandbox.check(confinement?, has_image),
        }
    }

    fn cannot_start(&self, admitted: &Admitted, failure: Failure) -> Error {
        let (component, machine) = (&admitted.context.component, self.gate.network.name());
        let message = format!("`{component}` cannot start on `{machine}`. {}", failure.advice);
        Operation::Launch.error(failure.code, message).noting(failure.cause)
    }
}
