//! An `[[access]]` entry of `config.toml`.

use outrigger_trust::Memory;
use schemars::JsonSchema;
use serde::Deserialize;

/// What one user may launch on this machine.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct AccessEntry {
    pub user: String,
    /// A trust profile that is merged restrictively into each launch. It must state `filesystem-paths`.
    pub ceiling: String,
    /// Where a working directory may be. Empty: only in a folder kept for the session.
    #[serde(default)]
    pub working_roots: Vec<String>,
    /// The secrets and variables that this machine's own MCP server entries may use for this user.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Whether commands and endpoints may come from the caller. `shell` needs this.
    #[serde(default)]
    pub inline: bool,
    /// How much the user's working copies and checkpoints may take, such as `2GiB`. Without it there are none.
    pub disk_quota: Option<Memory>,
    /// The container images that this user may run here. A final `*` stands for any ending.
    #[serde(default)]
    images: Vec<String>,
    /// Processes and model clients at one time.
    #[serde(default = "default_launches")]
    pub(crate) max_launches: u16,
}

impl AccessEntry {
    pub(crate) fn allows_image(&self, image: &str) -> bool {
        let allows = |listed: &String| {
            listed.strip_suffix('*').map_or(listed == image, |start| image.starts_with(start))
        };
        self.images.iter().any(allows)
    }
}

fn default_launches() -> u16 {
    16
}
