//! End-to-end tests: real processes, TLS, sandbox, store and MCP servers. Only the model is
//! scripted. `tests/run` installs the programs that they need.

#![expect(clippy::disallowed_methods, reason = "tests start the product as a user does")]
#![expect(clippy::unwrap_used, clippy::panic, reason = "a helper fails its test by panicking")]

mod access;
mod archive;
mod authoring;
mod catalog;
mod cli;
mod coder;
mod config;
mod conformance;
mod console;
mod context;
mod copilot;
mod copilot_manifests;
mod deploy;
mod docs;
mod doctor;
mod durability;
mod egress;
mod exec;
mod failures;
mod fixtures;
mod fleet;
mod grpcurl;
mod guests;
mod handoff;
mod http_servers;
mod import;
mod in_process;
mod leaks;
mod lifetime;
mod limits;
mod matrix;
mod mcp_client;
mod mcp_connect;
mod mcp_serve;
mod mesh;
mod modals;
mod oauth;
mod placement;
mod postgres;
mod processes;
mod prompt;
mod providers;
mod real_model;
mod real_servers;
mod relay;
mod runners;
mod sandbox;
mod secrets;
mod sessions;
mod soak;
mod spending;
mod subagents;
mod support;
mod takeover;
mod telemetry;
mod tools;
mod tui;
mod turns;
mod two_machines;
mod viewers;
