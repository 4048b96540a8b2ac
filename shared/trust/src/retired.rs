//! Two members that older files have, in today's terms.

use std::collections::BTreeSet;

use outrigger_manifest::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::network::Capability;
use crate::paths::{Access, PathRule};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct MountPoint {
    source_path: String,
    target_path: Option<String>,
    access_mode: Access,
    #[serde(rename = "type", default)]
    kind: MountKind,
}

#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MountKind {
    #[default]
    Bind,
    Volume,
    Tmpfs,
}

impl MountPoint {
    /// Only a bind mount is a path of the host.
    pub(crate) fn path(self) -> Option<PathRule> {
        let Self { source_path, target_path, access_mode, kind } = self;
        (kind == MountKind::Bind).then_some(PathRule {
            source_path,
            access_mode,
            optional: false,
            target_path,
        })
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub(crate) enum NetworkAccess {
    #[serde(rename = "no-network")]
    None,
    #[serde(rename = "local-network")]
    Local,
    #[serde(rename = "natted-network")]
    Natted,
    #[serde(rename = "host-network")]
    Host,
}

impl NetworkAccess {
    pub(crate) fn capabilities(self) -> BTreeSet<Capability> {
        use Capability::{InternetClient, PrivateNetworkClientServer, Unfiltered};
        match self {
            Self::None => [].into(),
            Self::Local => [PrivateNetworkClientServer].into(),
            Self::Natted => [PrivateNetworkClientServer, InternetClient].into(),
            Self::Host => [PrivateNetworkClientServer, InternetClient, Unfiltered].into(),
        }
    }
}

pub(crate) fn warning(member: &str, instead: &str) -> Problem {
    Problem::invalid(member, format!("is retired; write `{instead}`"))
}
