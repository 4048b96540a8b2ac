//! Starts a caller's process: admits, resolves, launches, registers and audits it.

use std::sync::Arc;
use std::time::SystemTime;

use outrigger_access::{Admitted, Runnable};
use outrigger_sandbox::{Contained, Gateway, Launch, Process, TreeHandle};
use outrigger_telemetry::log::AUDIT;
use outrigger_transport::Peer;
use outrigger_wire::v1::{
    Containment, ContainmentKind, LaunchStart, LaunchSummary, Launched, open_start,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::Status;

use crate::attempt::LaunchAttempt;
use crate::egress::Egress;
use crate::resolve::{LaunchResolver, Resolved};
use crate::running::RunningTree;
use crate::sandbox_events::SandboxEvents;
use crate::{Executor, ExecutorState};

pub(crate) struct Started {
    pub(crate) launched: Launched,
    pub(crate) process: Process,
    pub(crate) gateway: Option<Arc<Gateway>>,
    pub(crate) services: LaunchServices,
}

/// What the executor does for a process while it runs.
pub(crate) struct LaunchServices {
    pub(crate) egress: Arc<Egress>,
    pub(crate) sandbox_events: SandboxEvents,
    /// Whether it is a built-in tool, in which case each line of its output ends a call.
    pub(crate) is_builtin: bool,
}

pub(crate) struct Registration<'a> {
    pub(crate) launch_id: &'a str,
    pub(crate) component: &'a str,
    pub(crate) admitted: &'a Admitted,
    pub(crate) contained: Option<Contained>,
    pub(crate) gateway: Option<&'a Arc<Gateway>>,
    pub(crate) attempt: LaunchAttempt,
}

impl Executor {
    pub(crate) async fn start(&self, caller: &Peer, start: LaunchStart) -> Result<Started, Status> {
        let component = start.context.as_ref().map(|context| context.component.as_str());
        let mut attempt = LaunchAttempt::new(component.unwrap_or_default());
        let launch_id = uuid::Uuid::new_v4().to_string();
        let launching = async {
            let principal = self.principal(caller, &start.on_behalf_of)?;
            let counted = self.0.gate.count(&principal)?;
            let id = launch_id.clone();
            let (launch, services, admitted) =
                self.blocking(move |state| state.prepare(id, principal, start)).await?;
            self.0.running.wait_for_fenced().await;
            let process = self.0.sandbox.launch(launch).await.map_err(|failure| {
                attempt.under(failure.backend);
                self.0.launch_resolver(&admitted).refusal(failure).under(&launch_id)
            })?;
            Ok((process, services, admitted, counted))
        };
        let (mut process, services, admitted, counted) =
            launching.await.inspect_err(|status| attempt.fail(status))?;

        let component = &admitted.context.component;
        let contained = process.contained;
        let gateway = process.gateway.take().map(Arc::new);
        let registration = Registration {
            launch_id: &launch_id,
            component,
            admitted: &admitted,
            contained,
            gateway: gateway.as_ref(),
            attempt,
        };
        self.0.register(registration, process.tree.watch(), counted);
        let launched =
            Launched { launch_id, containment: Some(containment(contained)), ..Default::default() };
        Ok(Started { launched, process, gateway, services })
    }

    /// Returns whom a launch is for. Only this machine's own services may speak for another.
    fn principal(&self, caller: &Peer, on_behalf_of: &str) -> Result<Peer, Error> {
        if on_behalf_of.is_empty() {
            return Ok(caller.clone());
        }
        Peer::parse(on_behalf_of).filter(|_| caller == self.0.gate.network.me()).ok_or_else(|| {
            Operation::Launch.error(
                Code::Unauthorized,
                "Only a machine's own relay may launch on another's behalf.",
            )
        })
    }
}

impl ExecutorState {
    /// Counts, audits and lists a tree that has started. `held` is kept until it is gone.
    pub(crate) fn register(
        &self,
        launch: Registration<'_>,
        tree: &TreeHandle,
        guard: impl Send + 'static,
    ) {
        let Registration {
            launch_id: correlation_id,
            component,
            admitted,
            contained,
            gateway,
            attempt,
        } = launch;
        let backend = contained.map(|contained| contained.backend.name());
        attempt.succeed(correlation_id, contained);
        let Admitted { caller: Peer { user, machine_id, .. }, context, profiles, .. } = admitted;
        let trust_profiles: Vec<_> = profiles.iter().map(|(name, _)| name.clone()).collect();
        let session_id = &context.session_id;
        tracing::info!(correlation_id, backend, "launched `{component}`");
        let profiles = trust_profiles.join(", ");
        tracing::info!(target: AUDIT, user, machine_id, session_id, component, profiles, backend, image = admitted.image, correlation_id, "launched");
        let summary = LaunchSummary {
            launch_id: correlation_id.into(),
            component: component.into(),
            session_id: session_id.clone(),
            user: user.clone(),
            machine_id: machine_id.clone(),
            trust_profiles,
            containment: Some(containment(contained)),
            start_time: Some(SystemTime::now().into()),
            pid: tree.pid,
            limits: Some(tree.limits().clone()),
        };
        let fence = admitted.fence.clone();
        let gateway = gateway.map(Arc::downgrade).unwrap_or_default();
        let guard = (guard, context.copy.is_some().then(|| self.drain.use_copy()));
        self.running.add(RunningTree { summary, tree: tree.clone(), fence, gateway }, guard);
    }

    pub(crate) fn launch_resolver<'a>(&'a self, admitted: &'a Admitted) -> LaunchResolver<'a> {
        LaunchResolver {
            gate: &self.gate,
            host: self.sandbox.host(),
            compiled: &self.compiled,
            admitted,
        }
    }

    /// Blocks on the disk.
    fn prepare(
        &self,
        id: String,
        principal: Peer,
        start: LaunchStart,
    ) -> Result<(Launch, LaunchServices, Admitted), Error> {
        let mut admitted = self.gate.admit(principal, start.context)?;
        let program = open_start::Server::Program(start.program.unwrap_or_default());
        let server = self.gate.server(&mut admitted, program)?;
        let has_call_rules = admitted.host_trust.restricts_calls() || !server.rules.offers_all();
        if has_call_rules && start.on_behalf_of.is_empty() {
            let message =
                "This machine checks that server's calls, so it must be opened through the relay.";
            return Err(Operation::Launch.error(Code::Unauthorized, message));
        }
        let mut egress_trust = admitted.trust.clone();
        // Behind a proxy the tool cannot look an address up for itself.
        if matches!(&server.runs, Runnable::Builtin(name) if name == "web_request") {
            egress_trust.close_unnamed_private();
        }
        let launch_resolver = self.launch_resolver(&admitted);
        let is_builtin = matches!(server.runs, Runnable::Builtin(_));
        let Resolved { mut launch, approvals, sandbox_events } =
            launch_resolver.launch(id, server)?;
        let egress = Egress::new(&mut launch, egress_trust, &self.gate.catalog.secrets, approvals);
        let egress = egress.map_err(|failure| launch_resolver.refusal(failure))?;
        Ok((launch, LaunchServices { egress, sandbox_events, is_builtin }, admitted))
    }
}

pub(crate) fn containment(contained: Option<Contained>) -> Containment {
    match contained {
        Some(Contained { backend, caveat, .. }) => Containment {
            kind: ContainmentKind::Contained.into(),
            backend: backend.name().into(),
            caveat: caveat.unwrap_or_default().into(),
        },
        None => Containment { kind: ContainmentKind::Unconfined.into(), ..Default::default() },
    }
}
