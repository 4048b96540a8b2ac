//! The HTTP service on loopback that one agent reaches from its sandbox. It has the session's
//! tools at `/mcp`, and the model's API below any other first segment.

mod gateway;
mod tools;

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use outrigger_listener::{Admission, Listener};
use outrigger_wire::v1::{ToolCall, ToolDefinition, ToolResult};
use outrigger_wire::{Error, limits};
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use self::gateway::Gateway;
use self::gateway::KEY_HEADERS;

const EVENTS: usize = 16;

pub(crate) enum ServiceEvent {
    Call(ToolCall, oneshot::Sender<ToolResult>),
    ModelAnswered,
    /// `is_final` if asking again cannot help.
    ModelFailed {
        error: Error,
        is_final: bool,
    },
}

pub(crate) type Tools = Arc<Vec<ToolDefinition>>;

/// What the handlers share.
#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) events: mpsc::Sender<ServiceEvent>,
    pub(crate) tools: watch::Receiver<Tools>,
    /// It is cancelled when the launch ends. Connections outlive the listener, and must not serve.
    pub(crate) closed: CancellationToken,
    token: Arc<str>,
}

/// A service that is bound, and does not serve yet.
pub struct Service {
    listener: std::net::TcpListener,
    shared: Shared,
}

/// The conversation's end of a [`Service`].
pub struct ServiceLink {
    pub port: u16,
    /// The placeholder that the agent has for a key. It opens this service and nothing else.
    pub(crate) token: Arc<str>,
    pub(crate) events: mpsc::Receiver<ServiceEvent>,
    tools: watch::Sender<Tools>,
}

impl Service {
    pub fn bind() -> io::Result<(Self, ServiceLink)> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let token: Arc<str> = format!("placeholder-{}", uuid::Uuid::new_v4().simple()).into();
        let (sender, events) = mpsc::channel(EVENTS);
        let (tools, offered) = watch::channel(Tools::default());
        let closed = CancellationToken::new();
        let shared = Shared { events: sender, tools: offered, closed, token: token.clone() };
        Ok((Self { listener, shared }, ServiceLink { port, token, events, tools }))
    }

    /// Serves until it is dropped. With no gateway, the agent reaches its model by itself.
    pub async fn serve(self, gateway: Option<Gateway>) -> io::Result<Infallible> {
        let Self { listener, shared } = self;
        let _closing = shared.closed.clone().drop_guard();
        let mut routes = Router::new().route("/mcp", get(tools::listen).post(tools::answer));
        if let Some(gateway) = gateway.map(Arc::new) {
            routes = routes
                .fallback(|State(shared), request| gateway::forward(gateway, shared, request));
        }
        let routes = routes
            .layer(DefaultBodyLimit::max(limits::ITEM_BYTES))
            .layer(middleware::from_fn_with_state(shared.clone(), authenticate))
            .with_state(shared);
        let listener = Listener::new(tokio::net::TcpListener::from_std(listener)?);
        axum::serve(listener, routes.into_make_service_with_connect_info::<Admission>()).await?;
        Err(io::Error::other("the agent's service has stopped"))
    }
}

/// Any user of this machine can reach the port, so each request must have the token.
async fn authenticate(
    State(shared): State<Shared>,
    ConnectInfo(admission): ConnectInfo<Admission>,
    request: Request,
    next: Next,
) -> Response {
    let values = KEY_HEADERS.iter().filter_map(|name| request.headers().get(*name)?.to_str().ok());
    if !values
        .filter_map(|value| value.rsplit(' ').next())
        .any(|key| key.as_bytes().ct_eq(shared.token.as_bytes()).into())
    {
        return StatusCode::FORBIDDEN.into_response();
    }
    admission.grant();
    let answer = shared.closed.run_until_cancelled(next.run(request)).await;
    answer.unwrap_or_else(|| StatusCode::GONE.into_response())
}

impl ServiceLink {
    pub(crate) fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(crate) fn tools_url(&self) -> String {
        format!("{}/mcp", self.origin())
    }

    pub(crate) fn offer(&self, tools: Vec<ToolDefinition>) {
        if **self.tools.borrow() != tools {
            self.tools.send_replace(tools.into());
        }
    }

    pub(crate) fn tools(&self) -> Tools {
        self.tools.borrow().clone()
    }
}
