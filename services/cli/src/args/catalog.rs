//! The arguments of the catalog's commands.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use outrigger_manifest::EntityKind;

#[derive(Args)]
pub(crate) struct On {
    /// Whose catalog [default: this machine's]
    #[arg(long = "on", value_name = "MACHINE")]
    pub(crate) machine: Option<String>,
}

#[derive(Args)]
pub(crate) struct Apply {
    /// YAML or JSON; none is applied unless all are valid
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) on: On,
    /// Every one of your machines
    #[arg(long, conflicts_with = "machine")]
    pub(crate) all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Kind {
    #[value(aliases = ["manifests", "agent-manifest", "agent-manifests"])]
    Manifest,
    #[value(aliases = ["definitions", "agent-definition", "agent-definitions"])]
    Definition,
    #[value(alias = "mcp-servers")]
    McpServer,
    #[value(aliases = ["trust-profiles", "llm-trust-profile"])]
    TrustProfile,
    #[value(alias = "notes")]
    Note,
}

impl Kind {
    pub(crate) fn entity_type(self) -> String {
        let kind = match self {
            Self::Manifest => EntityKind::Manifest,
            Self::Definition => EntityKind::Definition,
            Self::McpServer => EntityKind::McpServer,
            Self::TrustProfile => EntityKind::TrustProfile,
            Self::Note => EntityKind::Note,
        };
        kind.name().into()
    }
}

#[derive(Subcommand)]
pub(crate) enum SecretAction {
    /// Store a secret, which is asked for on a terminal and otherwise read from standard input
    #[command(after_help = super::examples::SECRET_SET)]
    Set {
        /// What files call it in ${SECRET:NAME}, or a provider's usual name for its key
        name: String,
    },
    /// List the secrets' names
    List,
    /// Remove a secret
    Remove {
        /// As `secret list` shows it
        name: String,
    },
}
