//! The arguments of `config`.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum ConfigAction {
    /// Print one of this machine's settings, or all that are set
    Get {
        /// Such as `default-model`, or `sandbox.backends`
        key: Option<String>,
    },
    /// Change a setting, unless the settings would then be unusable
    Set {
        /// Such as `default-model`, or `sandbox.backends`
        key: String,
        /// Text, or for a switch or a list its TOML, such as `true` or `["mxc"]`
        value: String,
    },
    /// Give a setting its default again
    Unset {
        /// As `config get` shows it
        key: String,
    },
}
