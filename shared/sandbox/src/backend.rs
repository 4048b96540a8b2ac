//! The ways in which a policy can be enforced, and the choice among them.

pub(crate) mod mounts;

use outrigger_trust::Network;
use outrigger_wire::Code;
use serde::Deserialize;

use crate::{Failure, Policy};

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

    /// What a machine must have for it.
    pub fn needs(self) -> &'static str {
        match self {
            Self::Mxc => {
                "`mxc` needs the `bubblewrap` package, user namespaces (on Ubuntu, the AppArmor \
                 profile that Outrigger's threat model links to), and Linux 5.13 or later with Landlock enabled."
            }
            Self::Landlock => "`landlock` needs Linux 6.12 or later with Landlock enabled.",
        }
    }

    /// Why it cannot enforce the whole of `policy`, which holds every grant of the launch.
    fn lacks(self, policy: &Policy) -> Option<&'static str> {
        match self {
            Self::Mxc => mounts::lacks(policy),
            Self::Landlock if policy.network == Network::Filtered => {
                Some("`landlock` cannot filter the network.")
            }
            Self::Landlock if policy.is_granted(&policy.node_home) => Some(
                "Its profile grants a folder above Outrigger's home, which has the machine's keys, \
                 and `landlock` cannot hide that. Use a narrower working directory or grant.",
            ),
            Self::Landlock if policy.hidden().next().is_some() => {
                Some("`landlock` cannot deny a path inside a grant.")
            }
            Self::Landlock => None,
        }
    }

    /// Whether it refuses every change of a file's mode or times, even inside a grant.
    pub fn freezes_metadata(self) -> bool {
        self == Self::Landlock && is_root()
    }

    /// What the policy means to allow, but will not work under it.
    pub(crate) fn caveat(self, policy: &Policy) -> Option<&'static str> {
        (self.freezes_metadata() && policy.has_toolchains).then_some(
            "As root, `landlock` refuses every change of a file's mode or times, so `git init`, \
             `tar` and some builds fail. Install bubblewrap for `mxc`, or run the node as an \
             ordinary user.",
        )
    }

    /// The first of those that work which can enforce the whole policy. An open network goes to
    /// `landlock`, which needs no proxy for it, unless that would be as root.
    pub(crate) fn choose(working: &[Self], policy: &Policy) -> Result<Self, Failure> {
        let mut order = working.to_vec();
        if policy.network == Network::Open {
            let last = if is_root() { Self::Landlock } else { Self::Mxc };
            order.sort_by_key(|backend| *backend == last);
        }
        if let Some(fitting) = order.into_iter().find(|backend| backend.lacks(policy).is_none()) {
            return Ok(fitting);
        }
        let why_not = |backend: Self| {
            let absent = format!("{} It must also be in `[sandbox] backends`.", backend.needs());
            backend.lacks(policy).map_or(absent, String::from)
        };
        let advice = format!(
            "No sandbox back end there can enforce its profile. {} {}",
            why_not(Self::Landlock),
            why_not(Self::Mxc)
        );
        // The cause goes to the log, which must not hold the policy.
        let working: Vec<_> = working.iter().map(|backend| backend.name()).collect();
        let cause = format!("the back ends that work here are {working:?}");
        Err(Failure::new(Code::ContainmentRequired, advice, cause))
    }
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
