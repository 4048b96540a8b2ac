//! What the CLI signs in to GitHub with, and the errors that say what is wrong with it.

use outrigger_manifest::placeholder;
use outrigger_wire::{Code, Error, Operation};

use crate::CliConfig;

const DEFAULT_SECRET: &str = "GITHUB_TOKEN";
const CLASSIC_PREFIX: &str = "ghp_";
/// This replaces a secret in the log.
pub(crate) const MASK: &str = "[hidden]";

/// It has no `Debug`, since it holds the token.
pub(crate) struct Credential {
    source: Source,
    token: Option<String>,
    machine: String,
}

#[derive(Clone, Copy)]
enum Source {
    ApiKey,
    DefaultSecret,
    /// The CLI uses the sign-in in its home, if it has one.
    SignIn,
    /// Like `SignIn`, but for a guest, who may not use the machine's secrets.
    GuestSignIn,
}

impl Credential {
    /// Reads the current token, and refuses one that Copilot cannot use. Returns `None` for a model
    /// with an endpoint.
    pub(crate) fn read(
        CliConfig { model, host, github, .. }: &CliConfig,
    ) -> Result<Option<Self>, Error> {
        if github.is_none() {
            return Ok(None);
        }
        let (source, token) = match &model.api_key {
            Some(key) => (Source::ApiKey, placeholder::expand(key, &host.variables)?),
            None => match (host.variables)(DEFAULT_SECRET) {
                Ok(token) if !token.trim().is_empty() => (Source::DefaultSecret, token),
                Err(error) if error.code() == Code::Unauthorized => {
                    (Source::GuestSignIn, String::new())
                }
                Err(error) if error.code() != Code::LaunchFailed => return Err(error),
                _ => (Source::SignIn, String::new()),
            },
        };
        let token = Some(token.trim().to_owned()).filter(|token| !token.is_empty());
        let credential = Self { source, token, machine: host.name.clone() };
        if credential.token().is_some_and(|token| token.starts_with(CLASSIC_PREFIX)) {
            let name = credential.name();
            let machine = &credential.machine;
            return Err(credential.unauthorized(format!(
                "Copilot does not take classic tokens (`{CLASSIC_PREFIX}`), and {name} on `{machine}` is one."
            )));
        }
        Ok(Some(credential))
    }

    pub(crate) fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        self.token().map_or_else(|| text.into(), |token| text.replace(token, MASK))
    }

    /// The error for a CLI that has neither a token nor a sign-in.
    pub(crate) fn missing(&self) -> Error {
        self.unauthorized(format!("Copilot on `{}` has no GitHub token.", self.machine))
    }

    /// The error for a 401 from GitHub.
    pub(crate) fn rejected(&self) -> Error {
        let name = self.name();
        let machine = &self.machine;
        self.unauthorized(format!(
            "GitHub rejected {name} on `{machine}`: it is wrong, expired, revoked or for another `GH_HOST`."
        ))
    }

    /// The error for a 403 from GitHub.
    pub(crate) fn forbidden(&self) -> Error {
        let name = self.name();
        let machine = &self.machine;
        let message = format!(
            "GitHub does not let {name} on `{machine}` use Copilot or this model. A fine-grained \
             token needs the Copilot Requests permission, and its account needs a Copilot plan \
             whose policies allow the CLI and the model."
        );
        Operation::Model.error(Code::Unauthorized, message)
    }

    /// Interprets the CLI's reason for not opening a session, if it is about signing in. The CLI
    /// calls GitHub's API by itself, so its message is the only evidence.
    pub(crate) fn explain(&self, reason: &str) -> Option<Error> {
        const MARKERS: [&str; 2] = ["token validation failed", "Authentication failed"];
        if !MARKERS.iter().any(|marker| reason.contains(marker)) {
            return None;
        }
        let has_status = |status: u16| {
            [format!(": {status} "), format!("({status})")]
                .iter()
                .any(|marker| reason.contains(marker))
        };
        let error = if has_status(401) {
            self.rejected()
        } else if has_status(403) && !reason.contains("rate limit") {
            self.forbidden()
        } else {
            let name = self.name();
            let machine = &self.machine;
            let message = format!(
                "Copilot on `{machine}` got no usable answer when it asked GitHub about {name}. \
                 Check that the machine and Copilot's trust profile let it reach `api.github.com`, \
                 or `api.TENANT.ghe.com`, and send the message again."
            );
            Operation::Model.error(Code::Unavailable, message)
        };
        Some(error.noting(self.mask(reason)))
    }

    fn name(&self) -> &'static str {
        match self.source {
            Source::ApiKey => "the token in the model's `apiKey`",
            Source::DefaultSecret => "the token `GITHUB_TOKEN`",
            Source::SignIn | Source::GuestSignIn => "the token of the CLI's sign-in",
        }
    }

    fn unauthorized(&self, problem: String) -> Error {
        let remedy = match self.source {
            Source::ApiKey => {
                "Have `apiKey` name a secret there that holds a fine-grained token with the Copilot Requests permission."
            }
            Source::DefaultSecret | Source::SignIn => {
                "Run `outrigger secret set GITHUB_TOKEN` there, and give it a fine-grained token with the Copilot Requests permission."
            }
            Source::GuestSignIn => {
                "That machine does not let you use its `GITHUB_TOKEN`, so run the model on one of your own."
            }
        };
        Operation::Model.error(Code::Unauthorized, format!("{problem} {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reasons are those of CLI 1.0.102.
    #[test]
    fn a_failure_to_sign_in_is_classified_by_its_status() {
        let credential = Credential { source: Source::SignIn, token: None, machine: "m".into() };
        let message =
            |reason| credential.explain(reason).map(|error| error.members().message.clone());
        for (reason, expected) in [
            (
                "Authentication failed: Failed to fetch PAT user login (401): GitHub returned",
                "rejected",
            ),
            (
                "GitHub token validation failed: Failed to fetch Copilot user info: 403 Forbidden",
                "does not let",
            ),
            (
                "GitHub token validation failed: Failed to fetch Copilot user info: 503 Service",
                "no usable answer",
            ),
            (
                "GitHub token validation failed: network fetch failed: request failed",
                "no usable answer",
            ),
        ] {
            assert!(message(reason).unwrap().contains(expected), "{reason}");
        }
        assert_eq!(message("Session not found (401)"), None);
    }
}
