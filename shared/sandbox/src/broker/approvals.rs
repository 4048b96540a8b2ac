//! System calls that wait for a person's approval, and recent decisions.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::Pid;

use super::listener::{Listener, Notification};
use super::task::Task;
use crate::control::{Question, Report};
use crate::protection::{ApprovalNeeded, Rules};

/// One command makes several calls for one change, so an answer holds for the rest of the tool call.
/// Where no end of a call is known, it holds this long.
const DECISION_TTL: Duration = Duration::from_secs(10);
/// Questions beyond this many are refused.
const MAX_OPEN_QUESTIONS: usize = 16;
/// The limit applies to each tool call, or to each [`DECISION_TTL`].
const MAX_NOTICES: usize = 8;

#[derive(Default)]
pub(super) struct Approvals {
    open: Vec<OpenQuestion>,
    decided: Vec<Decision>,
    last_id: u64,
    noticed: BTreeSet<String>,
    noticed_since: Option<Instant>,
    /// These have yet to be sent to the launcher.
    pub(super) reports: Vec<Report>,
}

/// A process's request to change something in one protected file or folder.
#[derive(Clone, PartialEq)]
struct ChangeKey {
    process: Pid,
    scope: String,
    details: String,
}

struct OpenQuestion {
    id: u64,
    key: ChangeKey,
    waiting: Vec<Notification>,
}

struct Decision {
    key: ChangeKey,
    is_allowed: bool,
    at: Instant,
}

impl Approvals {
    /// Returns true if the change is approved, and false if the call now waits for an answer.
    pub(super) fn check(
        &mut self,
        task: &Task<'_>,
        approval_needed: &ApprovalNeeded,
        rules: &Rules,
    ) -> Result<bool, Errno> {
        let path = rules.name(&approval_needed.path);
        let scope = rules.name(&approval_needed.scope);
        let key =
            ChangeKey { process: task.process()?, scope, details: approval_needed.details.clone() };
        self.decided.retain(|decision| decision.at.elapsed() < DECISION_TTL);
        let decided = self
            .decided
            .iter()
            .find(|decision| decision.key == key)
            .map(|decision| decision.is_allowed);
        if decided == Some(true) {
            return Ok(true);
        }
        if decided == Some(false) || self.open.len() >= MAX_OPEN_QUESTIONS {
            self.notify(format!(
                "The sandbox protects `{}`, which other programs run or obey without asking, and the \
                 change was not approved. The user can make it, or approve it in an attached \
                 session; `--yes` does not.",
                key.scope
            ));
            return Err(Errno::PERM);
        }
        match self.open.iter_mut().find(|open| open.key == key) {
            Some(open) => open.waiting.push(task.notification),
            None => {
                self.last_id += 1;
                let ChangeKey { scope, details, .. } = key.clone();
                let question = Question { path, scope, program: task.program().into(), details };
                self.reports.push(Report::Question { id: self.last_id, question });
                self.open.push(OpenQuestion {
                    id: self.last_id,
                    key,
                    waiting: vec![task.notification],
                });
            }
        }
        Ok(false)
    }

    /// Returns the calls that waited, which must be checked again.
    pub(super) fn answer(&mut self, id: u64, is_allowed: bool) -> Vec<Notification> {
        let Some(open) = self.open.extract_if(.., |open| open.id == id).next() else {
            return Vec::new();
        };
        self.decided.push(Decision { key: open.key, is_allowed, at: Instant::now() });
        open.waiting
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.open.is_empty()
    }

    /// Withdraws the questions of processes that have been killed.
    pub(super) fn forget_dead(&mut self, listener: &Listener) {
        for open in &mut self.open {
            open.waiting.retain(|call| listener.is_waiting(call.id));
        }
        let dead = self.open.extract_if(.., |open| open.waiting.is_empty());
        self.reports.extend(dead.map(|open| Report::Withdrawn(open.id)));
    }

    /// Forgets the decisions and notices of the tool call that has just ended.
    pub(super) fn settle(&mut self) {
        self.decided.clear();
        self.noticed.clear();
        self.reports.push(Report::Settled);
    }

    /// Queues a notice of a refusal, unless the same one was sent recently.
    pub(super) fn notify(&mut self, text: String) {
        if self.noticed_since.is_none_or(|since| since.elapsed() > DECISION_TTL) {
            self.noticed.clear();
            self.noticed_since = Some(Instant::now());
        }
        if self.noticed.len() < MAX_NOTICES && self.noticed.insert(text.clone()) {
            self.reports.push(Report::Notice { text, is_important: false });
        }
    }
}
