//! The arguments of the commands that act on one session.

use clap::{Args, Subcommand};
use outrigger_wire::v1::Approvals;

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

fn approval_mode(name: &str) -> Result<Approvals, &'static str> {
    let named = outrigger_viewer::format::APPROVALS.iter().find(|(known, _)| *known == name);
    named.map(|(_, mode)| *mode).ok_or("expected ask, allow or refuse")
}
