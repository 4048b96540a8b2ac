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
mod context;
mod docs;
mod durability;
mod failures;
mod grpcurl;
mod guests;
mod lifetime;
mod mesh;
mod modals;
mod placement;
mod prompt;
mod providers;
mod real_model;
mod relay;
mod sandbox;
mod secrets;
mod sessions;
mod spending;
mod subagents;
mod support;
mod tools;
mod two_machines;
mod viewers;
