//! One editor's connection: it answers what concerns no session, and routes the rest.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_viewer::format::brief;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use crate::acp::{self, ErrorCode, RequestId};
use crate::errors::{self, invalid, refusal};
use crate::launcher::{Launcher, SessionHandle};
use crate::rpc::{Editor, Incoming, MessageCodec};
use crate::session::{self, Context, Opening, OpeningKind, SessionRequest};
use crate::{listing, message, settings};

/// With this many requests under way, no more are read.
const MAX_JOBS: usize = 64;
const MAX_SESSIONS: usize = 256;
const QUEUED_REQUESTS: usize = 16;
/// How long the end of a connection waits for owners, and then for the editor to read.
const LEAVING_PATIENCE: Duration = Duration::from_secs(10);

/// Serves one editor until `input` ends, `output` fails or `stop` resolves. Then it releases its
/// viewers, which stops each session that has no other and is not in the background.
pub async fn serve(
    launcher: &impl Launcher,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    stop: impl Future,
) -> io::Result<()> {
    let (editor, write) = Editor::new(output);
    let has_left = CancellationToken::new();
    let read = async {
        let _left = has_left.drop_guard_ref();
        // The writer ends when this is dropped.
        let editor = editor;
        let leaving = CancellationToken::new();
        let connection = Connection {
            context: Context { launcher, editor: &editor, leaving: &leaving },
            inboxes: HashMap::new(),
            sessions: FuturesUnordered::new(),
            jobs: FuturesUnordered::new(),
        };
        connection.run(input, stop).await
    };
    let write = async {
        let patience = has_left.cancelled().then(|()| tokio::time::sleep(LEAVING_PATIENCE));
        tokio::select! {
            written = write => written,
            () = patience => Err(io::ErrorKind::TimedOut.into()),
        }
    };
    let (read, written) = tokio::join!(read, write);
    read.and(written)
}

/// A session that has been stored, and whose `session/new` is not answered yet.
struct Created {
    handle: SessionHandle,
    opening: Opening,
}

struct Connection<'a, L> {
    context: Context<'a, L>,
    inboxes: HashMap<acp::SessionId, mpsc::Sender<SessionRequest>>,
    sessions: FuturesUnordered<LocalBoxFuture<'a, ()>>,
    jobs: FuturesUnordered<LocalBoxFuture<'a, Option<Created>>>,
}

impl<'a, L: Launcher> Connection<'a, L> {
    async fn run(mut self, input: impl AsyncRead + Unpin, stop: impl Future) -> io::Result<()> {
        let mut messages = FramedRead::new(input, MessageCodec::new());
        let mut stop = pin!(stop);
        let outcome = loop {
            tokio::select! {
                _ = &mut stop => break Ok(()),
                () = self.context.editor.gone() => break Ok(()),
                Some(()) = self.sessions.next() => self.inboxes.retain(|_, inbox| !inbox.is_closed()),
                Some(created) = self.jobs.next() => {
                    if let Some(Created { handle, opening }) = created {
                        self.start(handle.id.clone().into(), Some(handle), opening);
                    }
                }
                message = messages.next(), if self.jobs.len() < MAX_JOBS => match message {
                    Some(Ok(message)) => self.receive(message),
                    Some(Err(error)) => break Err(error),
                    None => break Ok(()),
                },
            }
        };
        self.context.leaving.cancel();
        let finish = futures::future::join(self.sessions.count(), self.jobs.count());
        // An owner that does not answer in time releases the viewer by itself.
        drop(tokio::time::timeout(LEAVING_PATIENCE, finish).await);
        outcome
    }

    fn receive(&mut self, message: Incoming) {
        match message {
            Incoming::Request { id, method, params } => {
                if let Err(error) = self.request(id.clone(), &method, params) {
                    self.run_job(self.context.editor.refuse(id, error));
                }
            }
            // JSON-RPC has no way to refuse a notification or a response.
            Incoming::Notification { method, params } => {
                if method == "session/cancel"
                    && let Ok(acp::CancelNotification { session_id, .. }) = parse(params)
                {
                    self.route(&session_id, SessionRequest::Cancel);
                }
            }
            Incoming::Response { id, result } => {
                if let Some(session_id) = self.context.editor.take_asker(&id) {
                    let response = parse::<acp::RequestPermissionResponse>(result).ok();
                    let outcome = response.map(|response| response.outcome);
                    self.route(&session_id, SessionRequest::Answer { id, outcome });
                }
            }
            Incoming::Malformed { id, error } => {
                self.run_job(self.context.editor.refuse(id, error))
            }
        }
    }

    fn request(&mut self, id: RequestId, method: &str, params: Value) -> Result<(), acp::Error> {
        let Context { launcher, editor, .. } = self.context;
        match method {
            "initialize" => {
                let request: acp::InitializeRequest = parse(params)?;
                let session = request.client_capabilities.session;
                editor.shows_notices.set(session.is_some_and(|session| session.notices.is_some()));
                self.run_job(editor.respond(id, Ok(introduction())));
            }
            "session/list" => {
                let request: acp::ListSessionsRequest = parse(params)?;
                self.run_job(async move {
                    editor.respond(id, listing::page(launcher, request).await).await
                });
            }
            "session/new" => self.create(id, parse(params)?)?,
            "session/load" => {
                let request: acp::LoadSessionRequest = parse(params)?;
                let notes = unused(&request.mcp_servers, &request.additional_directories);
                self.open(request.session_id, Opening { id, kind: OpeningKind::Load, notes })?;
            }
            "session/resume" => {
                let request: acp::ResumeSessionRequest = parse(params)?;
                let notes = unused(&request.mcp_servers, &request.additional_directories);
                self.open(request.session_id, Opening { id, kind: OpeningKind::Resume, notes })?;
            }
            "session/prompt" => {
                let request: acp::PromptRequest = parse(params)?;
                let message = message::read(&request.prompt)?;
                self.route(&request.session_id, SessionRequest::Prompt { id, message });
            }
            "session/set_mode" => {
                let request: acp::SetSessionModeRequest = parse(params)?;
                let mode = settings::parse_mode(&request.mode_id)?;
                self.route(&request.session_id, SessionRequest::SetMode { id, mode });
            }
            "session/close" => {
                let request: acp::CloseSessionRequest = parse(params)?;
                self.route(&request.session_id, SessionRequest::Close { id });
                self.inboxes.remove(&request.session_id);
            }
            _ => {
                let message = format!("Outrigger has no method `{}`.", brief(method, 80));
                return Err(refusal(ErrorCode::MethodNotFound, message));
            }
        }
        Ok(())
    }

