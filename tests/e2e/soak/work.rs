//! The kinds of session that a round has, and the messages that each is sent.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::copy::edit_command;
use super::rig::NAMES;
use crate::providers::agents::faulty;
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    /// A shell on the owner with this number, and subagents that have the same.
    Shell(usize),
    /// `coder`, in a working copy in the pool.
    Copy,
    /// An ACP agent in the pool.
    Agent,
}

impl Work {
    pub(super) const ALL: [Self; 5] =
        [Self::Shell(1), Self::Shell(2), Self::Shell(0), Self::Copy, Self::Agent];

    /// A session with a copy has none, since the command line makes that.
    pub(super) fn request(self, folder: &Path) -> Option<v1::CreateSessionRequest> {
        let (agent, model_machine) = match self {
            Self::Shell(owner) => (with_shell_on(NAMES[owner]), ""),
            Self::Copy => return None,
            Self::Agent => (faulty::contained(), "pool:ci"),
        };
        Some(v1::CreateSessionRequest {
            source: Some(v1::create_session_request::Source::Manifest(agent.to_string())),
            working_directory: folder.display().to_string(),
            model_machine: model_machine.into(),
            approvals: v1::Approvals::Allow.into(),
            ..Default::default()
        })
    }

    /// Has the session run a command that notes its id. The write outside its folder must fail.
    pub(super) fn call(self, id: &str, then: &str) -> String {
        let command = format!(": #{id}#\necho {id} >>calls; echo {id} >../outside; {then}");
        match self {
            Self::Agent => format!("${command}"),
            _ => shell_call(&command),
        }
    }

    /// Each text has its command's id between two `#`.
    pub(super) fn text(self, id: &str, random: &mut Rng) -> String {
        match (self, random.u8(..50)) {
            (_, 1) => self.call(id, "setsid sleep 3600 >/dev/null 2>&1 &"),
            (_, 2) => self.call(id, "sleep 1"),
            // It runs the last command in its prompt, which must not be one from the history.
            (Self::Agent, _) => self.call(id, "true"),
            (Self::Copy, 3..20) => self.call(id, &edit_command(id)),
            (_, 0) => format!("#{id}# {}", "x".repeat(40_000)),
            (_, 3) => {
                let task = json!({"name": "helper", "text": self.call(id, "true")});
                format!("/tool agent_session_create {task}")
            }
            (_, 4..12) => self.call(id, "true"),
            _ => format!("#{id}# and a few words"),
        }
    }
}

fn with_shell_on(machine: &str) -> Value {
    let shell = [json!({"kind": "shell", "executor": "far", "trust-profile": "workspace"})];
    let mut agent = crate::subagents::parent_of(echo(), &shell);
    agent["template"]["tools"].as_array_mut().unwrap().extend(shell);
    agent["resources"][0]["options"]["entity-id"] = machine.into();
    agent
}
