//! The page that Prometheus scrapes.

use std::io;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use outrigger_listener::Listener;
use outrigger_telemetry::metrics;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Serves `/metrics` until `stop` is cancelled.
pub async fn serve_metrics(listener: TcpListener, stop: CancellationToken) -> io::Result<()> {
    let routes = axum::Router::new().route("/metrics", axum::routing::get(scrape));
    stop.run_until_cancelled(axum::serve(Listener::new(listener), routes).into_future())
        .await
        .unwrap_or(Ok(()))
}

async fn scrape() -> Result<impl IntoResponse, StatusCode> {
    let page = metrics().page().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    // No scraper authenticates, so a connection that was kept would be cut, perhaps in a later
    // scrape.
    Ok((
        [(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE), (header::CONNECTION, "close")],
        page,
    ))
}
