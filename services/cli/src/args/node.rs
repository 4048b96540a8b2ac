//! The arguments of the commands that run a node.

use clap::{Args, Subcommand, ValueEnum};
use outrigger_node::{ADDRESS_FORM, NodeOptions, split_address};
use outrigger_telemetry::log::Format;
use outrigger_transport::Service;

use super::mesh;

#[derive(Subcommand)]
pub(crate) enum ServiceAction {
    /// Write the unit, and start it now and at each boot
    Install,
    /// Stop the unit and remove it; the home stays
    Uninstall,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ServiceName {
    Owner,
    Executor,
    Relay,
}

impl From<ServiceName> for Service {
    fn from(name: ServiceName) -> Self {
        match name {
            ServiceName::Owner => Self::Owner,
            ServiceName::Executor => Self::Executor,
            ServiceName::Relay => Self::Relay,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// These are kept for the next start.
#[derive(Args)]
pub(crate) struct NodeFlags {
    /// The machine's name, when a mesh is made [default: the host's name]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// The HOST:PORT on which to serve gRPC; port 0 picks a free one [default: 127.0.0.1:0]
    #[arg(long, value_name = "ADDR", value_parser = with_port)]
    pub(crate) listen: Option<String>,
    /// The HOST or HOST:PORT that other machines dial [default: where it listens]
    #[arg(long, value_name = "ADDR", value_parser = dialable)]
    pub(crate) advertise: Option<String>,
    /// Where to serve Prometheus's /metrics [default: 127.0.0.1:0]
    #[arg(long, value_name = "ADDR", value_parser = with_port)]
    pub(crate) metrics: Option<String>,
    /// Where to serve the web console, or `off` [default: 127.0.0.1:0]
    #[arg(long, value_name = "ADDR", value_parser = port_or_off)]
    pub(crate) console: Option<String>,
    /// If nothing can dial this machine: the https://HOST:PORT of a node to be reached through
    #[arg(long, value_name = "URL", value_parser = mesh::hub_url)]
    pub(crate) hub: Option<String>,
    /// Where sessions are kept: `embedded`, or a postgres:// URL [default: embedded]
    #[arg(long, value_name = "URL")]
    pub(crate) store: Option<String>,
    /// Also write the log to standard error, in this form; not kept
    #[arg(long, value_name = "FORMAT")]
    pub(crate) log_format: Option<LogFormat>,
}

impl From<NodeFlags> for NodeOptions {
    fn from(flags: NodeFlags) -> Self {
        let NodeFlags { name, listen, advertise, metrics, console, hub, store, log_format } = flags;
        let log_format = log_format.map(|format| match format {
            LogFormat::Text => Format::Text,
            LogFormat::Json => Format::Json,
        });
        Self { name, listen, advertise, metrics, console, hub, store, log_format }
    }
}

pub(super) fn with_port(text: &str) -> Result<String, String> {
    split_address(text)?.1.map(|_| text.to_owned()).ok_or_else(|| ADDRESS_FORM.into())
}

fn port_or_off(text: &str) -> Result<String, String> {
    if text == outrigger_node::console::OFF { Ok(text.into()) } else { with_port(text) }
}

fn dialable(text: &str) -> Result<String, String> {
    // A bare port would pass for a host's name.
    let is_port = text.parse::<u16>().is_ok();
    if is_port { Err(ADDRESS_FORM.into()) } else { split_address(text).map(|_| text.to_owned()) }
}
