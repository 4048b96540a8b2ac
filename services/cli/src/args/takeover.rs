//! The arguments of `takeover`.

use clap::Args;

use super::Session;

#[derive(Args)]
pub(crate) struct Takeover {
    #[command(flatten)]
    pub(crate) session: Session,
    /// The machine that will own it [default: this one]
    #[arg(long, value_name = "MACHINE")]
    pub(crate) to: Option<String>,
    /// Its working directory from now on
    #[arg(long, value_name = "DIR")]
    pub(crate) cwd: Option<std::path::PathBuf>,
}

#[derive(Args)]
pub(crate) struct Move {
    #[command(flatten)]
    pub(crate) session: super::Session,
    /// The worker to go to [default: the one with the fewest launches]
    #[arg(long, value_name = "MACHINE")]
    pub(crate) to: Option<String>,
    /// The worker to leave, if the session uses several pools
    #[arg(long, value_name = "MACHINE")]
    pub(crate) from: Option<String>,
}
