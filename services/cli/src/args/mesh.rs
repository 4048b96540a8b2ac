//! The arguments of `invite` and `ca`, and the URL of a hub.

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("whose").args(["mine", "user", "rejoin", "withdraw"]).required(true))]
pub(crate) struct Invite {
    /// What the new machine will be called
    #[arg(required_unless_present = "pool", conflicts_with = "pool")]
    pub(crate) name: Option<String>,
    /// Invite workers of this pool, which name themselves
    #[arg(long, value_name = "NAME", conflicts_with = "rejoin", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) pool: Option<String>,
    /// How many workers the token admits [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "name", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) uses: Option<u32>,
    /// A worker leaves the list when it has been gone a while, and another may then join
    #[arg(long, conflicts_with = "name")]
    pub(crate) ephemeral: bool,
    /// End every token of the pool; its workers stay
    #[arg(long, conflicts_with_all = ["name", "uses", "ephemeral", "ttl", "hub", "role"])]
    pub(crate) withdraw: bool,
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
    /// Give a client one certificate of this life, such as 2h, which is never renewed; for a pool, the token's life [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) ttl: Option<Duration>,
    /// Have the machine dial this hub, as with `up --hub`
    #[arg(long, value_name = "URL", value_parser = hub_url)]
    pub(crate) hub: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum CaAction {
    /// Replace the CA, or go on with that; once it is finished, the old key is worthless
    Rotate(Rotation),
    /// Replace the CA with one that another admin's machine makes and holds
    Move {
        /// Its name or its id
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        machine: String,
        #[command(flatten)]
        rotation: Rotation,
    },
    /// Say which machine holds the CA, and whom a rotation waits for
    Status,
}

#[derive(Args)]
pub(crate) struct Rotation {
    /// Finish without the machines that do not answer, which must then rejoin
    #[arg(long)]
    pub(crate) force: bool,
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
