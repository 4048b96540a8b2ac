//! The arguments of `invite`, and the URL of a hub.

use std::time::Duration;

use clap::{Args, ValueEnum};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("whose").args(["mine", "user", "rejoin"]).required(true))]
pub(crate) struct Invite {
    /// What the new machine will be called
    pub(crate) name: String,
    /// The machine is yours
    #[arg(long)]
    pub(crate) mine: bool,
    /// The machine is this user's
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) user: Option<String>,
    /// Let a known machine back in, with its id, user and role, such as after its certificate ended
    #[arg(long, conflicts_with = "role")]
    pub(crate) rejoin: bool,
    /// What it may do [default: member]
    #[arg(long)]
    pub(crate) role: Option<RoleName>,
    /// Give a client one certificate of this life, such as 2h, which is never renewed
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) ttl: Option<Duration>,
    /// Have the machine dial this hub, as with `up --hub`
    #[arg(long, value_name = "URL", value_parser = hub_url)]
    pub(crate) hub: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum RoleName {
    /// Hosts components, and sees no session
    Worker,
    /// Uses sessions and machines, and needs no node
    Client,
    /// Hosts components, and uses sessions and machines
    Member,
    /// A member that may also invite and revoke
    Admin,
}

pub(super) fn hub_url(text: &str) -> Result<String, &'static str> {
    let address = outrigger_transport::node_address(text);
    address.map(|_| text.into()).ok_or("expected the https://HOST:PORT of another node")
}
