//! Gets what `outrigger-telemetry` records out of the process: spans go to an OTLP collector, and
//! metrics are served to Prometheus. It is a crate of its own so that a client does not link it.

mod otlp;
mod prometheus;
mod settings;

pub use otlp::{Process, Traces};
pub use prometheus::serve_metrics;
