//! The ways in which a policy can be enforced, and the choice among them.

pub(crate) mod interior;
mod mounts;

use std::path::Path;

use outrigger_trust::Network;
use outrigger_wire::Code;
use serde_json::json;

use crate::grant::Grant;
use crate::system::{SEARCH_PATH, is_root};
use crate::toolchains::Toolchains;
use crate::{Backend, Failure, Host, Policy};

impl Backend {
    /// Returns advice for a machine on which this back end does not work.
    pub fn remedy(self) -> String {
        match self {
            Self::Mxc => format!("{} Then restart the node.", mxc_remedy()),
            Self::Landlock => "`landlock` needs Linux 6.12 or later with Landlock enabled.".into(),
        }
    }

    /// Returns why it cannot enforce all of `policy`, which holds every grant of the launch.
    fn unsupported_reason(self, policy: &Policy) -> Option<&'static str> {
        match self {
            Self::Mxc => mounts::unsupported_reason(policy),
            Self::Landlock if policy.has_image => Some("`landlock` cannot run a container image."),
            Self::Landlock if policy.has_credentials => Some(
                "`landlock` cannot send a process through the proxy, which `credentials` need.",
            ),
            Self::Landlock if !policy.protection.is_empty() => Some(
                "`landlock` cannot protect git's hooks and other settings in a writable folder.",
            ),
            Self::Landlock if policy.network == Network::Filtered => {
                Some("`landlock` cannot filter the network.")
            }
            Self::Landlock if policy.is_granted(&policy.node_home) => Some(
                "Its profile grants a folder above Outrigger's home, which has the machine's keys, \
                 and `landlock` cannot hide that. Use a narrower working directory or grant.",
            ),
            Self::Landlock if policy.denied_in_grants().next().is_some() => {
                Some("`landlock` cannot deny a path inside a grant.")
            }
            Self::Landlock => None,
        }
    }

    /// Whether it refuses every change of a file's mode or times, even inside a grant.
    pub fn freezes_metadata(self) -> bool {
        self == Self::Landlock && is_root()
    }

    /// Describes anything that the policy allows but that will fail under this back end.
    pub(crate) fn caveat(self, policy: &Policy) -> Option<&'static str> {
        (self.freezes_metadata() && policy.has_toolchains).then_some(
            "As root, `landlock` refuses every change of a file's mode or times, so `git init`, \
             `tar` and some builds fail. Install bubblewrap for `mxc`, or run the node as an \
             ordinary user.",
        )
    }

    /// Picks a working back end that can enforce the whole policy, and prefers `mxc`. `broken`
    /// lists those that are configured but do not work.
    pub(crate) fn choose(
        working: &[Self],
        broken: &[Self],
        policy: &Policy,
    ) -> Result<Self, Failure> {
        let both = [Self::Mxc, Self::Landlock];
        let fits = |backend: &Self| {
            working.contains(backend) && backend.unsupported_reason(policy).is_none()
        };
        if let Some(fitting) = both.into_iter().find(fits) {
            return Ok(fitting);
        }
        let [mxc, landlock] = both.map(|backend| match backend.unsupported_reason(policy) {
            Some(lack) => lack.into(),
            None if broken.contains(&backend) => backend.remedy(),
            None => format!(
                "`{}` is switched off: add it to `[sandbox] backends` in config.toml.",
                backend.name()
            ),
        });
        let mut advice =
            format!("No sandbox back end there can enforce its profile. {landlock} {mxc}");
        if !policy.protection.is_empty()
            && !policy.has_credentials
            && !policy.has_image
            && working.contains(&Self::Landlock)
        {
            advice += " Or give `--trust-profile dev-open`, which protects nothing in the project \
                       and leaves the network open.";
        }
        // The cause goes to the log, which must not hold the policy.
        let working: Vec<_> = working.iter().map(|backend| backend.name()).collect();
        let cause = format!("the back ends that work here are {working:?}");
        Err(Failure::new(Code::ContainmentRequired, advice, cause))
    }
}

fn mxc_remedy() -> String {
    const INSTALLERS: [(&str, &str); 5] = [
        ("apt-get", "apt-get install"),
        ("dnf", "dnf install"),
        ("zypper", "zypper install"),
        ("pacman", "pacman -S"),
        ("apk", "apk add"),
    ];
    let has =
        |program: &str| which::which_in(program, Some(format!("{SEARCH_PATH}:/sbin")), "/").is_ok();
    let is_set = |setting: &str, value: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(setting.replace('.', "/")))
            .is_ok_and(|text| text.trim() == value)
    };
    if !has("bwrap") {
        return match INSTALLERS.iter().find(|(program, _)| has(program)) {
            Some((_, install)) => {
                format!("`mxc` needs bubblewrap: run `sudo {install} bubblewrap` there.")
            }
            None => "`mxc` needs bubblewrap: install that package there.".into(),
        };
    }
    for (setting, value) in
        [("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 16384)]
    {
        if is_set(setting, "0") {
            return format!(
                "`mxc` needs user namespaces for bubblewrap: run `sudo sysctl {setting}={value}` there."
            );
        }
    }
    let general = "`mxc` needs bubblewrap with user namespaces, which AppArmor or a container can block, \
                   and Linux 5.13 or later with Landlock enabled.";
    let particular = if is_set("kernel.apparmor_restrict_unprivileged_userns", "1") {
        "Here AppArmor restricts them: install the profile `outrigger-bwrap`, which the threat model links to."
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()) {
        "This is a container: start it with `--security-opt seccomp=unconfined --security-opt \
         apparmor=unconfined --security-opt systempaths=unconfined`."
    } else {
        "`outrigger doctor` there gives the cause."
    };
    format!("{general} {particular}")
}

impl Policy {
    /// Describes the policy for a person on this machine. Fails as a launch would if none of
    /// `backends` can enforce it.
    pub fn describe(
        mut self,
        host: &Host,
        backends: &[Backend],
    ) -> Result<serde_json::Value, Failure> {
        if self.has_toolchains {
            let found = Toolchains::find(host, &self.untrusted, &host.search_path);
            self.grant(found.readable.into_iter().map(Grant::read));
        }
        self.check_node_home_hidden()?;
        let backend = Backend::choose(backends, &[], &self)?.name();
        let grant =
            |grant: &Grant| json!({"path": grant.path.to_string_lossy(), "access": grant.access});
        let grants: Vec<_> = self.grants.iter().map(grant).collect();
        let denied: Vec<_> =
            self.denied.iter().chain(&self.absent).map(|path| path.to_string_lossy()).collect();
        let git = self.protection.has_git.then(|| outrigger_trust::paths::GIT_CONTROL_FILES.into());
        let patterns = self.protection.patterns.iter().map(ToString::to_string);
        let protected: Vec<String> = git.into_iter().chain(patterns).collect();
        let network = match self.network {
            Network::None => "none",
            Network::Filtered => "filtered",
            Network::Open => "open",
        };
        Ok(
            json!({"grants": grants, "denied": denied, "protected": protected, "network": network, "backend": backend}),
        )
    }
}
