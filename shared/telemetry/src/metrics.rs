//! This process's metrics. Their names are public surface.

use std::io;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

type Labels<const N: usize> = [(&'static str, String); N];

/// Every metric of the process.
pub struct Metrics {
    registry: Registry,
    rpcs: Family<Labels<2>, Counter>,
    launches: Family<Labels<2>, Counter>,
    tokens: Family<Labels<1>, Counter>,
    commits: Histogram,
    takeovers: Family<Labels<1>, Counter>,
    lost_leases: Counter,
    certificate_expiry: Gauge,
    /// Sessions that have a runtime.
    pub sessions: Gauge,
    /// Process trees that the executor owns.
    pub processes: Gauge,
}

/// The process's metrics.
pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

impl Metrics {
    fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("outrigger"),
            rpcs: Family::default(),
            launches: Family::default(),
            tokens: Family::default(),
            commits: Histogram::new(exponential_buckets(0.0001, 4.0, 8)),
            takeovers: Family::default(),
            lost_leases: Counter::default(),
            certificate_expiry: Gauge::default(),
            sessions: Gauge::default(),
            processes: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("rpcs", "Finished RPCs", metrics.rpcs.clone());
        registry.register("launches", "Attempts to start a process", metrics.launches.clone());
        registry.register("tokens", "Tokens that providers reported", metrics.tokens.clone());
        registry.register("sessions_running", "Sessions with a runtime", metrics.sessions.clone());
        registry.register("processes_running", "Live process trees", metrics.processes.clone());
        registry.register(
            "takeovers",
            "Attempts to take a session over",
            metrics.takeovers.clone(),
        );
        registry.register(
            "leases_lost",
            "Leases that could not be renewed",
            metrics.lost_leases.clone(),
        );
        registry.register_with_unit(
            "certificate_expiry_timestamp",
            "When the certificate ends",
            Unit::Seconds,
            metrics.certificate_expiry.clone(),
        );
        registry.register_with_unit(
            "store_commit_duration",
            "Time until a session's change is on disk",
            Unit::Seconds,
            metrics.commits.clone(),
        );
        metrics
    }

    /// Counts a finished RPC. Both labels must come from a fixed set.
    pub fn rpc(&self, method: &str, code: &str) {
        self.rpcs.get_or_create(&[("method", method.into()), ("code", code.into())]).inc();
    }

    /// Counts a launch. `result` is `ok` or an error code.
    pub fn launch(&self, backend: &'static str, result: &'static str) {
        let labels = [("backend", backend.into()), ("result", result.into())];
        self.launches.get_or_create(&labels).inc();
    }

    /// Counts tokens of one kind.
    pub fn tokens(&self, kind: &'static str, count: u64) {
        self.tokens.get_or_create(&[("kind", kind.into())]).inc_by(count);
    }

    /// Counts a takeover, on the machine that takes. `result` is `ok` or an error code.
    pub fn takeover(&self, result: &'static str) {
        self.takeovers.get_or_create(&[("result", result.into())]).inc();
    }

    /// Counts a session that was fenced because its lease could not be renewed.
    pub fn lease_lost(&self) {
        self.lost_leases.inc();
    }

    /// Records the end of the certificate that the process shows.
    pub fn certificate_expires(&self, end: SystemTime) {
        let seconds = end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        self.certificate_expiry.set(seconds.try_into().unwrap_or(i64::MAX));
    }

    /// Records how long a commit took.
    pub fn commit(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }
}

/// Adds one to a gauge for as long as it lives.
pub struct Counted(&'static Gauge);

impl Counted {
    pub fn new(gauge: &'static Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Serves `/metrics` until `stop` is cancelled.
pub async fn serve_metrics(listener: TcpListener, stop: CancellationToken) -> io::Result<()> {
    let routes = axum::Router::new().route("/metrics", axum::routing::get(scrape));
    stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await.unwrap_or(Ok(()))
}

async fn scrape() -> Result<impl IntoResponse, StatusCode> {
    const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics().registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, FORMAT)], text))
}
