//! One conversation with a running agent: the caller's requests in, and its responses out.

mod incoming;
mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::RawJsonRpcId;
use agent_client_protocol::v1::schema::AgentCapabilities;
use outrigger_manifest::acp::AgentOptions;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::{AgentCommand, AgentCommands, ConverseResponse, StepCompleted, Usage};
use outrigger_wire::{Code, Error, VERSION};
use serde_json::{Value, json};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::call::SERVER_NAME;
use crate::controls::Controls;
use crate::history::History;
use crate::rpc::{Outbox, Pipes};
use crate::turn::{Reports, Turn};
use crate::{Agent, HostPolicy, Resumption, ServiceLink};

/// How long an agent gets for any answer but the one to a prompt.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an agent gets to stop once its turn is cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct AgentConfig {
    pub agent: Agent,
    pub options: AgentOptions,
    pub instructions: String,
    pub working_directory: PathBuf,
    /// How long the agent may say nothing in a turn, while none of its calls runs.
    pub timeout: Duration,
    /// The caller has tools, which it sends before the first step.
    pub has_tools: bool,
    /// Call rules apply, so the agent must stay in the mode in which it asks.
    pub is_mode_fixed: bool,
    pub policy: Arc<dyn HostPolicy>,
    /// It is read at the start, and replaced after each turn.
    pub resumption: watch::Sender<Option<Resumption>>,
}

pub struct AgentPipes {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
}

/// The one request to the agent that has no answer yet.
enum Awaited {
    Initialize,
    Resume(String),
    New,
    /// `is_chosen` if the user has just asked for it, and waits.
    Setting {
        name: String,
        value: String,
        is_chosen: bool,
    },
    /// It has the id of the last input that was sent, unless that was a command.
    Prompt(Option<String>),
    Cancelled(Option<String>),
}

pub struct AgentConversation {
    config: AgentConfig,
    pipes: Pipes,
    outbox: Outbox,
    service: ServiceLink,
    /// This is `None` until the agent has answered `initialize`.
    capabilities: Option<AgentCapabilities>,
    /// The agent's own id of its session.
    session_id: Option<String>,
    awaited: Option<(RawJsonRpcId, Awaited)>,
    /// When the agent last did something that the caller could see, or was last asked to.
    last_progress: Instant,
    /// How much it has sent since then.
    idle_bytes: usize,
    history: History,
    has_instructions: bool,
    controls: Controls,
    offered: Vec<AgentCommand>,
    /// The settings that have yet to be restored.
    wanted: BTreeMap<String, String>,
    /// The setting that the user is being asked to choose.
    choosing: Option<String>,
    turn: Turn,
    reports: Reports,
    /// How the agent's last prompt or command ended, until the caller has been told.
    ending: Option<Result<StepCompleted, Error>>,
    usage: Option<Usage>,
    /// What the agent's session has cost by its own count, and how much of that has been reported.
    cost: incoming::Cost,
    model_requests: incoming::ModelRequests,
    /// An error that ends the conversation.
    fatal: Option<Error>,
}