    fn create(&mut self, id: RequestId, request: acp::NewSessionRequest) -> Result<(), acp::Error> {
        if !request.cwd.is_absolute() {
            return Err(invalid("`cwd` must be an absolute path."));
        }
        self.check_room()?;
        let Context { launcher, editor, .. } = self.context;
        let notes = unused(&request.mcp_servers, &request.additional_directories);
        let job = async move {
            match launcher.create(&request.cwd).await {
                Ok(handle) => {
                    Some(Created { handle, opening: Opening { id, kind: OpeningKind::New, notes } })
                }
                Err(error) => {
                    editor.refuse(id, errors::to_acp(&error)).await;
                    None
                }
            }
        };
        self.jobs.push(job.boxed_local());
        Ok(())
    }

    fn open(&mut self, session_id: acp::SessionId, opening: Opening) -> Result<(), acp::Error> {
        if self.inboxes.get(&session_id).is_some_and(|inbox| !inbox.is_closed()) {
            self.route(&session_id, SessionRequest::Reopen(opening));
            return Ok(());
        }
        // The start of an id would give one session two names on this connection.
        let is_whole = uuid::Uuid::parse_str(&session_id.0).is_ok();
        if !is_whole {
            let message = "No session has that id. `outrigger sessions --json` lists whole ids.";
            return Err(refusal(ErrorCode::ResourceNotFound, message));
        }
        self.check_room()?;
        self.start(session_id, None, opening);
        Ok(())
    }

    fn check_room(&self) -> Result<(), acp::Error> {
        if self.sessions.len() < MAX_SESSIONS {
            return Ok(());
        }
        Err(invalid(format!("This editor has {MAX_SESSIONS} sessions open. Close one first.")))
    }

    fn start(&mut self, id: acp::SessionId, handle: Option<SessionHandle>, opening: Opening) {
        let (inbox, requests) = mpsc::channel(QUEUED_REQUESTS);
        self.inboxes.insert(id.clone(), inbox);
        self.sessions.push(session::run(self.context, id, handle, opening, requests).boxed_local());
    }

    fn route(&mut self, session_id: &acp::SessionId, request: SessionRequest) {
        let editor = self.context.editor;
        let Some(inbox) = self.inboxes.get(session_id).cloned() else {
            return self.run_job(request.refuse(editor));
        };
        match inbox.try_send(request) {
            Ok(()) => {}
            Err(TrySendError::Closed(request)) => self.run_job(request.refuse(editor)),
            Err(TrySendError::Full(request)) => self.run_job(async move {
                if let Err(unsent) = inbox.send(request).await {
                    unsent.0.refuse(editor).await;
                }
            }),
        }
    }

    fn run_job(&mut self, job: impl Future<Output = ()> + 'a) {
        self.jobs.push(job.map(|()| None).boxed_local());
    }
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, acp::Error> {
    serde_json::from_value(params).map_err(|error| {
        invalid(format!("The parameters are not valid: {}.", brief(&error.to_string(), 200)))
    })
}

/// Whatever version the editor offers, the answer is the one that we speak.
fn introduction() -> acp::InitializeResponse {
    let sessions = acp::SessionCapabilities::new()
        .list(acp::SessionListCapabilities::new())
        .resume(acp::SessionResumeCapabilities::new())
        .close(acp::SessionCloseCapabilities::new());
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(acp::PromptCapabilities::new().embedded_context(true).image(true))
        .session_capabilities(sessions);
    let agent = acp::Implementation::new("outrigger", outrigger_wire::VERSION).title("Outrigger");
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(agent)
}

/// Says what the editor offered that a session does not get. A project's own settings can name an
/// editor's servers, so only a manifest may decide what runs and what it can reach.
fn unused(servers: &[acp::McpServer], folders: &[impl AsRef<Path>]) -> Vec<String> {
    let name = |server: &acp::McpServer| {
        let name = match server {
            acp::McpServer::Stdio(server) => &server.name,
            acp::McpServer::Http(server) => &server.name,
            acp::McpServer::Sse(server) => &server.name,
            _ => "unnamed",
        };
        format!("`{}`", brief(name, 80))
    };
    let mut notes = Vec::new();
    if !servers.is_empty() {
        notes.push(format!(
            "This session does not use the editor's MCP servers ({}). Its tools come from its \
             manifest. To use one, add it with `outrigger mcp import`, and name it in the manifest.",
            Vec::from_iter(servers.iter().map(name)).join(", ")
        ));
    }
    if !folders.is_empty() {
        notes.push(
            "This session does not get the editor's other folders. Its trust profile decides what \
             it can reach."
                .into(),
        );
    }
    notes
}
