//! One launch of one tool, from its start until its processes are gone.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::mpsc;
use futures::future::FusedFuture;
use outrigger_manifest::{Runs, Tool, ToolRules};
use outrigger_transport::Service;
use outrigger_trust::Trust;
use outrigger_wire::v1::relay_service_client::RelayServiceClient;
use outrigger_wire::v1::{
    self, Containment, ContainmentKind, Launched, OpenStart, ToolDefinition, open_response,
    open_start,
};
use outrigger_wire::{Code, Error, Operation, limits};
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::{Peer, RoleClient, ServiceExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::elicitation::Elicitor;
use super::entities::Entities;
use super::{Event, Events, Report, Scope, builtin, mcp};
use crate::plan::Site;

/// For a server to list its tools. A package runner may have to download it first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A host that has heard nothing for this long ends the tree by itself.
const END_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_FUNCTIONS: usize = 256;

/// Who carries a tool's calls out.
pub(super) enum Callee {
    Server(Peer<RoleClient>),
    Driver,
    Viewer,
    Entities(Box<Entities>),
    /// It always gives this.
    Fixed(String),
}

/// A tool that is ready for calls.
pub(super) struct Connection {
    pub(super) callee: Callee,
    /// Those that `allowedTools` lets through, under their own names.
    pub(super) functions: Vec<ToolDefinition>,
    pub(super) containment: Containment,
    pub(super) trust: Trust,
    /// Those of the host's catalog entry, which apply beside the tool's own.
    pub(super) hosts_rules: ToolRules,
    ended: watch::Receiver<Option<v1::Error>>,
}

impl Connection {
    /// Waits to learn why the server ended. `None` if it was disposed.
    pub(super) async fn ending(&self) -> Option<v1::Error> {
        self.ended.clone().wait_for(Option::is_some).await.ok()?.clone()
    }
}

struct Hosting<'a> {
    scope: &'a Scope,
    index: usize,
    tool: &'a Tool,
    site: &'a Site,
    events: &'a Events,
    ended: watch::Receiver<Option<v1::Error>>,
}

pub(super) async fn host(scope: Arc<Scope>, index: usize, events: Events) {
    let (tool, site) = &scope.plan.tools[index];
    let (ending, ended) = watch::channel(None);
    let hosting = Hosting { scope: &scope, index, tool, site, events: &events, ended };
    if let Err(error) = hosting.run().await {
        let error = error.publish();
        events.report(Report::Failed { index, error: error.clone() }).await;
        ending.send_replace(Some(error));
    }
}

