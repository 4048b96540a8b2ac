//! The names of the back ends.

use serde::Deserialize;

/// An entry of `[sandbox] backends`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Mxc,
    Landlock,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mxc => "mxc",
            Self::Landlock => "landlock",
        }
    }
}
