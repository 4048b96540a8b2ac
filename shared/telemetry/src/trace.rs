//! OpenTelemetry traces.
//!
//! The log's `tracing` spans and events never reach the exporter. What is exported is made by the
//! constructors of [`Span`], which take names and numbers and have no place for free text.

mod context;
mod conventions;
mod span;

pub use self::context::{Context, TRACEPARENT, TRACESTATE};
pub use self::conventions::{Agent, McpRequest, ModelStep, ToolCall};
pub use self::span::{Span, is_on, set_tracer};
