//! One launch of one tool, from its start until its processes are gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use outrigger_manifest::{Problem, Runs, Tool, ToolRules};
use outrigger_transport::{Hosted, Service};
use outrigger_trust::Trust;
use outrigger_wire::v1::{
    self, Containment, ContainmentKind, ConverseStarted, Launched, OpenStart, Placement,
    ToolDefinition, open_start,
};
use outrigger_wire::{Code, Error, Operation, limits};
use tokio::sync::watch;

use super::briefing::Briefer;
use super::elicitation::Elicitor;
use super::entities::Entities;
use super::sandbox::{SandboxHooks, SandboxListener, SandboxState};
use super::{Event, Events, Report, Scope, builtin, mcp};
use crate::plan::Site;

/// How long a server gets to list its tools. A package runner may have to download it first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The least time between two readings of a tool list, however often it changes.
const RELIST_PAUSE: Duration = Duration::from_millis(100);
const MAX_FUNCTIONS: usize = 256;
const INSTRUCTIONS_BYTES: usize = 16 << 10;

/// Who carries a tool's calls out.
pub(super) enum Callee {
    Server(Arc<mcp::Client>),
    Driver,
    Viewer,
    /// The agent runs the call in its own process.
    Agent,
    Entities(Box<Entities>),
    /// Every call returns this text.
    Fixed(String),
}

/// A tool that is ready for calls.
pub(super) struct Connection {
    pub(super) callee: Callee,
    /// The functions that `allowedTools` lets through, under their own names.
    pub(super) functions: Vec<ToolDefinition>,
    /// The names of the read-only functions. This decides only which calls may overlap.
    pub(super) read_only: HashSet<String>,
    /// The server's instructions to the model on using its functions.
    pub(super) instructions: String,
    /// What the model is told of the project that the tool works in.
    pub(super) briefing: String,
    pub(super) containment: Containment,
    pub(super) trust: Trust,
    /// The rules of the host's catalog entry, which apply in addition to the tool's own.
    pub(super) host_rules: ToolRules,
    ended: watch::Receiver<Option<v1::Error>>,
}

impl Connection {
    /// Describes an agent's own tools.
    pub(super) fn of_agent(started: ConverseStarted, trust: Trust) -> Self {
        let named = |name| ToolDefinition { name, ..Default::default() };
        let names = started.provider_tools.into_iter().take(MAX_FUNCTIONS);
        Self {
            callee: Callee::Agent,
            functions: names.filter(|name| name.len() <= limits::NAME_BYTES).map(named).collect(),
            read_only: HashSet::new(),
            instructions: String::new(),
            briefing: String::new(),
            containment: started.containment.unwrap_or_default(),
            trust,
            host_rules: ToolRules::default(),
            ended: watch::channel(None).1,
        }
    }

    /// Returns why the server has ended, if it has.
    pub(super) fn ended(&self) -> Option<v1::Error> {
        self.ended.borrow().clone()
    }

    /// Waits to learn why the server ended. `None` if it was disposed.
    pub(super) async fn ending(&self) -> Option<v1::Error> {
        self.ended.clone().wait_for(Option::is_some).await.ok()?.clone()
    }
}

struct ToolLaunch<'a> {
    scope: &'a Scope,
    index: usize,
    tool: &'a Tool,
    site: &'a Site,
    events: &'a Events,
    ended: watch::Receiver<Option<v1::Error>>,
}

/// Where a tool's functions come from.
pub(super) enum Source {
    Server(open_start::Server),
    Entities,
    Builtin(Callee),
    /// This version cannot run it.
    Unusable(Problem),
}

impl Source {
    /// Returns `None` for an agent's own tools, which start with its conversation.
    pub(super) fn of(tool: &Tool, scope: &Scope) -> Option<Self> {
        Some(match &tool.runs {
            Ok(Runs::AgentTools(_)) => return None,
            Ok(Runs::Server(server)) => Self::Server(server.clone()),
            Ok(Runs::Entities) => Self::Entities,
            Ok(Runs::Viewer) => Self::Builtin(Callee::Viewer),
            Ok(Runs::Subagents | Runs::Offer { .. }) => Self::Builtin(Callee::Driver),
            Ok(Runs::CurrentSession) => {
                Self::Builtin(Callee::Fixed(builtin::current_session(scope).to_string()))
            }
            Err(problem) => Self::Unusable(problem.clone()),
        })
    }
}