impl AgentConversation {
    /// Returns once the agent has answered `initialize`.
    pub async fn start(
        config: AgentConfig,
        pipes: AgentPipes,
        service: ServiceLink,
    ) -> Result<Self, Error> {
        let saved = config.resumption.borrow().clone();
        let mut conversation = Self {
            pipes: Pipes::new(config.agent.clone(), pipes.stdin, pipes.stdout),
            outbox: Outbox::default(),
            service,
            capabilities: None,
            session_id: None,
            awaited: None,
            last_progress: Instant::now(),
            idle_bytes: 0,
            cost: incoming::Cost::from(saved.as_ref().map_or(0.0, |saved| saved.cost_usd)),
            history: History::new(saved.map(|saved| saved.last_input_id)),
            has_instructions: false,
            controls: Controls::new(config.options.hidden_modes.clone(), config.is_mode_fixed),
            offered: Vec::new(),
            wanted: BTreeMap::new(),
            choosing: None,
            turn: Turn::new(config.policy.clone()),
            reports: Reports::new(config.working_directory.clone()),
            ending: None,
            usage: None,
            model_requests: Default::default(),
            fatal: None,
            config,
        };
        let client = json!({"name": "outrigger", "version": VERSION});
        let params = json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client});
        conversation.request("initialize", params, Awaited::Initialize);
        while conversation.capabilities.is_none() {
            conversation.wait().await?;
        }
        Ok(conversation)
    }

    /// Handles a request. Returns false if it is not valid in a running conversation.
    pub fn ask(&mut self, request: Request) -> bool {
        self.note_progress();
        match request {
            Request::Item(item) => {
                for result in item.tool_results() {
                    match self.turn.settle(result, &mut self.outbox) {
                        Ok(refused) => self.reports.hide(refused),
                        Err(_) => self.fatal = Some(self.config.agent.ran_unasked()),
                    }
                }
                self.wanted.extend(settings::chosen_in(&item));
                self.history.add(item, self.is_prompting() || self.ending.is_some());
            }
            Request::Tools(list) => self.service.offer(list.tools),
            Request::Generate(generate) => self.turn.begin_step(generate.attempt),
            Request::RunCall(run) => {
                let refused = self.turn.run(&run, &mut self.outbox);
                self.reports.hide(refused);
            }
            Request::Answer(response) => self.answer_choice(response.answer),
            Request::Interrupt(_) => self.cancel(),
            Request::Start(_) | Request::DismissSubagent(_) | Request::SandboxAnswer(_) => {
                return false;
            }
        }
        true
    }

    /// Waits for the next response. It is safe to cancel.
    pub async fn next(&mut self) -> Result<ConverseResponse, Error> {
        loop {
            if let Some(error) = self.fatal.take() {
                return Err(error);
            }
            self.advance()?;
            if let Some(response) = self.turn.next_response(Instant::now()) {
                self.note_progress();
                return Ok(response);
            }
            self.wait().await?;
        }
    }

    /// Handles one message of the agent or of its service, or one deadline.
    async fn wait(&mut self) -> Result<(), Error> {
        // An agent that floods must not keep the caller's requests from being read.
        tokio::task::consume_budget().await;
        let silence = self.silence_allowed().map(|limit| self.last_progress + limit);
        let due =
            [silence, self.turn.deadline(), self.reports.deadline()].into_iter().flatten().min();
        let reads = !self.turn.is_full();
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                if due == silence {
                    return Err(self.timed_out());
                }
                self.reports.tick(&mut self.turn, Instant::now());
                Ok(())
            }
            received = self.pipes.exchange(&mut self.outbox, reads) => {
                let (message, bytes) = received?;
                self.receive(message, bytes)
            }
            Some(event) = self.service.events.recv(), if reads => {
                self.handle_service_event(event);
                Ok(())
            }
        }
    }

    fn silence_allowed(&self) -> Option<Duration> {
        match self.awaited.as_ref()?.1 {
            Awaited::Prompt(_) => (self.turn.is_drained() && !self.reports.has_running_call())
                .then_some(self.config.timeout),
            Awaited::Cancelled(_) => Some(CANCEL_TIMEOUT),
            _ => Some(ANSWER_TIMEOUT),
        }
    }

    fn timed_out(&self) -> Error {
        let agent = &self.config.agent;
        match self.awaited {
            Some((_, Awaited::Cancelled(_))) => {
                agent.error(Code::Cancelled, "did not stop when it was told to, so it was ended.")
            }
            _ => agent.silent(self.silence_allowed().unwrap_or_default().as_secs()),
        }
    }

    fn note_progress(&mut self) {
        self.last_progress = Instant::now();
        self.idle_bytes = 0;
    }

    fn is_prompting(&self) -> bool {
        matches!(self.awaited, Some((_, Awaited::Prompt(_))))
    }

    fn request(&mut self, method: &str, mut params: Value, awaited: Awaited) {
        if let Some(session_id) = &self.session_id {
            params["sessionId"] = session_id.as_str().into();
        }
        self.awaited = Some((self.outbox.request(method, params), awaited));
        self.note_progress();
    }

    fn cancel(&mut self) {
        match self.awaited.take() {
            Some((id, Awaited::Prompt(input))) => {
                self.outbox.notify("session/cancel", json!({"sessionId": self.session_id}));
                self.awaited = Some((id, Awaited::Cancelled(input)));
            }
            Some((id, Awaited::Setting { name, value, .. })) => {
                self.awaited = Some((id, Awaited::Setting { name, value, is_chosen: false }));
            }
            other => self.awaited = other,
        }
        self.turn.abandon(&mut self.outbox);
        self.reports.clear();
        self.ending = None;
        self.choosing = None;
    }

    /// Sends the agent its next request, or ends the caller's step.
    fn advance(&mut self) -> Result<(), Error> {
        let offered = self.controls.offered();
        if offered != self.offered {
            self.offered.clone_from(&offered);
            self.turn.respond(Response::Commands(AgentCommands { commands: offered }));
        }
        if self.awaited.is_some() || self.choosing.is_some() {
            return Ok(());
        }
        let is_asked = self.turn.is_drained();
        if is_asked && self.history.has_diverged() {
            self.start_afresh();
        }
        if self.session_id.is_none() {
            return if is_asked || !self.config.has_tools { self.open_session() } else { Ok(()) };
        }
        if self.restore_setting()? || !is_asked {
            return Ok(());
        }
        if let Some(usage) = self.usage.take() {
            self.turn.respond(Response::Usage(usage));
        }
        // Input that came during the turn is sent now, since the protocol cannot steer one.
        if self.history.last_input().is_some() && !matches!(self.ending, Some(Err(_))) {
            if self.ending.take().is_some() {
                self.turn.say("\n\n", false);
            }
            self.prompt();
        }
        if self.awaited.is_none() && self.choosing.is_none() && self.turn.is_drained() {
            self.turn.end_step(match self.ending.take().unwrap_or(Ok(StepCompleted::default())) {
                Ok(completed) => Response::Completed(completed),
                Err(error) => Response::Failed(error.publish()),
            });
        }
        Ok(())
    }

    /// Gives up the agent's saved conversation, so that it is told the caller's history instead.
    fn start_afresh(&mut self) {
        self.session_id = None;
        self.has_instructions = false;
        self.cost = incoming::Cost::from(0.0);
        self.history.forget();
        self.config.resumption.send_replace(None);
    }

    fn open_session(&mut self) -> Result<(), Error> {
        let capabilities = self.capabilities.clone().unwrap_or_default();
        let offers_tools = self.config.has_tools && self.config.options.with_tools.is_none();
        if offers_tools && !capabilities.mcp_capabilities.http {
            let what = "takes no MCP server over HTTP, so it cannot be given the session's tools. Remove them.";
            return Err(self.config.agent.error(Code::Unsupported, what));
        }
        let header =
            json!({"name": "Authorization", "value": format!("Bearer {}", self.service.token)});
        let server = json!({"type": "http", "name": SERVER_NAME, "url": self.service.tools_url(), "headers": [header]});
        let mut params = json!({
            "cwd": self.config.working_directory.to_string_lossy(),
            "mcpServers": Vec::from_iter(offers_tools.then_some(server)),
        });
        if let Some(meta) = &self.config.options.session_meta {
            params["_meta"] = meta.clone().into();
        }
        let resume = capabilities.session_capabilities.resume.map(|_| "session/resume");
        let method = resume.or(capabilities.load_session.then_some("session/load"));
        let saved = self.config.resumption.borrow().as_ref().map(|saved| saved.session_id.clone());
        match method.zip(saved) {
            Some((method, session_id)) => {
                params["sessionId"] = session_id.as_str().into();
                self.request(method, params, Awaited::Resume(session_id));
            }
            None => {
                self.start_afresh();
                self.request("session/new", params, Awaited::New);
            }
        }
        Ok(())
    }

    fn prompt(&mut self) {
        let Some(input) = self.history.last_input() else { return };
        let text = input.text();
        let input_id = input.id.clone();
        let (name, argument) = match text.trim().strip_prefix('/') {
            Some(command) => command.split_once(char::is_whitespace).unwrap_or((command, "")),
            None => ("", ""),
        };
        self.model_requests = Default::default();
        if self.controls.setting(name).is_some() {
            self.history.take_command();
            return self.choose(name, argument.trim());
        }
        // An agent takes a command only at the very start of a prompt.
        if self.controls.has_command(name) {
            self.history.take_command();
            let prompt = json!({"prompt": [{"type": "text", "text": text.trim()}]});
            return self.request("session/prompt", prompt, Awaited::Prompt(None));
        }
        let mut blocks = self.history.take_prompt();
        let instructions = self.config.instructions.trim();
        if !std::mem::replace(&mut self.has_instructions, true) && !instructions.is_empty() {
            let text = format!("<instructions>\n{instructions}\n</instructions>\n\n");
            blocks.insert(0, json!({"type": "text", "text": text}));
        }
        self.request("session/prompt", json!({"prompt": blocks}), Awaited::Prompt(Some(input_id)));
    }
}
