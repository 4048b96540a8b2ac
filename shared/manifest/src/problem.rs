//! What is wrong with a file, and where.

use std::fmt;

use outrigger_wire::{Code, Error, Operation};

/// A fault in a document, or a warning about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub code: Code,
    /// The member's path, such as `template.tools[0].kind`. Empty for the whole document.
    pub member: String,
    /// What is wrong and how to mend it, in our own words.
    pub advice: String,
    /// The parser's own message. It may quote the document, so it stays on this machine.
    pub detail: Option<String>,
}

impl Problem {
    pub fn invalid(member: &str, advice: impl Into<String>) -> Self {
        Self {
            code: Code::InvalidRequest,
            member: member.into(),
            advice: advice.into(),
            detail: None,
        }
    }

    /// The member is valid, but `what` is beyond this version.
    pub fn unsupported(member: &str, what: &str) -> Self {
        let advice = format!("this version does not support {what}");
        Self { code: Code::Unsupported, ..Self::invalid(member, advice) }
    }

    pub(crate) fn too_large(limit: &str) -> Self {
        let advice = format!("is over the limit of {limit}");
        Self { code: Code::LimitExceeded, ..Self::invalid("", advice) }
    }

    pub fn detailed(self, detail: impl fmt::Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    /// Prefixes the member's path with `parent`.
    pub fn within(self, parent: &str) -> Self {
        Self { member: join(parent, &self.member), ..self }
    }

    /// Converts the problem to an error about `subject`, such as a file's name or "The manifest".
    pub fn about(self, subject: &str, operation: Operation) -> Error {
        // "The manifest: `manifest`: ..." would name the same thing twice.
        let repeats_subject = subject.strip_prefix("The ") == Some(&self.member);
        let what = if repeats_subject { self.advice.clone() } else { self.to_string() };
        let error = operation.error(self.code, format!("{subject}: {what}."));
        match self.detail {
            Some(detail) => error.noting(detail),
            None => error,
        }
    }
}

pub(crate) fn all_within(problems: Vec<Problem>, parent: &str) -> impl Iterator<Item = Problem> {
    problems.into_iter().map(move |problem| problem.within(parent))
}

pub(crate) fn join(parent: &str, member: &str) -> String {
    let dot = if parent.is_empty() || member.is_empty() { "" } else { "." };
    format!("{parent}{dot}{member}")
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.member.is_empty() {
            write!(f, "`{}`: ", self.member)?;
        }
        f.write_str(&self.advice)
    }
}

impl std::error::Error for Problem {}
