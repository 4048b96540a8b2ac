//! What an ACP agent's launch is made of: its program, its home, its settings and its service.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use outrigger_access::{Admitted, Runnable, Server};
use outrigger_acp::{
    Access, Agent, AgentConfig, Gateway, Home, HostPolicy, SHELL, Service, ServiceLink, Setup,
    TOOL_NAMES,
};
use outrigger_manifest::acp::AcpAgent;
use outrigger_manifest::placeholder::unescape;
use outrigger_manifest::{Tool, ToolRules};
use outrigger_sandbox::{Confinement, Failure, Launch, NodeFolder, Process};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::{Call, Destination, Trust};
use outrigger_wire::{Code, Error, Operation};
use serde_json::Value;
use tokio::sync::watch;
use tonic::Status;
use uuid::Uuid;

use crate::ExecutorState;
use crate::attempt::LaunchAttempt;
use crate::egress::{Approvals, Egress};
use crate::model::ModelRequest;
use crate::resolve::Resolved;
use crate::sandbox_events::SandboxEvents;
use crate::start::Registration;

/// An agent's process that has not started.
pub(super) struct AgentLaunch {
    pub(super) admitted: Admitted,
    pub(super) agent: Agent,
    pub(super) launch: Launch,
    approvals: Approvals,
    sandbox_events: SandboxEvents,
}

pub(super) struct AgentPlan {
    pub(super) launch: AgentLaunch,
    pub(super) home: Home,
    pub(super) config: AgentConfig,
    pub(super) service: Service,
    pub(super) link: ServiceLink,
    pub(super) gateway: Option<Gateway>,
}

pub(super) struct RunningAgent {
    pub(super) process: Process,
    pub(super) sandbox_events: SandboxEvents,
    /// Serves the agent's proxy for as long as it is polled.
    pub(super) proxy: Pin<Box<dyn Future<Output = Infallible> + Send>>,
}

/// The owner checks calls against the profiles that it knows. This checks them against the rest.
struct HostRules(Trust);

impl HostPolicy for HostRules {
    fn allows(&self, tool: &str, input: &Value) -> bool {
        self.0.allows_call(Call { server: Tool::ACP_TOOLS, tool, input })
    }
}

impl AgentLaunch {
    /// Gives the agent its home and its variables. Those that its `connection` has are kept.
    pub(super) fn equip(&mut self, home: NodeFolder, setup: &Setup) {
        for (name, value) in &setup.env {
            if name == "HOME" || !self.launch.env.contains_key(name) {
                self.launch.env.insert(name.clone(), value.clone());
            }
        }
        self.launch.persistent_homes = None;
        self.launch.node_folders.push(home);
    }

    /// Approves the hosts of the agent's own service, where its profiles would ask about them.
    pub(super) fn approve_sign_in_hosts(&mut self, acp: &AcpAgent) {
        let hosts =
            Vec::from_iter(acp.options.sign_in.iter().flat_map(|sign_in| sign_in.hosts.clone()));
        self.approvals.is_needed = Box::new(move |to| to.port == 443 && hosts.contains(&to.host));
    }

    pub(super) fn setup_failure(&self) -> impl Fn(std::io::Error) -> Error + use<> {
        let agent = self.agent.clone();
        move |error| {
            agent
                .error(Code::LaunchFailed, "could not be given its home. Check the disk there.")
                .because(&error)
        }
    }

    /// A call for which the agent does not ask has acted before any rule can be checked.
    fn check_call_rules(&self, acp: &AcpAgent) -> Result<(), Error> {
        let is_held = |tool: &&str| {
            (*tool == SHELL && acp.options.asks_before_commands)
                || self.admitted.trust.allows_every_call(Tool::ACP_TOOLS, tool)
        };
        let unheld = Vec::from_iter(TOOL_NAMES.into_iter().filter(|tool| !is_held(tool)));
        if unheld.is_empty() {
            return Ok(());
        }
        let what = format!(
            "cannot be held to its trust profile's call rules, since it may use `{}` without asking. \
             Limit it by paths and hosts instead.",
            unheld.join("`, `")
        );
        Err(self.agent.error(Code::UnsupportedPolicy, &what))
    }
}

impl ExecutorState {
    /// Blocks on the disk.
    pub(super) fn resolve_agent(
        &self,
        admitted: Admitted,
        acp: &AcpAgent,
    ) -> Result<AgentLaunch, Error> {
        let launch_id = Uuid::new_v4().to_string();
        let machine = self.gate.network.name().into();
        let agent = Agent { name: acp.options.name.clone(), machine, launch_id: launch_id.clone() };
        let runs = Runnable::Command(acp.command.clone());
        let name = Tool::ACP_TOOLS.into();
        let server = Server { runs, name, rules: ToolRules::default(), is_from_catalog: false };
        let Resolved { launch, approvals, sandbox_events } =
            self.launch_resolver(&admitted).launch(launch_id, server)?;
        let install = acp.options.install.as_ref().filter(|_| !launch.env.contains_key("PATH"));
        if let Some(install) = install
            && let Err(failure) =
                self.sandbox.host().find(&unescape(&acp.command.command), &launch.cwd)
        {
            let what = format!("is not installed. Run `{install:.256}` there.");
            return Err(agent.error(Code::LaunchFailed, &what).noting(failure.cause));
        }
        Ok(AgentLaunch { admitted, agent, launch, approvals, sandbox_events })
    }

