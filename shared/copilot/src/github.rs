//! Which GitHub serves the models: github.com, or one tenant of ghe.com with data residency.

use outrigger_wire::{Code, Error, Operation};
use url::Url;

/// The variables that choose the host, in the order in which the CLI reads them.
const VARIABLES: [&str; 2] = ["COPILOT_GH_HOST", "GH_HOST"];
const PUBLIC_HOST: &str = "github.com";
/// The path that lists an account's models.
pub(crate) const MODEL_LIST_PATH: &str = "/models";
/// The last three choose a model for the id `auto`.
const MODEL_PATHS: [&str; 7] = [
    "/chat/completions",
    "/responses",
    "/v1/messages",
    MODEL_LIST_PATH,
    "/auto",
    "/models/session",
    "/models/session/intent",
];

/// `github.com` or `TENANT.ghe.com`, in lower case.
#[derive(Clone, Debug)]
pub struct GitHubHost(String);

impl GitHubHost {
    /// Reads the node's environment. A host that is neither kind is refused, so that a mistyped
    /// tenant never falls back to github.com.
    pub fn from_environment(
        variable: impl Fn(&str) -> Option<String>,
        machine: &str,
    ) -> Result<Self, Error> {
        let set = |name| Some((name, variable(name).filter(|value| !value.trim().is_empty())?));
        let Some((name, value)) = VARIABLES.into_iter().find_map(set) else {
            return Ok(Self(PUBLIC_HOST.into()));
        };
        Self::parse(&value).ok_or_else(|| {
            let message = format!(
                "`{name}` on `{machine}` is neither `github.com` nor `TENANT.ghe.com`, and Copilot \
                 works only with those. Set `COPILOT_GH_HOST` to one of them, and restart that node."
            );
            Operation::Model.error(Code::LaunchFailed, message).noting(value)
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let host = text.strip_prefix("https://").unwrap_or(&text).trim_end_matches('/');
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let is_tenant = host.strip_suffix(".ghe.com").is_some_and(is_label);
        (host == PUBLIC_HOST || is_tenant).then(|| Self(host.into()))
    }

    /// The variable that has the CLI use this host, whatever else its environment holds.
    pub fn variable(&self) -> (String, String) {
        (VARIABLES[0].into(), self.0.clone())
    }

    /// Whether the CLI must reach this host in order to use its token.
    pub fn is_api(&self, host: &str) -> bool {
        host.strip_prefix("api.") == Some(&self.0)
    }

    /// Whether the URL is one of this host's model paths. A tenant's requests go nowhere else, not
    /// even to the servers of github.com.
    pub(crate) fn serves(&self, url: &Url) -> bool {
        let is_model_host = |domain: &str| match self.0.as_str() {
            PUBLIC_HOST => domain.ends_with(".githubcopilot.com"),
            tenant => domain.strip_prefix("copilot-api.") == Some(tenant),
        };
        url.scheme() == "https"
            && url.port().is_none()
            && url.username().is_empty()
            && url.domain().is_some_and(is_model_host)
            && MODEL_PATHS.contains(&url.path())
    }
}

/// These tests open no connection.
#[cfg(test)]
mod tests {
    use super::*;

    fn host(variables: &[(&str, &str)]) -> Result<GitHubHost, Error> {
        let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.into());
        GitHubHost::from_environment(variable, "m")
    }

    #[test]
    fn by_default_only_the_model_paths_of_github_com_are_served() {
        let serves = |url| host(&[]).unwrap().serves(&Url::parse(url).unwrap());
        assert!(serves("https://api.individual.githubcopilot.com/chat/completions"));
        for url in [
            "http://api.githubcopilot.com/models",
            "https://api.githubcopilot.com:8443/models",
            "https://api.githubcopilot.com.example.com/models",
            "https://notgithubcopilot.com/models",
            "https://api.githubcopilot.com/models/../mcp",
            "https://api.githubcopilot.com/models/some-model/policy",
            "https://copilot-api.acme.ghe.com/models",
        ] {
            assert!(!serves(url), "{url}");
        }
    }

    #[test]
    fn a_tenant_is_served_by_its_own_host_alone() {
        for text in ["acme.ghe.com", "https://Acme.ghe.com/"] {
            let tenant = host(&[("GH_HOST", text)]).unwrap();
            let serves = |name| tenant.serves(&format!("https://{name}/models").parse().unwrap());
            assert!(serves("copilot-api.acme.ghe.com"));
            for name in [
                "copilot-api.other.ghe.com",
                "copilot-api.x.acme.ghe.com",
                "copilot-api.acme.ghe.com.example.com",
                "api.acme.ghe.com",
                "api.githubcopilot.com",
            ] {
                assert!(!serves(name), "{name}");
            }
        }
    }

    #[test]
    fn any_other_host_is_refused_unless_copilots_own_variable_overrides_it() {
        for text in ["git.example.com", "ghe.com", ".ghe.com", "a.b.ghe.com", "http://acme.ghe.com"]
        {
            let error = host(&[("GH_HOST", text)]).unwrap_err();
            assert!(error.members().message.starts_with("`GH_HOST` on `m`"), "{text}");
            let both = [("GH_HOST", text), ("COPILOT_GH_HOST", "github.com")];
            assert_eq!(host(&both).unwrap().0, "github.com");
        }
    }
}
