//! Traces, metrics, health and logs.
