//! Driving one CLI through the SDK.

mod account;

use std::sync::Arc;
use std::time::Duration;

use github_copilot_sdk::session::Session;
use github_copilot_sdk::{Client, ClientOptions, EventSubscription, Transport};
use outrigger_models::Endpoint;
use outrigger_wire::v1::{HistoryItem, ToolDefinition};
use outrigger_wire::{Code, Error, Operation};
use serde_json::{Value, json};

use crate::credential::Credential;
use crate::forward::{Forwarder, TAG_HEADER};
use crate::hooks::Hooks;
use crate::shared::SharedState;
use crate::state::{CliIdentity, Command, MAIN, State, StepStart};
use crate::{CliCommand, CliConfig, CopilotSession, Subagents, home, settings};

/// How long the CLI has to start or to answer a request. No request waits for a model or a person.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// A running CLI with a session. Whoever prepared its launch owns the process.
pub struct Copilot {
    connection: Connection,
    session: Session,
    events: EventSubscription,
    /// The names of the CLI's built-in tools.
    pub tools: Vec<String>,
}

struct Connection {
    setup: Arc<CliConfig>,
    hooks: Hooks,
    client: Client,
    /// The credential that opened the newest session. A model with an endpoint has none.
    credential: Option<Credential>,
}

impl CliConfig {
    /// Refuses settings with which no request could be sent.
    pub fn check(&self) -> Result<(), Error> {
        match self.model.endpoint {
            Some(_) => Endpoint::new(&self.model, &self.host).map(drop),
            None => Credential::read(self).map(drop),
        }
    }

    /// The error for a CLI that has exited or no longer answers.
    pub fn ended(&self) -> Error {
        let message = format!(
            "Copilot on `{}` ended. The log there has its last words. The next message starts it again.",
            self.host.name
        );
        Operation::Model.error(Code::Unavailable, message).under(&self.launch_id)
    }

    /// Rewords an error from [`CliConfig::ended`], the only one whose correlation id is the launch's.
    fn not_started(&self, error: Error) -> Error {
        if error.members().correlation_id != self.launch_id {
            return error;
        }
        let message = format!(
            "Copilot did not start on `{}`. Run `outrigger doctor` there, and see its log.",
            self.host.name
        );
        let reworded = Operation::Model.error(Code::LaunchFailed, message).under(&self.launch_id);
        reworded.noting(error.cause().unwrap_or_default())
    }

    async fn with_timeout<T>(
        &self,
        request: impl Future<Output = github_copilot_sdk::Result<T>>,
    ) -> Result<T, Error> {
        let response = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
        let response = response.map_err(|elapsed| self.ended().because(&elapsed))?;
        response.map_err(|error| self.ended().because(&error))
    }

    async fn run_blocking(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> std::io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        let setup = self.clone();
        let result = tokio::task::spawn_blocking(move || work(&setup)).await;
        result
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|error| self.ended().because(&error))
    }
}

impl Copilot {
    pub async fn start(setup: Arc<CliConfig>, starter: CliCommand) -> Result<Self, Error> {
        let names = CliIdentity {
            machine: setup.host.name.clone(),
            launch_id: setup.launch_id.clone(),
            model_id: setup.model.id.clone(),
        };
        let state = State::new(names, setup.guard.clone());
        let hooks = Hooks { shared: SharedState::new(state), session_id: setup.launch_id.clone() };
        let mut options = ClientOptions::new()
            .with_program(starter.program)
            .with_prefix_args(starter.args)
            .with_env(starter.env)
            .with_cwd("/")
            .with_request_handler(Forwarder { setup: setup.clone(), hooks: hooks.clone() });
        options.transport = Transport::Stdio;
        options.use_logged_in_user = Some(setup.model.endpoint.is_none());
        let started = async {
            setup
                .run_blocking(|setup| home::clear_settings(&setup.home, !setup.is_contained))
                .await?;
            let client = setup.with_timeout(Client::start(options)).await?;
            let mut connection =
                Connection { setup: setup.clone(), hooks, client, credential: None };
            let (session, events) = connection.resume(Vec::new(), Vec::new()).await?;
            connection.call("session.tools.initializeAndValidate", json!({})).await?;
            let listed = connection.call("session.tools.getCurrentMetadata", json!({})).await?;
            let listed = listed["tools"].as_array().into_iter().flatten();
            let tools = listed.filter_map(|tool| tool["name"].as_str().map(Into::into)).collect();
            Ok(Self { connection, session, events, tools })
        };
        started.await.map_err(|error| setup.not_started(error))
    }

    /// Returns the main agent's conversation. Only one may exist at a time.
    pub fn seat(&self) -> CopilotSession {
        CopilotSession { shared: self.connection.hooks.shared.clone(), agent: MAIN.into() }
    }

    pub fn subagents(&self) -> Subagents {
        Subagents(self.connection.hooks.shared.clone())
    }

