//! This process's metrics. Their names are public surface, and `docs/reference/telemetry.md` lists them.

mod counted;

use std::fmt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use outrigger_wire::{Code, VERSION};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

pub use self::counted::GaugeGuard;

/// The histogram buckets for a call or a write, in seconds.
const SHORT_BUCKETS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];
/// The histogram buckets for a model's step, in seconds.
const LONG_BUCKETS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

type Labels<const N: usize> = [(&'static str, String); N];
type Counters<const N: usize> = Family<Labels<N>, Counter>;
type Histograms = Family<Labels<1>, Histogram>;

/// Every metric of the process.
pub struct Metrics {
    registry: Registry,
    rpcs: Counters<2>,
    rpc_seconds: Histograms,
    refusals: Counters<2>,
    egress_refusals: Counter,
    /// Sessions that have a runtime.
    pub sessions: Gauge,
    pub viewers: Gauge,
    /// Items in the queues of sessions that have a runtime.
    pub queued: Gauge,
    turns: Counters<1>,
    tool_calls: Counters<1>,
    commits: Histogram,
    store_failures: Counter,
    takeovers: Counters<1>,
    lost_leases: Counter,
    model_steps: Counters<2>,
    model_step_seconds: Histograms,
    tokens: Counters<1>,
    launches: Counters<2>,
    /// Process trees that the executor owns.
    pub processes: Gauge,
    certificate_expiry: Gauge,
    spans: Counters<1>,
}

/// The process's metrics.
pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

/// Registers metrics. The library adds `_total` to a counter's name.
struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }
}

impl Metrics {
    fn new() -> Self {
        let mut all = Registrar(Registry::with_prefix("outrigger"));
        let build: Family<Labels<1>, Gauge> = all.plain("build_info", "The version that runs");
        build.get_or_create(&[("version", VERSION.into())]).set(1);
        Self {
            rpcs: all.plain("rpcs", "Finished RPCs"),
            rpc_seconds: all.add(
                "rpc_duration_seconds",
                "Time until an RPC's first answer",
                Histograms::new_with_constructor(|| Histogram::new(SHORT_BUCKETS)),
            ),
            refusals: all.plain("refusals", "RPCs refused by access, trust or a limit"),
            egress_refusals: all.plain("egress_refusals", "Connections refused to a process"),
            sessions: all.plain("sessions_running", "Sessions with a runtime"),
            viewers: all.plain("viewers_attached", "Viewers of running sessions"),
            queued: all.plain("inputs_queued", "Items in the queues of running sessions"),
            turns: all.plain("turns", "Finished turns"),
            tool_calls: all.plain("tool_calls", "Finished tool calls"),
            commits: all.add(
                "store_commit_duration_seconds",
                "Time until a session's change is on disk",
                Histogram::new(SHORT_BUCKETS),
            ),
            store_failures: all.plain("store_failures", "Reads and writes that the store failed"),
            takeovers: all.plain("takeovers", "Attempts to take a session over"),
            lost_leases: all.plain("leases_lost", "Leases that could not be renewed"),
            model_steps: all.plain("model_steps", "Finished steps of models"),
            model_step_seconds: all.add(
                "model_step_duration_seconds",
                "Time that a model's step took",
                Histograms::new_with_constructor(|| Histogram::new(LONG_BUCKETS)),
            ),
            tokens: all.plain("tokens", "Tokens that providers reported"),
            launches: all.plain("launches", "Attempts to start a process"),
            processes: all.plain("processes_running", "Live process trees"),
            certificate_expiry: all
                .plain("certificate_expiry_timestamp_seconds", "When the certificate ends"),
            spans: all.plain("spans", "Spans that were sent to the collector"),
            registry: all.0,
        }
    }

    /// Counts a finished RPC. Here and below, `method` and `code` must come from fixed sets.
    pub fn rpc(&self, method: &str, code: &str) {
        self.rpcs.get_or_create(&[("method", method.into()), ("code", code.into())]).inc();
    }

    /// Records how long an RPC took to give its first message, or to fail.
    pub fn rpc_answered(&self, method: &str, took: Duration) {
        self.rpc_seconds.get_or_create(&[("method", method.into())]).observe(took.as_secs_f64());
    }

    pub fn refusal(&self, method: &str, reason: Code) {
        let labels = [("method", method.into()), ("reason", reason.as_str().into())];
        self.refusals.get_or_create(&labels).inc();
    }

    pub fn egress_refusal(&self) {
        self.egress_refusals.inc();
    }

    pub fn turn(&self, outcome: &'static str) {
        self.turns.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    pub fn tool_call(&self, outcome: &'static str) {
        self.tool_calls.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    /// Records how long a commit took.
    pub fn commit(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    pub fn store_failure(&self) {
        self.store_failures.inc();
    }

    /// Counts a takeover, on the new owner. `result` is `ok` or an error code.
    pub fn takeover(&self, result: &'static str) {
        self.takeovers.get_or_create(&[("result", result.into())]).inc();
    }

    /// Counts a session that was fenced because its lease could not be renewed.
    pub fn lease_lost(&self) {
        self.lost_leases.inc();
    }

    /// Counts a model's step. `result` is `ok` or an error code.
    pub fn model_step(&self, provider: &'static str, result: &'static str, took: Duration) {
        let provider = ("provider", provider.to_owned());
        self.model_steps.get_or_create(&[provider.clone(), ("result", result.into())]).inc();
        self.model_step_seconds.get_or_create(&[provider]).observe(took.as_secs_f64());
    }

    /// Counts tokens of one kind.
    pub fn tokens(&self, kind: &'static str, count: u64) {
        self.tokens.get_or_create(&[("kind", kind.into())]).inc_by(count);
    }

    /// Counts a launch. `result` is `ok` or an error code.
    pub fn launch(&self, backend: &'static str, result: &'static str) {
        let labels = [("backend", backend.into()), ("result", result.into())];
        self.launches.get_or_create(&labels).inc();
    }

    /// Records the end of the certificate that the process shows.
    pub fn certificate_expires(&self, end: SystemTime) {
        let seconds = end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        self.certificate_expiry.set(seconds.try_into().unwrap_or(i64::MAX));
    }

    /// Renders every metric in Prometheus's text format.
    pub fn page(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &self.registry).map(|()| page)
    }

    /// Counts the spans of one export.
    pub fn spans(&self, is_exported: bool, count: u64) {
        let result = if is_exported { "ok" } else { "failed" };
        self.spans.get_or_create(&[("result", result.into())]).inc_by(count);
    }
}

#[cfg(test)]
mod tests;