pub(super) async fn host(scope: Arc<Scope>, index: usize, source: Source, events: Events) {
    let (tool, site) = &scope.plan.tools[index];
    let (ending, ended) = watch::channel(None);
    let launch = ToolLaunch { scope: &scope, index, tool, site, events: &events, ended };
    if let Err(error) = launch.run(source).await {
        let code = error.code();
        let mut error = error.publish();
        let Placement { machine_name, pool, .. } = &site.placement;
        let may_be_version =
            matches!(code, Code::TrustProfileStale | Code::TrustProfileMissing | Code::Unsupported);
        if site.is_outdated && may_be_version && !error.message.contains("Upgrade `") {
            error.message +=
                &format!(" That machine has an earlier release. Upgrade `{machine_name}`.");
        } else if code == Code::Unavailable && !pool.is_empty() {
            error.message += &format!(
                " If it is gone for good, `outrigger move {}` picks another worker.",
                scope.root.session_id
            );
        }
        events.report(Report::Failed { index, error: error.clone() }).await;
        ending.send_replace(Some(error));
    }
}

impl ToolLaunch<'_> {
    /// Runs the tool. For a server, `Ok` means that it ended because the runtime was disposed.
    async fn run(&self, source: Source) -> Result<(), Error> {
        let verified = self.scope.verify(&self.tool.name, self.site);
        let (trust, callee) = match source {
            Source::Unusable(problem) => {
                let subject = format!("The tool `{}`", self.tool.name);
                return Err(problem.about(&subject, Operation::Launch));
            }
            Source::Server(server) => return self.serve(server, verified.await?).await,
            Source::Builtin(callee) => (verified.await?, callee),
            Source::Entities => {
                let trust = verified.await?;
                let opened = Entities::open(self.scope, &self.tool.name, self.site);
                let Some(opened) = self.scope.disposing.run_until_cancelled(opened).await else {
                    return Ok(());
                };
                (trust, Callee::Entities(opened?.into()))
            }
        };
        if let Some(functions) = self.tool.builtin_functions() {
            self.check_names(&self.tool.rules, functions)?;
        }
        self.offer_builtin(callee, trust).await;
        Ok(())
    }

    async fn serve(&self, server: open_start::Server, trust: Trust) -> Result<(), Error> {
        let machine = &self.site.placement.machine_name;
        let start = OpenStart {
            context: Some(self.scope.context(&self.tool.name, self.site)),
            server: Some(server),
            standalone: self.site.is_added_server,
        };
        // Disposal waits for a start that is under way, so that it too leaves nothing behind.
        let relay = self.scope.channel(self.site, Service::Relay);
        let Hosted { launched, input, mut output } = Hosted::open(relay, start, machine).await?;
        let answers = output.answers.clone();
        let sandbox = Arc::<SandboxState>::default();
        // If the server has gone, its output says so.
        let reply = Arc::new(move |answer| {
            answers
                .clone()
                .reserve_owned()
                .map(move |room| drop(room.map(|permit| permit.send(answer))))
                .boxed()
        });
        let hooks =
            SandboxHooks { events: self.events.clone(), reply, state: Some(sandbox.clone()) };
        let sandbox_listener = SandboxListener::new(&self.tool.name, self.site, hooks);
        let (pipes, pumps) = mcp::join(input, &mut output, sandbox_listener, sandbox);
        let outcome = tokio::select! {
            biased;
            () = self.scope.disposing.cancelled() => Ok(()),
            ended = pumps => ended.and_then(|()| Err(self.failure(Code::Unavailable, "ended"))),
            error = self.client(pipes, &launched, trust) => Err(error),
        };
        if let Err(second) = output.finish().await {
            second.under(&launched.launch_id).log();
        }
        outcome.map_err(|first| first.under(&launched.launch_id))
    }

    async fn offer_builtin(&self, callee: Callee, trust: Trust) {
        let of_kind = |runs| builtin::functions(runs, &self.scope.plan);
        let mut functions = self.tool.runs.as_ref().map(of_kind).unwrap_or_default();
        functions.retain(|function| self.tool.rules.offers(&function.name));
        let connection = Connection {
            callee,
            host_rules: ToolRules::default(),
            functions,
            read_only: builtin::READ_ONLY.map(String::from).into(),
            instructions: String::new(),
            briefing: String::new(),
            containment: Containment {
                kind: ContainmentKind::NotAProcess.into(),
                ..Default::default()
            },
            trust,
            ended: self.ended.clone(),
        };
        self.events.send(Event::Connected(self.index, Arc::new(connection))).await;
    }

    /// Acts as the server's MCP client until this future is dropped. Returns only on failure.
    async fn client(&self, pipes: mcp::Pipes, launched: &Launched, trust: Trust) -> Error {
        let unusable = |cause: &dyn std::error::Error| {
            self.failure(Code::LaunchFailed, "did not start as an MCP server. Check its connection")
                .because(cause)
        };
        let host_rules: ToolRules = match serde_json::from_str(&launched.rules_json) {
            Ok(rules) => rules,
            Err(error) => return unusable(&error),
        };
        let publish = async |client: &Arc<mcp::Client>, is_first: bool| {
            let announced = client.notifications.changes.borrow().0;
            let listed = client.tools().await.map_err(|error| unusable(&error));
            let published = async {
                let listed = listed?;
                if is_first {
                    let names = Vec::from_iter(listed.iter().map(|tool| &*tool.name));
                    self.check_names(&self.tool.rules, &names)?;
                    self.check_names(&host_rules, &names)?;
                }
                let is_read_only = |tool: &&rmcp::model::Tool| {
                    tool.annotations
                        .as_ref()
                        .is_some_and(|hints| hints.read_only_hint == Some(true))
                };
                let instructions =
                    client.peer.peer_info().and_then(|info| info.instructions.clone());
                let Self { scope, tool, site, events, .. } = *self;
                let briefer = Briefer { scope, tool, site, trust: &trust, client, events };
                let connection = Connection {
                    briefing: briefer.briefing().await,
                    callee: Callee::Server(client.clone()),
                    read_only: listed
                        .iter()
                        .filter(is_read_only)
                        .map(|tool| tool.name.to_string())
                        .collect(),
                    instructions: limits::clipped(
                        instructions.unwrap_or_default().trim(),
                        INSTRUCTIONS_BYTES,
                    )
                    .into(),
                    functions: self.functions(listed, &host_rules)?,
                    containment: launched.containment.clone().unwrap_or_default(),
                    trust: trust.clone(),
                    host_rules: host_rules.clone(),
                    ended: self.ended.clone(),
                };
                self.events.send(Event::Connected(self.index, Arc::new(connection))).await;
                Ok::<_, Error>(())
            };
            let published = published.await;
            client.notifications.changes.send_modify(|changes| changes.1 = announced);
            published
        };
        let start = async {
            let elicitor = Elicitor::new(self.tool.name.clone(), self.events.clone());
            let (service, client) =
                pipes.initialize(elicitor).await.map_err(|error| unusable(&error))?;
            let client = Arc::new(client);
            publish(&client, true).await.map(|()| (service, client))
        };
        let started = tokio::time::timeout(START_TIMEOUT, start).await;
        let (service, client) = match started.unwrap_or_else(|late| Err(unusable(&late))) {
            Ok(started) => started,
            Err(error) => return error,
        };
        // If the new list cannot be read, the old one stays in use.
        let follow = async {
            let mut changes = client.notifications.changes.subscribe();
            while changes.wait_for(|(announced, followed)| announced > followed).await.is_ok() {
                publish(&client, false)
                    .await
                    .unwrap_or_else(|error| error.under(&launched.launch_id).log());
                tokio::time::sleep(RELIST_PAUSE).await;
            }
        };
        let subscribe = async {
            if let Err(error) = client.subscribe().await {
                tracing::warn!(correlation_id = launched.launch_id, %error, "changes of its tools will be missed");
            }
        };
        let quit = tokio::select! {
            quit = service.waiting() => format!("{quit:?}"),
            _ = futures::future::join(follow, subscribe) => String::new(),
        };
        self.failure(Code::Unavailable, "broke off").noting(quit)
    }

    fn functions(
        &self,
        listed: Vec<rmcp::model::Tool>,
        host_rules: &ToolRules,
    ) -> Result<Vec<ToolDefinition>, Error> {
        let offered = listed.into_iter().filter(|function| {
            self.tool.rules.offers(&function.name) && host_rules.offers(&function.name)
        });
        let define = |function: rmcp::model::Tool| ToolDefinition {
            input_schema_json: function.schema_as_json_value().to_string(),
            name: function.name.into(),
            description: function.description.unwrap_or_default().into(),
        };
        let mut functions: Vec<_> = offered.map(define).collect();
        let mut seen = HashSet::new();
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

    fn check_names(&self, rules: &ToolRules, functions: &[&str]) -> Result<(), Error> {
        let subject = format!("The tool `{}`", self.tool.name);
        rules.check_names(functions).map_err(|problem| problem.about(&subject, Operation::Launch))
    }

    fn failure(&self, code: Code, what: &str) -> Error {
        let message =
            format!("`{}` on `{}` {what}.", self.tool.name, self.site.placement.machine_name);
        Operation::Launch.error(code, message)
    }
}
