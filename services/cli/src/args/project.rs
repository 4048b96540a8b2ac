//! The arguments of the commands that act on a session's files.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;

use super::Session;

#[derive(Args)]
pub(crate) struct Diff {
    #[command(flatten)]
    pub(crate) session: Session,
    /// Only this turn, counted from 1 [default: all, or for a copy all that is not pulled]
    #[arg(long, value_name = "N")]
    pub(crate) turn: Option<NonZeroU32>,
    /// List the files, with how many lines differ in each
    #[arg(long)]
    pub(crate) stat: bool,
}

#[derive(Args)]
pub(crate) struct Undo {
    #[command(flatten)]
    pub(crate) session: Session,
    /// This turn, counted from 1 [default: the last turn, or undo, that changed a file]
    #[arg(long, value_name = "N")]
    pub(crate) turn: Option<NonZeroU32>,
    /// On a conflict, write both versions between markers; otherwise nothing is changed
    #[arg(long)]
    pub(crate) markers: bool,
    /// Do not ask about the files that no file tool wrote
    #[arg(long)]
    pub(crate) yes: bool,
}

#[derive(Args)]
pub(crate) struct Push {
    #[command(flatten)]
    pub(crate) session: Session,
    /// On a conflict, write both versions between markers; otherwise nothing is changed
    #[arg(long)]
    pub(crate) markers: bool,
    /// The project's folder here [default: the one that was copied]
    #[arg(long, value_name = "DIR")]
    pub(crate) cwd: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Pull {
    #[command(flatten)]
    pub(crate) exchange: Push,
    /// Bring the session's commits as this branch, and leave the files alone
    #[arg(long, value_name = "NAME", conflicts_with = "markers")]
    pub(crate) branch: Option<String>,
    /// Show changes to protected paths, and take them without asking
    #[arg(long)]
    pub(crate) allow_protected: bool,
}
