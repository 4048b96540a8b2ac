//! The arguments of `mcp` and `exec`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub(crate) enum McpAction {
    /// Add a server to the catalog: a program, which is contained, or a URL, which is not
    #[command(after_help = super::examples::MCP_ADD)]
    Add(Add),
    /// Add another client's servers to the catalog, and print that client's new configuration
    #[command(after_help = super::examples::MCP_IMPORT)]
    Import {
        /// A file of Claude, Cursor, VS Code, Copilot, Codex, Gemini, opencode or Zed
        file: PathBuf,
        /// The machine that will run them [default: this one]
        #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
        on: Option<String>,
        /// Replace the file instead of printing, and keep the old one as FILE.bak
        #[arg(long)]
        write: bool,
    },
    /// Offer a catalog's server on standard input and output
    Connect(Server),
    /// Offer a catalog's server as Streamable HTTP at /mcp
    #[command(after_help = super::examples::MCP_SERVE)]
    Serve(Serve),
    /// Sign in to a server with OAuth, in your browser
    Login {
        /// A server in this machine's catalog, or its URL
        name: String,
        /// The loopback port of the redirect, for a client that is registered with one
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").args(["url", "command"]).required(true))]
pub(crate) struct Add {
    /// Its name in the catalog
    #[arg(value_parser = NonEmpty::new())]
    pub(crate) name: String,
    /// Its Streamable HTTP endpoint
    #[arg(value_parser = super::launch::endpoint)]
    pub(crate) url: Option<String>,
    /// A variable for the program; a key is stored as a secret
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::launch::pair, conflicts_with = "url")]
    pub(crate) env: Vec<(String, String)>,
    /// A header for the URL; a key is stored as a secret
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = super::launch::pair, conflicts_with = "command")]
    pub(crate) headers: Vec<(String, String)>,
    /// The machine that will run it [default: this one]
    #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
    pub(crate) on: Option<String>,
    /// The program and its arguments; it can reach the paths among them
    #[arg(last = true, value_name = "COMMAND")]
    pub(crate) command: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Server {
    /// Its name in the catalog of the machine that runs it
    pub(crate) name: String,
    /// The machine that runs it [default: this one]
    #[arg(long, value_name = "MACHINE", value_parser = NonEmpty::new())]
    pub(crate) on: Option<String>,
    /// A profile that applies beside the entry's own, and is needed if that has none
    #[arg(long, value_name = "PROFILE", value_parser = NonEmpty::new())]
    pub(crate) trust_profile: Option<String>,
    /// Its working directory [default: the current folder, or on another machine one that is kept]
    #[arg(long, value_name = "DIR")]
    pub(crate) cwd: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("who").args(["token_secret", "no_auth"]).required(true))]
pub(crate) struct Serve {
    #[command(flatten)]
    pub(crate) server: Server,
    /// The HOST:PORT to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = super::node::with_port)]
    pub(crate) listen: String,
    /// The name of the secret that clients must send as a bearer token
    #[arg(long, value_name = "NAME")]
    pub(crate) token_secret: Option<String>,
    /// Let anybody on this machine use it; only on loopback
    #[arg(long)]
    pub(crate) no_auth: bool,
    /// Another name that clients or pages reach it under
    #[arg(long = "allow-host", value_name = "NAME")]
    pub(crate) hosts: Vec<String>,
    /// End a server that no client has used for this long
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = idle_time)]
    pub(crate) idle: Duration,
}

#[derive(Args)]
pub(crate) struct Exec {
    /// A name in this machine's catalog, or a file
    #[arg(long, value_name = "PROFILE", value_parser = NonEmpty::new())]
    pub(crate) trust_profile: String,
    /// The working directory [default: the current folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) cwd: Option<PathBuf>,
    /// Let it reach this service over plain TCP, such as a database
    #[arg(long, value_name = "HOST:PORT", value_parser = super::launch::service)]
    pub(crate) reach: Vec<String>,
    /// The program and its arguments; no shell is involved
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub(crate) command: Vec<String>,
}

fn idle_time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (time >= Duration::from_secs(1)).then_some(time).ok_or_else(|| "expected at least 1s".into())
}
