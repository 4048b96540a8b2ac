//! The command line's grammar.

mod catalog;
mod config;
mod examples;
mod forward;
mod help;
mod launch;
mod mcp;
mod mesh;
mod node;
mod project;
mod session;
mod takeover;

use clap::{Parser, Subcommand};
use outrigger_wire::Operation;

pub(crate) use self::catalog::{Apply, Kind, On, SecretAction};
pub(crate) use self::config::ConfigAction;
pub(crate) use self::forward::Forward;
pub(crate) use self::launch::{Launch, Login, Models, Run};
pub(crate) use self::mcp::{Add, Exec, McpAction, Serve, Server};
pub(crate) use self::mesh::{CaAction, Invite, RoleName, Rotation};
pub(crate) use self::node::{NodeFlags, ServiceAction, ServiceName};
pub(crate) use self::project::{Diff, Pull, Push, Undo};
pub(crate) use self::session::{ApprovalFlags, Send, Session, SessionsAction, Share};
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
