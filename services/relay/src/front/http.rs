//! The Streamable HTTP front. A client that says `initialize` gets a session, with a process of its
//! own. Clients of revision 2026-07-28 and later have no sessions, and share one warm process.

mod access;
mod process;
mod reply;
mod sessionless;
mod sessions;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{Method, StatusCode};
use outrigger_listener::{Admission, Listener};
use outrigger_wire::{Error, limits};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::access::Access;
use self::process::ServerProcess;
use self::reply::Refusal;
use super::Target;
use crate::headers::VERSION_HEADER;
use crate::message;

/// The revisions that begin with `initialize`.
const REVISIONS_WITH_SESSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
/// How long the last answers have to reach their clients at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct HttpFront {
    target: Target,
    access: Access,
    idle_timeout: Duration,
    /// The process that was started to check that the server opens. The first client gets it.
    spare: Mutex<Option<Arc<ServerProcess>>>,
    sessions: Mutex<HashMap<String, Arc<ServerProcess>>>,
    shared: tokio::sync::Mutex<Option<Arc<ServerProcess>>>,
    session_permits: Arc<tokio::sync::Semaphore>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl HttpFront {
    /// Fails if the server cannot be opened. A process that nobody has used for `idle` is ended.
    pub async fn open(target: Target, access: Access, idle: Duration) -> Result<Self, Error> {
        let mut front = Self {
            target,
            access,
            idle_timeout: idle,
            spare: Mutex::default(),
            sessions: Mutex::default(),
            shared: tokio::sync::Mutex::default(),
            session_permits: Arc::new(tokio::sync::Semaphore::new(sessions::MAX_SESSIONS)),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        };
        front.spare = Some(front.unused_process().await?).into();
        Ok(front)
    }

    /// Serves `/mcp` until `stop` is done, and returns when every process is gone.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let front = Arc::new(self);
        let routes = Router::new().route("/mcp", any(handle)).with_state(front.clone());
        let routes = routes.into_make_service_with_connect_info::<Admission>();
        let serving = axum::serve(Listener::new(listener), routes)
            .with_graceful_shutdown(front.stop.clone().cancelled_owned());
        let mut serving = std::pin::pin!(serving.into_future());
        let served = tokio::select! {
            served = &mut serving => Some(served),
            () = stop => None,
        };
        front.stop.cancel();
        front.tasks.close();
        front.tasks.wait().await;
        match served {
            Some(served) => served,
            None => tokio::time::timeout(DRAIN_TIMEOUT, serving).await.unwrap_or(Ok(())),
        }
    }

    /// Returns a process that no client has used yet.
    async fn unused_process(&self) -> Result<Arc<ServerProcess>, Error> {
        let spare = self.spare.lock().take();
        if let Some(spare) = spare.filter(|spare| spare.is_open()) {
            return Ok(spare);
        }
        let hosted = self.target.open().await?;
        let (process, work) =
            ServerProcess::new(hosted, self.stop.child_token(), self.idle_timeout);
        self.tasks.spawn(work);
        Ok(process)
    }

    async fn route(&self, request: Request, admission: &Admission) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        self.access.check(&head.headers)?;
        admission.grant();
        let version = head.headers.get(VERSION_HEADER);
        let has_sessions = version
            .is_none_or(|version| REVISIONS_WITH_SESSIONS.iter().any(|known| version == known));
        match head.method {
            Method::POST => {}
            Method::GET if has_sessions => return self.listen(&head.headers),
            Method::DELETE if has_sessions => return self.end_session(&head.headers).await,
            _ => {
                let allowed = if has_sessions { "GET, POST, DELETE" } else { "POST" };
                return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, allowed)]).into_response());
            }
        }
        let mime = head.headers.get(CONTENT_TYPE).map(|mime| mime.as_bytes().to_ascii_lowercase());
        if !mime.is_some_and(|mime| mime.starts_with(b"application/json")) {
            let message = "Send `application/json`.";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        let body = axum::body::to_bytes(body, limits::MCP_MESSAGE_BYTES).await;
        let body = body.map_err(|_| {
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "A message is limited to 16 MiB.")
        })?;
        let json = str::from_utf8(&body)
            .ok()
            .filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        let json = json.ok_or_else(|| {
            Refusal::bad_request("The body is not JSON.").with_code(reply::PARSE_ERROR)
        })?;
        let json = message::on_one_line(json);
        if has_sessions {
            self.post_in_session(&head.headers, &json).await
        } else {
            self.post_sessionless(&head.headers, &json).await
        }
    }
}

async fn handle(
    State(front): State<Arc<HttpFront>>,
    ConnectInfo(admission): ConnectInfo<Admission>,
    request: Request,
) -> Response {
    front.route(request, &admission).await.into_response()
}
