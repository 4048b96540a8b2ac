//! A sandbox's questions in words, which are the same wherever a person is asked.

use crate::v1::sandbox_question::Subject;
use crate::v1::{ChangeRequest, HostRequest, Limits};

/// In the `_meta` of a built-in tool's result: the call did nothing, since it needs an approval. Its
/// value is one of the reasons below.
pub const NEEDS_APPROVAL: &str = "outrigger/needs-approval";
/// In the `_meta` of a call: `true` if a person has approved it.
pub const APPROVED: &str = "outrigger/approved";
/// In the `_meta` of a file tool's call: when an earlier run of the session was last active, in
/// milliseconds since 1970.
pub const LAST_ACTIVE: &str = "outrigger/last-active";
/// In the `_meta` of a `read_file` of `.`: the result is a survey of the project. Its structured
/// content has the text `facts`, and the paths of `instructions` and `skills`.
pub const SURVEY: &str = "outrigger/survey";
/// In the `_meta` of a `glob`: `pattern` is part of a path that a person has typed, and the result
/// has the best matches, one to a line.
pub const COMPLETE: &str = "outrigger/complete";
/// In the `_meta` of a file tool's failure: there is no file at the path.
pub const NO_FILE: &str = "outrigger/no-file";
/// In the `_meta` of the shell's progress: what the command has printed since the last report.
pub const OUTPUT: &str = "outrigger/output";
pub const READS_SECRETS: &str = "reads-secrets";
pub const DELETES_FOLDER: &str = "deletes-folder";

impl Subject {
    /// `asker` names who waits, such as "`shell` on `laptop`".
    pub fn prompt(&self, asker: &str) -> String {
        match self {
            Self::Host(HostRequest { destination, private: false }) => {
                format!("Allow {asker} to connect to {destination}?")
            }
            Self::Host(HostRequest { destination, private: true }) => format!(
                "Allow {asker} to connect to {destination}? It is on that machine itself, or on a private network."
            ),
            Self::Change(ChangeRequest { path, scope, program, details }) => {
                let rest = if path == scope {
                    String::new()
                } else {
                    format!(", and the rest of `{scope}`")
                };
                let question = format!(
                    "Allow `{program}`, in {asker}, to change `{path}`{rest}? Programs outside the sandbox run or obey what is there."
                );
                if details.is_empty() { question } else { format!("{question}\n{details}") }
            }
        }
    }

    /// What an approval for a whole session covers.
    pub fn scope(&self) -> [String; 3] {
        match self.clone() {
            Self::Host(it) => ["host".into(), it.destination, it.private.to_string()],
            Self::Change(it) => ["change".into(), it.scope, it.details],
        }
    }

    /// Returns whether only a person may approve it, and `--yes` may not.
    pub fn needs_person(&self) -> bool {
        !matches!(self, Self::Host(HostRequest { private: false, .. }))
    }

    /// Returns whether its launch host can keep an approval for the project.
    pub fn can_be_kept(&self) -> bool {
        matches!(self, Self::Host(_))
    }
}

impl std::fmt::Display for Limits {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} MiB by {}, ", self.memory_bytes >> 20, self.memory_enforced_by)?;
        write!(out, "{} processes by {}", self.processes, self.processes_enforced_by)?;
        if self.cpus > 0.0 {
            write!(out, ", {} CPUs by {}", self.cpus, self.cpus_enforced_by)
        } else {
            Ok(())
        }
    }
}