impl Hosting<'_> {
    /// `Ok` if it was disposed.
    async fn run(&self) -> Result<(), Error> {
        let machine = &self.site.placement.machine_name;
        let broken = |status| Error::from_call(&status, Operation::Launch, machine);
        let subject = format!("The tool `{}`", self.tool.name);
        let runs = self.tool.runs.clone().map_err(|p| p.about(&subject, Operation::Launch))?;
        let trust = self.scope.verify(&self.tool.name, self.site).await?;
        let Runs::Program(program) = runs else {
            return self.offer_builtin(&runs, trust).await;
        };

        let start = OpenStart {
            context: Some(self.scope.context(&self.tool.name, self.site)),
            server: Some(open_start::Server::Program(program)),
        };
        let (to_server, from_client) = mpsc::channel(mcp::IN_FLIGHT);
        let (to_client, from_server) = mpsc::channel(mcp::IN_FLIGHT);
        let hang_up = self.scope.disposing.child_token();
        let _on_return = hang_up.clone().drop_guard();
        let requests = mcp::outgoing(start, from_client, hang_up.clone());

        // Disposal waits for a start that is under way, so that it too leaves nothing behind.
        let channel =
            self.scope.parts.network.channel(&self.site.placement.machine_id, Service::Relay);
        let mut responses =
            RelayServiceClient::new(channel).open(requests).await.map_err(broken)?.into_inner();
        let first = responses.message().await.map_err(broken)?.and_then(|first| first.kind);
        let Some(open_response::Kind::Launched(launched)) = first else {
            return Err(self.failure(Code::LaunchFailed, "was not launched"));
        };

        let mut incoming = std::pin::pin!(mcp::incoming(responses, to_client, machine).fuse());
        let outcome = tokio::select! {
            biased;
            () = self.scope.disposing.cancelled() => Ok(()),
            ended = &mut incoming => ended.and_then(|()| Err(self.failure(Code::Unavailable, "ended"))),
            error = self.client((to_server, from_server), &launched, trust) => Err(error),
        };
        self.finish(&hang_up, incoming, outcome).await
    }

    async fn offer_builtin(&self, runs: &Runs, trust: Trust) -> Result<(), Error> {
        let callee = match runs {
            Runs::Viewer => Callee::Viewer,
            Runs::CurrentSession => Callee::Fixed(builtin::current_session(self.scope).to_string()),
            Runs::Entities => {
                let opened = Entities::open(self.scope, &self.tool.name, self.site);
                let Some(opened) = self.scope.disposing.run_until_cancelled(opened).await else {
                    return Ok(());
                };
                Callee::Entities(opened?.into())
            }
            Runs::Subagents | Runs::Offer { .. } | Runs::Program(_) => Callee::Driver,
        };
        let mut functions = builtin::functions(runs, &self.scope.plan);
        functions.retain(|function| self.tool.rules.offers(&function.name));
        let connection = Connection {
            callee,
            hosts_rules: ToolRules::default(),
            functions,
            containment: Containment {
                kind: ContainmentKind::NotAProcess.into(),
                ..Default::default()
            },
            trust,
            ended: self.ended.clone(),
        };
        self.events.send(Event::Connected(self.index, Arc::new(connection))).await;
        Ok(())
    }

    /// Ends the server, and waits until it is gone.
    async fn finish(
        &self,
        hang_up: &CancellationToken,
        incoming: impl FusedFuture<Output = Result<(), Error>>,
        outcome: Result<(), Error>,
    ) -> Result<(), Error> {
        hang_up.cancel();
        if incoming.is_terminated() {
            return outcome;
        }
        match tokio::time::timeout(END_TIMEOUT, incoming).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => error.log(),
            Err(_) => self.failure(Code::Unavailable, "was not seen to end").log(),
        }
        outcome
    }

    /// Speaks MCP until it is dropped, unless the server does not.
    async fn client(
        &self,
        transport: (mpsc::Sender<ClientJsonRpcMessage>, mpsc::Receiver<ServerJsonRpcMessage>),
        launched: &Launched,
        trust: Trust,
    ) -> Error {
        let unusable = |cause: &dyn std::error::Error| {
            let what = "did not start as an MCP server. Check its command";
            self.failure(Code::LaunchFailed, what).because(cause).under(&launched.launch_id)
        };
        let hosts_rules: ToolRules = match serde_json::from_str(&launched.rules_json) {
            Ok(rules) => rules,
            Err(error) => return unusable(&error),
        };
        let start = async {
            let client = Elicitor { server: self.tool.name.clone(), events: self.events.clone() };
            let service = client.serve(transport).await.map_err(|error| unusable(&error))?;
            let listed =
                match service.peer_info().is_some_and(|info| info.capabilities.tools.is_some()) {
                    true => {
                        service
                            .list_all_tools_with_max_pages(MAX_FUNCTIONS)
                            .await
                            .map_err(|e| unusable(&e))?
                            .items
                    }
                    false => Vec::new(),
                };
            Ok((service, self.functions(listed, &hosts_rules)?))
        };
        let started = tokio::time::timeout(START_TIMEOUT, start).await;
        let (service, functions) = match started.unwrap_or_else(|late| Err(unusable(&late))) {
            Ok(started) => started,
            Err(error) => return error,
        };
        let containment = launched.containment.clone().unwrap_or_default();
        let (callee, ended) = (Callee::Server(service.peer().clone()), self.ended.clone());
        let connection = Connection { callee, functions, containment, trust, hosts_rules, ended };
        self.events.send(Event::Connected(self.index, Arc::new(connection))).await;
        let quit = service.waiting().await;
        self.failure(Code::Unavailable, "broke off").noting(format!("{quit:?}"))
    }

    fn functions(
        &self,
        listed: Vec<rmcp::model::Tool>,
        hosts_rules: &ToolRules,
    ) -> Result<Vec<ToolDefinition>, Error> {
        let offered = listed.into_iter().filter(|function| {
            self.tool.rules.offers(&function.name) && hosts_rules.offers(&function.name)
        });
        let define = |function: rmcp::model::Tool| ToolDefinition {
            input_schema_json: function.schema_as_json_value().to_string(),
            name: function.name.into(),
            description: function.description.unwrap_or_default().into(),
        };
        let mut functions: Vec<_> = offered.map(define).collect();
        let mut seen = std::collections::HashSet::new();
        functions.retain(|function| seen.insert(function.name.clone()));
        if functions.len() > MAX_FUNCTIONS
            || functions.iter().any(|f| f.name.len() > limits::NAME_BYTES)
        {
            let what =
                "offers over 256 tools, or a name of over 128 bytes. Choose with `allowedTools`";
            return Err(self.failure(Code::LimitExceeded, what));
        }
        Ok(functions)
    }

    fn failure(&self, code: Code, what: &str) -> Error {
        let message =
            format!("`{}` on `{}` {what}.", self.tool.name, self.site.placement.machine_name);
        Operation::Launch.error(code, message)
    }
}
