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
use crate::forward::{Forwarder, TAG};
use crate::hooks::Hooks;
use crate::shared::Shared;
use crate::state::{Beginning, Command, MAIN, Names, State};
use crate::{Seat, Setup, Starter, Subagents, home, settings};

/// For the CLI to start, or to answer a request. None of them waits for a model or a person.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// A CLI with a session. Its process belongs to whoever staged it.
pub struct Copilot {
    link: Link,
    session: Session,
    events: EventSubscription,
    /// The names of its own tools.
    pub tools: Vec<String>,
}

struct Link {
    setup: Arc<Setup>,
    hooks: Hooks,
    client: Client,
    /// What the newest session was opened with. It is `None` with an endpoint.
    credential: Option<Credential>,
}

impl Setup {
    /// Refuses settings with which no request could be sent.
    pub fn check(&self) -> Result<(), Error> {
        match self.model.endpoint {
            Some(_) => Endpoint::new(&self.model, &self.host).map(drop),
            None => Credential::read(self).map(drop),
        }
    }

    /// For a CLI that is gone, or no longer answers.
    pub fn ended(&self) -> Error {
        let message = format!(
            "Copilot on `{}` ended. The log there has its last words. The next message starts it again.",
            self.host.name
        );
        Operation::Model.error(Code::Unavailable, message).under(&self.launch_id)
    }

    /// Rewords an error from [`Setup::ended`], which alone is filed under the launch's id.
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

    async fn answer<T>(
        &self,
        asked: impl Future<Output = github_copilot_sdk::Result<T>>,
    ) -> Result<T, Error> {
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, asked).await;
        let answer = answer.map_err(|late| self.ended().because(&late))?;
        answer.map_err(|error| self.ended().because(&error))
    }

    async fn on_disk(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> std::io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        let setup = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&setup)).await;
        done.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| self.ended().because(&error))
    }
}

impl Copilot {
    pub async fn start(setup: Arc<Setup>, starter: Starter) -> Result<Self, Error> {
        let names = Names {
            machine: setup.host.name.clone(),
            launch_id: setup.launch_id.clone(),
            model_id: setup.model.id.clone(),
        };
        let state = State::new(names, setup.guard.clone());
        let hooks = Hooks { shared: Shared::new(state), session_id: setup.launch_id.clone() };
        let mut options = ClientOptions::new()
            .with_program(starter.program)
            .with_prefix_args(starter.args)
            .with_env(starter.env)
            .with_cwd("/")
            .with_request_handler(Forwarder { setup: setup.clone(), hooks: hooks.clone() });
        options.transport = Transport::Stdio;
        options.use_logged_in_user = Some(setup.model.endpoint.is_none());
        let started = async {
            setup.on_disk(|it| home::clear_settings(&it.home, !it.is_contained)).await?;
            let client = setup.answer(Client::start(options)).await?;
            let mut link = Link { setup: setup.clone(), hooks, client, credential: None };
            let (session, events) = link.resume(Vec::new(), Vec::new()).await?;
            link.call("session.tools.initializeAndValidate", json!({})).await?;
            let listed = link.call("session.tools.getCurrentMetadata", json!({})).await?;
            let listed = listed["tools"].as_array().into_iter().flatten();
            let tools = listed.filter_map(|tool| tool["name"].as_str().map(Into::into)).collect();
            Ok(Self { link, session, events, tools })
        };
        started.await.map_err(|error| setup.not_started(error))
    }

    /// The main agent's conversation. There must be only one.
    pub fn seat(&self) -> Seat {
        Seat { shared: self.link.hooks.shared.clone(), agent: MAIN.into() }
    }

    pub fn subagents(&self) -> Subagents {
        Subagents(self.link.hooks.shared.clone())
    }

    /// Serves the conversations until the CLI fails.
    pub async fn run(&mut self) -> Error {
        loop {
            let Self { link, session, events, .. } = self;
            let to_rebuild = tokio::select! {
                error = link.follow(events) => Err(error),
                beginning = link.obey(session) => beginning,
            };
            let rebuilt = async { self.rebuild(to_rebuild?).await };
            if let Err(error) = rebuilt.await {
                return error;
            }
        }
    }

