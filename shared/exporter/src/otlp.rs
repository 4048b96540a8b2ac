//! Sending spans to a collector. That happens on threads of its own, from a bounded queue, so a
//! collector that is slow or gone holds up no work.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::global::BoxedTracer;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{RetryPolicy, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use outrigger_telemetry::{metrics, trace};
use outrigger_wire::VERSION;
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::settings::Settings;

/// The longest that an exit waits for the last spans.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The process whose spans are exported.
#[derive(Debug)]
pub struct Process {
    /// The default of `service.name`.
    pub service: String,
    /// A server retries a failed export. A short command has no time for that.
    pub is_server: bool,
    /// Returns the machine's name, once it has one. It may block on the disk.
    pub machine: fn() -> Option<String>,
}

/// This process's exporter.
pub struct Traces {
    provider: SdkTracerProvider,
    failure: LastFailure,
    /// gRPC gets its own runtime, since the process's may be gone before the last spans are sent.
    runtime: Option<Runtime>,
}

type LastFailure = Arc<Mutex<Option<String>>>;

impl Traces {
    /// Returns `None` if the environment does not ask for traces. The error is for the user. Call
    /// it once, outside any Tokio runtime.
    pub fn start(process: Process) -> Result<Option<Self>, String> {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let Some(settings) = Settings::read(variable)? else { return Ok(None) };
        let mut resource =
            Resource::builder().with_attribute(KeyValue::new("service.version", VERSION));
        if !settings.names_service {
            resource = resource.with_service_name(process.service);
        }
        let retry =
            if process.is_server { RetryPolicy::recommended() } else { RetryPolicy::disabled() };
        let (otlp, runtime) = connect(settings, retry).map_err(|error| {
            let cause = outrigger_wire::chain(&*error);
            format!("The `OTEL_EXPORTER_OTLP_*` variables cannot be used: {cause}.")
        })?;

        let failure = LastFailure::default();
        let exporter = Exporter {
            otlp,
            find_machine: process.machine,
            machine: OnceLock::new(),
            failure: failure.clone(),
        };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        let scope = InstrumentationScope::builder("outrigger").with_version(VERSION).build();
        trace::set_tracer(BoxedTracer::new(Box::new(provider.tracer_with_scope(scope))));
        Ok(Some(Self { provider, failure, runtime }))
    }

    /// Sends what is left. The error says why the last spans did not arrive.
    pub fn finish(self) -> Result<(), String> {
        let flushed = self.provider.shutdown_with_timeout(FLUSH_TIMEOUT);
        if let Some(runtime) = self.runtime {
            runtime.shutdown_background();
        }
        flushed.map_err(|_| {
            format!("the collector did not answer in {} s", FLUSH_TIMEOUT.as_secs())
        })?;
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}

/// Builds the OTLP exporter, which connects at its first export.
fn connect(
    Settings { is_grpc, is_tls, is_loopback, roots, identity, timeout_ms, .. }: Settings,
    retry: RetryPolicy,
) -> Result<(opentelemetry_otlp::SpanExporter, Option<Runtime>), Box<dyn Error>> {
    let builder = opentelemetry_otlp::SpanExporter::builder();
    if !is_grpc {
        let mut client = reqwest::blocking::Client::builder()
            .timeout(Duration::from_millis(timeout_ms))
            .redirect(reqwest::redirect::Policy::none());
        if is_loopback {
            client = client.no_proxy();
        }
        // Reading the system's roots is slow, and fails where there are none.
        if roots.is_some() || !is_tls {
            let roots = reqwest::Certificate::from_pem_bundle(&roots.unwrap_or_default())?;
            client = client.tls_certs_only(roots);
        }
        if let Some(identity) = identity {
            client = client.identity(reqwest::Identity::from_pem(&identity.join(&b'\n'))?);
        }
        let builder = builder.with_http().with_http_client(client.build()?);
        return Ok((builder.with_retry_policy(retry).build()?, None));
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut builder = builder.with_tonic().with_retry_policy(retry);
    if is_tls {
        let mut tls = match roots {
            Some(roots) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(roots)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some([certificate, key]) = identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        builder = builder.with_tls_config(tls);
    }
    let exporter = runtime.block_on(async { builder.build() })?;
    Ok((exporter, Some(runtime)))
}

/// Adds the machine's name to each span, and counts and logs the results of exports.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    /// The name is looked up late, since a first start makes the machine after its exporter.
    find_machine: fn() -> Option<String>,
    machine: OnceLock<String>,
    failure: LastFailure,
}

impl SpanExporter for Exporter {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        let Self { find_machine: find, machine: known, .. } = self;
        if let Some(name) = known.get().or_else(|| find().map(|name| known.get_or_init(|| name))) {
            let machine = KeyValue::new("outrigger.machine", name.clone());
            for span in &mut batch {
                span.attributes.push(machine.clone());
            }
        }
        let count = batch.len() as u64;
        let exported = self.otlp.export(batch).await;
        metrics().spans(exported.is_ok(), count);
        let mut failure = self.failure.lock();
        match (&exported, &*failure) {
            (Err(error), None) => tracing::warn!(%error, "spans cannot be exported"),
            (Ok(()), Some(_)) => tracing::info!("spans are exported again"),
            _ => {}
        }
        *failure = exported.as_ref().err().map(ToString::to_string);
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
