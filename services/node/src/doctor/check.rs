//! One finding, and how it is shown.

use std::fmt;

use serde::Serialize;

use crate::error::{NodeError, Result};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Note,
    Warning,
    /// `doctor` exits with a failure.
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    check: String,
    pub status: Status,
    pub(super) detail: String,
    remedy: Option<String>,
}

impl Status {
    pub(super) fn of(self, check: &str, detail: impl Into<String>) -> Check {
        Check { check: check.into(), status: self, detail: detail.into(), remedy: None }
    }
}

impl Check {
    /// Adds a remedy, unless the check is `ok`.
    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: (self.status != Status::Ok).then(|| remedy.into()), ..self }
    }

    /// Turns a local error into a failed check: its cause is the detail, and its message the
    /// remedy.
    pub(super) fn from_error(check: &str, error: NodeError) -> Result<Self> {
        let (cause, message) = match error {
            NodeError::Own { message, cause, .. } => (cause.unwrap_or_default(), message),
            NodeError::Local(error) => {
                (error.cause().unwrap_or_default().into(), error.members().message.clone())
            }
            other => return Err(other),
        };
        Ok(Status::Failed.of(check, cause.trim_end()).remedy(message))
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = format!("{:?}", self.status).to_lowercase();
        let lines: Vec<_> = self.detail.lines().chain(self.remedy.as_deref()).collect();
        write!(out, "{status:9}{}: {}", self.check, lines.join(&format!("\n{:9}", "")))
    }
}