    async fn rebuild(&mut self, mut beginning: Beginning) -> Result<(), Error> {
        self.link.setup.answer(self.session.disconnect()).await?;
        let (past, tools) = (beginning.past.take(), beginning.tools.take());
        (self.session, self.events) =
            self.link.resume(past.unwrap_or_default(), tools.unwrap_or_default()).await?;
        self.link.begin(beginning).await
    }
}

impl Link {
    async fn call(&self, method: &str, mut parameters: Value) -> Result<Value, Error> {
        parameters["sessionId"] = self.hooks.session_id.clone().into();
        let answer = self.setup.answer(self.client.call(method, Some(parameters))).await;
        answer.map_err(|error| self.explain(error))
    }

    /// Reads the token afresh, so that the next message after a failed turn uses a new one.
    async fn resume(
        &mut self,
        past: Vec<HistoryItem>,
        tools: Vec<ToolDefinition>,
    ) -> Result<(Session, EventSubscription), Error> {
        self.credential = Credential::read(&self.setup)?;
        let (setup, id) = (&self.setup, self.hooks.session_id.clone());
        setup.on_disk(move |it| home::write_transcript(&it.session_folder, &id, &past)).await?;
        let mut config = settings::session(setup, &self.hooks, tools);
        config.github_token = self.credential.as_ref().and_then(Credential::token).map(Into::into);
        let prepared = self.client.prepare_resume_session(config);
        let prepared = prepared.map_err(|error| setup.ended().because(&error))?;
        let events = prepared.subscribe();
        let session = setup.answer(prepared.start()).await.map_err(|error| self.explain(error))?;
        // It still asks before it reads outside the working directory.
        let reads = json!({"approveAllReadPermissionRequests": true, "paths": {"includeTempDirectory": false}});
        self.call("session.permissions.configure", reads).await?;
        if let Some(credential) = &self.credential {
            self.check_account(credential).await?;
        }
        Ok((session, events))
    }

    async fn follow(&self, events: &mut EventSubscription) -> Error {
        loop {
            let mut event = match events.recv().await {
                Ok(event) => event,
                Err(error) => return self.setup.ended().because(&error),
            };
            self.mask_event(&event.event_type, &mut event.data);
            let agent = self.hooks.agent(event.agent_id.as_deref());
            self.hooks
                .shared
                .change(|state| state.take_event(agent, &event.event_type, &event.data));
        }
    }

    /// Carries commands out, until one needs a new session.
    async fn obey(&self, session: &Session) -> Result<Beginning, Error> {
        loop {
            match self.hooks.shared.until(State::next_command).await {
                Command::Begin(beginning) if beginning.past.is_some() => return Ok(beginning),
                Command::Begin(mut beginning) => {
                    if let Some(tools) = beginning.tools.take() {
                        let tools = settings::callers_tools(tools, &self.hooks);
                        self.setup.answer(session.set_tools(tools)).await?;
                    }
                    self.begin(beginning).await?;
                }
                Command::Abort => self.setup.answer(session.abort()).await?,
                Command::Nudge => {
                    drop(self.call("session.sendMessages", json!({"messages": []})).await?)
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

    async fn begin(&self, Beginning { attempt, input, .. }: Beginning) -> Result<(), Error> {
        let tag = (!input.is_empty()).then(|| uuid::Uuid::new_v4().to_string());
        if self.hooks.shared.change(|state| state.open_gate(attempt, tag.clone())) && tag.is_some()
        {
            let messages: Vec<_> = input.iter().map(|prompt| json!({"prompt": prompt})).collect();
            let parameters = json!({"messages": messages, "requestHeaders": {TAG: tag}});
            self.call("session.sendMessages", parameters).await?;
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.hooks.shared.change(|state| state.end(self.setup.ended()));
        self.client.force_stop();
    }
}
