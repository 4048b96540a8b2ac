//! Checking a session's GitHub account, and keeping its token out of the log.

use outrigger_wire::Error;
use serde_json::{Value, json};

use super::Connection;
use crate::credential::Credential;
use crate::state::State;
use crate::{AUTO_MODEL, CliConfig, failure};

impl Connection {
    /// Refuses a session that is not signed in, or whose model the account lacks. The CLI would
    /// run another model in its place.
    pub(super) async fn check_account(&self, credential: &Credential) -> Result<(), Error> {
        let status = self.call("session.gitHubAuth.getStatus", json!({})).await?;
        if status["isAuthenticated"] == false {
            return Err(credential.missing());
        }
        let listed = self.call("session.model.list", json!({})).await.map_err(|error| {
            self.hooks.shared.update(State::take_model_list_failure).unwrap_or(error)
        })?;
        let models = listed["list"].as_array().into_iter().flatten();
        let offered: Vec<_> = models.filter_map(|model| model["id"].as_str()).collect();
        let CliConfig { model, host, .. } = &*self.setup;
        if model.id == AUTO_MODEL || offered.contains(&model.id.as_str()) {
            return Ok(());
        }
        let cause = format!("the account's models are: {}", offered.join(", "));
        Err(failure::unknown_model(&host.name, Some(&model.id)).noting(cause))
    }

    /// Masks the token in an error's cause, and rewords the error if the token was at fault.
    pub(super) fn explain(&self, error: Error) -> Error {
        let Some((credential, cause)) = self.credential.as_ref().zip(error.cause()) else {
            return error;
        };
        let masked = credential.mask(cause);
        credential.explain(&masked).unwrap_or_else(|| error.noting(masked))
    }

    /// Hides the token in the member of an event that becomes an error's cause.
    pub(super) fn mask_event(&self, kind: &str, data: &mut Value) {
        let member = match kind {
            "session.error" => "message",
            "subagent.failed" => "error",
            _ => return,
        };
        if let Some(credential) = &self.credential
            && let Some(Value::String(reason)) = data.get_mut(member)
        {
            *reason = credential.mask(reason);
        }
    }
}
