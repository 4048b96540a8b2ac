//! The web console: one more viewer, built on `outrigger-client`, with its machine's identity and
//! no other rights. Internal.
//!
//! All markup is made here, and escaped by `maud`. The page's scripts only put it in its place.

mod access;
mod assets;
mod listen;
mod markdown;
mod pages;
mod placement;
mod session;
mod state;
mod syntax;
mod token;
mod widgets;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::listen::TlsFiles;
use self::state::ConsoleState;
pub use self::state::Settings;
pub use self::token::Token;

/// Serves until `stop` is cancelled.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    stop: CancellationToken,
) -> io::Result<()> {
    let port = listener.local_addr()?.port();
    let tls = settings.tls.clone();
    let console =
        Arc::new(ConsoleState { settings, port, seats: Default::default(), stop: stop.clone() });
    let private = Router::new()
        .route("/ping", get(async || ()))
        .route("/sessions", get(pages::sessions))
        .route("/takeover", post(pages::takeover))
        .route("/rename", post(pages::rename))
        .route("/delete", post(pages::delete))
        .route("/models", post(pages::models))
        .route("/remember", post(pages::remember))
        .route("/machines", get(pages::machines))
        .route("/entity", get(pages::entity))
        .route("/launchpad", get(pages::launchpad))
        .route("/preview", post(pages::preview))
        .route("/launch", post(pages::launch))
        .route("/session", get(session::upgrade))
        .layer(axum::middleware::from_fn_with_state(console.clone(), access::require_token));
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
