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
