//! The web console: one more viewer, built on `outrigger-client`, with its machine's identity and
//! no other rights. Internal.
//!
//! All markup is made here, and escaped by `maud`. The page's scripts only put it in its place.

mod access;
mod assets;
mod listen;
mod markdown;
mod pages;
mod picture;
mod session;
mod widgets;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use outrigger_transport::Network;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

pub use self::access::Token;
pub use self::listen::TlsFiles;

/// What a console is made of.
pub struct Settings {
    pub network: Network,
    pub token: Token,
    /// Where people open it.
    pub url: Url,
    pub tls: Option<TlsFiles>,
    /// `PROVIDER/ID`, offered for `coder`.
    pub default_model: Option<String>,
    /// Whether new sessions are offered as going on with nobody attached.
    pub background: bool,
}

struct Shared {
    settings: Settings,
    /// The one that it listens at, which a proxy's URL need not have.
    port: u16,
    seats: session::Seats,
    stop: CancellationToken,
}

type Console = Arc<Shared>;

/// Serves until `stop` is cancelled.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    stop: CancellationToken,
) -> io::Result<()> {
    let (port, tls) = (listener.local_addr()?.port(), settings.tls.clone());
    let console =
        Arc::new(Shared { settings, port, seats: Default::default(), stop: stop.clone() });
    let private = Router::new()
        .route("/ping", get(async || ()))
        .route("/sessions", get(pages::sessions))
        .route("/takeover", post(pages::takeover))
        .route("/machines", get(pages::machines))
        .route("/entity", get(pages::entity))
        .route("/launchpad", get(pages::launchpad))
        .route("/preview", post(pages::preview))
        .route("/launch", post(pages::launch))
        .route("/session", get(session::upgrade))
        .layer(axum::middleware::from_fn_with_state(console.clone(), access::needs_token));
    let routes = assets::routes()
        .merge(private)
        .layer(axum::middleware::from_fn_with_state(console.clone(), access::guard))
        .with_state(console)
        .into_make_service_with_connect_info::<listen::Visitor>();
    let listener = outrigger_listener::Listener::new(listener);
    let serving = async {
        match tls {
            Some(files) => axum::serve(files.listen(listener), routes).await,
            None => axum::serve(listener, routes).await,
        }
    };
    stop.run_until_cancelled(serving).await.unwrap_or(Ok(()))
}
