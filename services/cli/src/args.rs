//! The command line's grammar.

mod catalog;
mod config;
mod examples;
mod forward;
mod help;
mod launch;
mod mcp;
mod mesh;
mod project;
mod takeover;

use clap::{Args, Parser, Subcommand, ValueEnum};
use outrigger_node::{ADDRESS_FORM, NodeOptions, split_address};
use outrigger_telemetry::log::Format;
use outrigger_transport::Service;
use outrigger_wire::Operation;
use outrigger_wire::v1::Approvals;

pub(crate) use self::catalog::{Apply, Kind, On, SecretAction};
pub(crate) use self::config::ConfigAction;
pub(crate) use self::forward::Forward;
pub(crate) use self::launch::{Launch, Login, Models, Run};
pub(crate) use self::mcp::{Add, Exec, McpAction, Serve, Server};
pub(crate) use self::mesh::{CaAction, Invite, RoleName, Rotation};
pub(crate) use self::project::{Diff, Pull, Push, Undo};
pub(crate) use self::takeover::{Move, Takeover};
use crate::failure::{Failure, Outcome};

/// Runs AI agent sessions across machines that you control.
#[derive(Parser)]
#[command(name = "outrigger", version)]
#[command(after_help = examples::FIRST)]
pub(crate) struct Arguments {
    /// Print results and errors as JSON
    #[arg(long, global = true, display_order = 100)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run this machine's node, making its home and a new mesh at first use
    #[command(after_help = examples::UP)]
    Up {
        #[command(flatten)]
        node: NodeFlags,
        /// Leave it running in the background
        #[arg(long, conflicts_with = "log_format")]
        detach: bool,
    },
    /// Run one of the node's services as a process of its own
    Serve {
        /// The three share a home, and start in any order
        service: ServiceName,
        #[command(flatten)]
        node: NodeFlags,
    },
    /// Run the node under your own systemd, so that it outlives a logout and a reboot
    #[command(subcommand)]
    Service(ServiceAction),
    /// Stop the node, with its sessions and processes
    Down,
    /// Take this worker out of its pool's choice, and wait until nothing runs on it
    Drain,
    /// Print the link to this machine's web console
    Console {
        /// Make a new token, which shuts out every earlier link
        #[arg(long)]
        rotate: bool,
    },
    /// Show a sandboxed tool call between two throw-away nodes
    Demo,
    /// Print a token with which another machine, or a pool's workers, can join
    #[command(after_help = examples::INVITE)]
    Invite(Invite),
    /// Enrol this home in the mesh that a token is from
    Join {
        /// What `outrigger invite` printed, or `-` to read that from standard input
        token: String,
    },
    /// List the mesh's machines, and how each is reached
    Machines,
    /// Shut a machine out of the mesh for good
    Revoke {
        /// Its name or its id
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Replace the mesh's certificate authority, or move it
    #[command(subcommand)]
    Ca(CaAction),
    /// Show this home's identity; with --json, all that another gRPC client needs
    Identity {
        /// The machine that the other client will call [default: this one]
        #[arg(long, value_name = "MACHINE")]
        on: Option<String>,
    },
    /// Check manifests, MCP server entries and trust profiles
    Validate {
        /// YAML or JSON; each is checked by itself
        #[arg(required = true, value_name = "FILE")]
        files: Vec<std::path::PathBuf>,
    },
    /// Put files into a machine's catalog
    Apply(Apply),
    /// List a catalog's entities of one kind, or print one
    #[command(after_help = examples::GET)]
    Get {
        /// The kind of entity
        kind: Kind,
        /// An id, a full name, or the end of one
        name: Option<String>,
        #[command(flatten)]
        on: On,
    },
    /// Remove an entity from a catalog
    Delete {
        /// The kind of entity
        kind: Kind,
        /// An id, a full name, or the end of one
        name: String,
        #[command(flatten)]
        on: On,
    },
    /// Show or change this machine's settings
    #[command(subcommand)]
    Config(ConfigAction),
    /// Manage this machine's secrets
    #[command(subcommand)]
    Secret(SecretAction),
    /// List the models that providers offer to this machine's keys
    #[command(after_help = examples::MODELS)]
    Models(Models),
    /// Start a session with an agent, in the terminal or for one turn
    #[command(after_help = examples::RUN)]
    Run(Run),
    /// Serve sessions to an editor, over the Agent Client Protocol
    #[command(after_help = examples::ACP)]
    Acp(Launch),
    /// Run an agent's own sign-in, for a subscription; the agent then holds that token
    Login(Login),
    /// Show where a manifest's parts would run, and what they could reach
    Explain(Launch),
    /// List or search your sessions on your machines, those that wait for you first
    #[command(args_conflicts_with_subcommands = true)]
    Sessions {
        /// Only those with this text in their title or in a message
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Only the first so many
        #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: Option<u32>,
        #[command(subcommand)]
        action: Option<SessionsAction>,
    },
    /// Follow a session and type to it, starting it if it is stopped
    Attach {
        /// The session's id, or a unique prefix of it [default: pick one from a list]
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: Option<String>,
    },
    /// Copy a session, with its working copy if it has one, and print the new id
    Fork {
        #[command(flatten)]
        session: Session,
        /// The last turn to keep, counted from 1 [default: the last that has ended]
        #[arg(long, value_name = "N")]
        turn: Option<std::num::NonZeroU32>,
    },
    /// Let another user of the mesh watch a session, or steer it; with no user, list its guests
    Share(Share),
    /// Move a session to another worker of its pool
    Move(Move),
    /// Send a message to a session
    Send(Send),
    /// Print what a session has changed in its project, as a patch
    Diff(Diff),
    /// Take back what changed in a session's project during a turn
    Undo(Undo),
    /// Send your newer edits to a session's working copy
    Push(Push),
    /// Merge the changes of a session's working copy into your folder
    Pull(Pull),
    /// Show what this machine keeps for sessions, and free what none needs
    Prune {
        /// Free it without asking
        #[arg(long)]
        yes: bool,
    },
    /// Bring a port of a session's sandbox to this machine's loopback, until Ctrl-C
    #[command(after_help = examples::FORWARD)]
    Forward(Forward),
    /// Show or change what a session does with the calls that need an approval
    Approvals(ApprovalFlags),
    /// Cancel a session's running turn
    Interrupt(Session),
    /// Stop a session and its processes; its history stays
    Stop(Session),
    /// Make this machine, or another of yours, a session's owner
    Takeover(Takeover),
    /// Accept the present revisions of a session's trust profiles
    #[command(group = clap::ArgGroup::new("which").args(["id", "all"]).required(true))]
    Repin {
        /// The session's id, or a unique prefix of it
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: Option<String>,
        /// All of your sessions
        #[arg(long)]
        all: bool,
    },
    /// Print a whole session as JSON Lines
    Export(Session),
    /// Make a new session from what `export` printed
    Import {
        /// The file, or `-` for standard input
        file: std::path::PathBuf,
        /// The machine that will own it [default: this one]
        #[arg(long, value_name = "MACHINE")]
        on: Option<String>,
    },
    /// Use a catalog's MCP servers from any client
    #[command(subcommand)]
    Mcp(McpAction),
    /// Run one command under a trust profile, such as a shell or another agent
    #[command(after_help = examples::EXEC)]
    Exec(Exec),
    /// List what runs on this machine, and for whom
    Ps,
    /// End one of this machine's process trees
    Kill {
        /// Its id from `ps`, or a unique prefix of it
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        launch: String,
    },
    /// Check this machine's sandbox, files, mesh and store, and say what to mend
    Doctor,
    /// Save all that can be read of this machine's damaged sessions
    Repair,
    /// Show who launched, attached or was refused on this machine
    Audit,
    /// Show this machine's private log
    Logs {
        /// Only the entries of this error or launch; a prefix is enough
        correlation_id: Option<String>,
    },
    /// Print a shell's completions
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell that will read them
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub(crate) enum SessionsAction {
    /// Give a session a title
    Rename {
        #[command(flatten)]
        session: Session,
        /// One line, of at most 80 characters
        title: String,
    },
    /// Stop a session and remove it for good, with its working copy and checkpoints
    Delete {
        #[command(flatten)]
        session: Session,
        /// Even if its working copy has changes that were never pulled
        #[arg(long)]
        force: bool,
    },
}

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

#[derive(Args)]
pub(crate) struct Session {
    /// The session's id, or a unique prefix of it
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) id: String,
}

#[derive(Args)]
pub(crate) struct ApprovalFlags {
    #[command(flatten)]
    pub(crate) session: Session,
    /// ask, allow or refuse
    #[arg(value_parser = approval_mode)]
    pub(crate) mode: Option<Approvals>,
    /// Always allow the shell commands that start with these words
    #[arg(long, value_name = "PREFIX")]
    pub(crate) add: Vec<String>,
    /// Add them for every session in the same folder, under the same profile
    #[arg(long, requires = "add")]
    pub(crate) project: bool,
    /// Take such a rule back, from the session and from its project
    #[arg(long, value_name = "PREFIX")]
    pub(crate) remove: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Share {
    #[command(flatten)]
    pub(crate) session: Session,
    /// A user from `outrigger machines`
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) user: Option<String>,
    /// They may send messages too; every call that those lead to asks you
    #[arg(long, requires = "user")]
    pub(crate) steer: bool,
    /// Take it back, and end their viewers
    #[arg(long, requires = "user", conflicts_with = "steer")]
    pub(crate) remove: bool,
}

#[derive(Args)]
pub(crate) struct Send {
    #[command(flatten)]
    pub(crate) session: Session,
    /// The message
    pub(crate) text: String,
    /// `immediate` and `default` steer a running turn; `next` waits for a new one
    #[arg(long, default_value = "default")]
    pub(crate) queue: String,
    /// Start the session if it is stopped, and print the answer
    #[arg(long)]
    pub(crate) wait: bool,
}

impl Command {
    /// Returns the operation under which the command's own errors are reported.
    pub(crate) fn operation(&self) -> Operation {
        match self {
            Self::Invite(_)
            | Self::Join { .. }
            | Self::Machines
            | Self::Ca(_)
            | Self::Revoke { .. }
            | Self::Identity { .. } => Operation::Mesh,
            Self::Sessions { .. }
            | Self::Attach { .. }
            | Self::Export(_)
            | Self::Fork { .. }
            | Self::Forward(_)
            | Self::Diff(_) => Operation::Attach,
            Self::Send(_)
            | Self::Undo(_)
            | Self::Push(_)
            | Self::Pull(_)
            | Self::Approvals(_)
            | Self::Share(_)
            | Self::Move(_)
            | Self::Interrupt(_)
            | Self::Stop(_)
            | Self::Repin { .. } => Operation::Mutate,
            Self::Takeover(_) => Operation::Takeover,
            Self::Models(_) => Operation::Model,
            Self::Validate { .. }
            | Self::Apply(_)
            | Self::Get { .. }
            | Self::Delete { .. }
            | Self::Secret(_)
            | Self::Mcp(McpAction::Import { .. } | McpAction::Add(_)) => Operation::Catalog,
            _ => Operation::Launch,
        }
    }
}

pub(crate) fn parse() -> Outcome<Arguments> {
    Arguments::try_parse().map_err(|error| {
        // A request for help is an error to clap, so only a failed parse pays for laying out the groups.
        Failure::Usage(help::grouped_command().try_get_matches().err().unwrap_or(error))
    })
}

fn with_port(text: &str) -> Result<String, String> {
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

fn approval_mode(name: &str) -> Result<Approvals, &'static str> {
    let named = outrigger_viewer::format::APPROVALS.iter().find(|(known, _)| *known == name);
    named.map(|(_, mode)| *mode).ok_or("expected ask, allow or refuse")
}