    /// Serves the conversations until the CLI fails.
    pub async fn run(&mut self) -> Error {
        loop {
            let Self { connection, session, events, .. } = self;
            let to_rebuild = tokio::select! {
                error = connection.handle_events(events) => Err(error),
                start = connection.run_commands(session) => start,
            };
            let rebuilt = async { self.rebuild(to_rebuild?).await };
            if let Err(error) = rebuilt.await {
                return error;
            }
        }
    }

    async fn rebuild(&mut self, mut start: StepStart) -> Result<(), Error> {
        self.connection.setup.with_timeout(self.session.disconnect()).await?;
        let history = start.history.take();
        let tools = start.tools.take();
        (self.session, self.events) =
            self.connection.resume(history.unwrap_or_default(), tools.unwrap_or_default()).await?;
        self.connection.start_step(start).await
    }
}

impl Connection {
    async fn call(&self, method: &str, mut parameters: Value) -> Result<Value, Error> {
        parameters["sessionId"] = self.hooks.session_id.clone().into();
        let response = self.setup.with_timeout(self.client.call(method, Some(parameters))).await;
        response.map_err(|error| self.explain(error))
    }

    /// Reads the token afresh, so that the next message after a failed turn uses a new one.
    async fn resume(
        &mut self,
        history: Vec<HistoryItem>,
        tools: Vec<ToolDefinition>,
    ) -> Result<(Session, EventSubscription), Error> {
        self.credential = Credential::read(&self.setup)?;
        let setup = &self.setup;
        let id = self.hooks.session_id.clone();
        setup
            .run_blocking(move |setup| home::write_transcript(&setup.session_folder, &id, &history))
            .await?;
        let mut config = settings::session(setup, &self.hooks, tools);
        config.github_token = self.credential.as_ref().and_then(Credential::token).map(Into::into);
        let prepared = self.client.prepare_resume_session(config);
        let prepared = prepared.map_err(|error| setup.ended().because(&error))?;
        let events = prepared.subscribe();
        let session =
            setup.with_timeout(prepared.start()).await.map_err(|error| self.explain(error))?;
        // The CLI still asks before it reads outside the working directory.
        let reads = json!({"approveAllReadPermissionRequests": true, "paths": {"includeTempDirectory": false}});
        self.call("session.permissions.configure", reads).await?;
        if let Some(credential) = &self.credential {
            self.check_account(credential).await?;
        }
        Ok((session, events))
    }

    async fn handle_events(&self, events: &mut EventSubscription) -> Error {
        loop {
            let mut event = match events.recv().await {
                Ok(event) => event,
                Err(error) => return self.setup.ended().because(&error),
            };
            self.mask_event(&event.event_type, &mut event.data);
            let agent = self.hooks.agent(event.agent_id.as_deref());
            self.hooks
                .shared
                .update(|state| state.handle_event(agent, &event.event_type, &event.data));
        }
    }

    /// Runs commands until one needs a new session, and returns that one.
    async fn run_commands(&self, session: &Session) -> Result<StepStart, Error> {
        loop {
            match self.hooks.shared.wait_for(State::next_command).await {
                Command::StartStep(start) if start.history.is_some() => return Ok(start),
                Command::StartStep(mut start) => {
                    if let Some(tools) = start.tools.take() {
                        let tools = settings::caller_tools(tools, &self.hooks);
                        self.setup.with_timeout(session.set_tools(tools)).await?;
                    }
                    self.start_step(start).await?;
                }
                Command::Abort => self.setup.with_timeout(session.abort()).await?,
                Command::Continue => {
                    self.call("session.sendMessages", json!({"messages": []})).await?;
                }
                Command::Flush => {
                    self.call("session.interruptMainTurn", json!({"flushQueued": true})).await?;
                }
                Command::CancelSubagent(id) => {
                    // Its requests are refused in any case, and it may have ended by itself.
                    if let Err(error) = self.call("session.tasks.cancel", json!({"id": id})).await {
                        tracing::info!(cause = error.cause(), "Copilot did not cancel a subagent");
                    }
                }
            }
        }
    }

    async fn start_step(&self, StepStart { attempt, input, .. }: StepStart) -> Result<(), Error> {
        let tag = (!input.is_empty()).then(|| uuid::Uuid::new_v4().to_string());
        if self.hooks.shared.update(|state| state.open_gate(attempt, tag.clone())) && tag.is_some()
        {
            let blob =
                |(media_type, data)| json!({"type": "blob", "mimeType": media_type, "data": data});
            let messages = Vec::from_iter(input.iter().map(|item| {
                let pictures = Vec::from_iter(outrigger_models::images(&item.parts).map(blob));
                json!({"prompt": item.text(), "attachments": pictures})
            }));
            let parameters = json!({"messages": messages, "requestHeaders": {TAG_HEADER: tag}});
            self.call("session.sendMessages", parameters).await?;
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hooks.shared.update(|state| state.end(self.setup.ended()));
        self.client.force_stop();
    }
}