    /// Blocks on the disk.
    pub(super) fn plan_agent(&self, requested: ModelRequest) -> Result<AgentPlan, Error> {
        let ModelRequest { admitted, model, host, start } = requested;
        let invalid = |message| Operation::Model.error(Code::InvalidRequest, message);
        let acp = model.acp.as_deref().ok_or_else(|| invalid("The model is no ACP agent."))?;
        let session = match start.session_id.as_str() {
            "" => admitted.session,
            id => Uuid::try_parse(id).map_err(|_| invalid("`session_id` must be a UUID."))?,
        };
        let mut launch = self.resolve_agent(admitted, acp)?;
        launch.check_call_rules(acp)?;
        let agent = launch.agent.clone();
        let failed = launch.setup_failure();
        let caller = launch.admitted.caller.clone();
        let sign_in = self.sign_in_store(&caller, acp);
        let access = Access::choose(&model, &host, sign_in.is_signed_in(), &agent)?;

        // An agent with no sandbox must never run what a contained one has left.
        let is_contained = matches!(launch.launch.confinement, Confinement::Required(_));
        let name = format!("{session}-{}", if is_contained { "contained" } else { "direct" });
        let folder = self.session_folder(&caller, launch.admitted.session).join(name);
        let mut home = Home::open(folder).map_err(&failed)?;
        let (service, link) = Service::bind().map_err(&failed)?;
        let setup = Setup::new(&model, &access, &home.path(), &link, start.has_tools);
        home.reset(&acp.options, &setup.files).map_err(&failed)?;
        if matches!(access, Access::SignIn) {
            home.add_sign_in(sign_in).map_err(&failed)?;
            launch.approve_sign_in_hosts(acp);
        }
        launch.equip(NodeFolder { path: home.path(), is_writable: true, scratch: None }, &setup);
        if start.has_tools || matches!(access, Access::Gateway(_)) {
            let address = Destination { host: "127.0.0.1".into(), port: link.port };
            launch.launch.node_service = Some(address.clone());
            launch.approvals.node_service = Some(address);
        }

        let correlation_id = agent.launch_id.clone();
        let gateway = access.into_gateway(host, move |destination| {
            tracing::info!(target: AUDIT, correlation_id, secret = "the model's key", destination, "credential-used");
        });
        let config = AgentConfig {
            agent,
            options: acp.options.clone(),
            instructions: start.instructions,
            working_directory: launch.launch.cwd.canonicalize().map_err(&failed)?,
            timeout: model.timeout,
            has_tools: start.has_tools,
            is_mode_fixed: !launch.admitted.trust.allows_every_call(Tool::ACP_TOOLS, SHELL),
            policy: Arc::new(HostRules(launch.admitted.host_trust.clone())),
            resumption: watch::Sender::new(home.resumption()),
        };
        Ok(AgentPlan { launch, home, config, service, link, gateway })
    }

    /// Starts the process, and lists it. `guard` is kept until its tree is gone.
    pub(super) async fn launch_agent(
        &self,
        planned: AgentLaunch,
        mut attempt: LaunchAttempt,
        guard: impl Send + 'static,
    ) -> Result<RunningAgent, Status> {
        let AgentLaunch { admitted, agent, mut launch, approvals, sandbox_events } = planned;
        let launch_id = &agent.launch_id;
        let started = async {
            let egress = Egress::new(
                &mut launch,
                admitted.trust.clone(),
                &self.gate.catalog.secrets,
                approvals,
            )?;
            Ok::<_, Failure>((egress, self.sandbox.launch(launch).await?))
        };
        let (egress, mut process) = started.await.map_err(|failure| {
            attempt.under(failure.backend);
            let status = self.launch_resolver(&admitted).refusal(failure).under(launch_id).into();
            attempt.fail(&status);
            status
        })?;
        let gateway = process.gateway.take().map(Arc::new);
        let registration = Registration {
            launch_id,
            component: &admitted.context.component,
            admitted: &admitted,
            contained: process.contained,
            gateway: gateway.as_ref(),
            attempt,
        };
        self.register(registration, process.tree.watch(), guard);
        Ok(RunningAgent { process, sandbox_events, proxy: Box::pin(egress.serve(gateway)) })
    }
}
