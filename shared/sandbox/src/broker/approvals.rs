//! The calls that wait for a person, and what has been decided.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::Pid;

use super::listener::{Listener, Notification};
use super::task::Task;
use crate::control::{Question, Report};
use crate::protection::{Concern, Rules};

/// One command makes several calls for one change, so an answer holds for the rest of the tool call.
/// Where no end of a call is known, it holds this long.
const TERM: Duration = Duration::from_secs(10);
/// Any more are refused.
const OPEN_QUESTIONS: usize = 16;
/// For one tool call, or one term.
const NOTICES: usize = 8;

#[derive(Default)]
pub(super) struct Approvals {
    open: Vec<Open>,
    decided: Vec<Decided>,
    last_id: u64,
    noticed: BTreeSet<String>,
    noticed_since: Option<Instant>,
    /// For the launcher.
    pub(super) reports: Vec<Report>,
}

/// A process's wish to change something in one protected file or folder.
#[derive(Clone, PartialEq)]
struct Subject {
    process: Pid,
    scope: String,
    details: String,
}

struct Open {
    id: u64,
    subject: Subject,
    waiting: Vec<Notification>,
}

struct Decided {
    subject: Subject,
    is_allowed: bool,
    at: Instant,
}

impl Approvals {
    /// True if the change is approved, and false if the call now waits for an answer.
    pub(super) fn check(
        &mut self,
        task: &Task<'_>,
        concern: &Concern,
        rules: &Rules,
    ) -> Result<bool, Errno> {
        let (path, scope) = (rules.name(&concern.path), rules.name(&concern.scope));
        let subject = Subject { process: task.process()?, scope, details: concern.details.clone() };
        self.decided.retain(|it| it.at.elapsed() < TERM);
        let decided = self.decided.iter().find(|it| it.subject == subject).map(|it| it.is_allowed);
        if decided == Some(true) {
            return Ok(true);
        }
        if decided == Some(false) || self.open.len() >= OPEN_QUESTIONS {
            self.notify(format!(
                "The sandbox protects `{}`, which other programs run or obey without asking, and the \
                 change was not approved. The user can make it, or approve it in an attached \
                 session; `--yes` does not.",
                subject.scope
            ));
            return Err(Errno::PERM);
        }
        match self.open.iter_mut().find(|it| it.subject == subject) {
            Some(open) => open.waiting.push(task.notification),
            None => {
                self.last_id += 1;
                let Subject { scope, details, .. } = subject.clone();
                let question = Question { path, scope, program: task.program().into(), details };
                self.reports.push(Report::Question { id: self.last_id, question });
                self.open.push(Open {
                    id: self.last_id,
                    subject,
                    waiting: vec![task.notification],
                });
            }
        }
        Ok(false)
    }

    /// Gives the calls that waited, which are to be judged again.
    pub(super) fn answer(&mut self, id: u64, is_allowed: bool) -> Vec<Notification> {
        let Some(open) = self.open.extract_if(.., |it| it.id == id).next() else {
            return Vec::new();
        };
        self.decided.push(Decided { subject: open.subject, is_allowed, at: Instant::now() });
        open.waiting
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.open.is_empty()
    }

    /// Withdraws the questions of processes that have been killed.
    pub(super) fn forget_dead(&mut self, listener: &Listener) {
        for open in &mut self.open {
            open.waiting.retain(|it| listener.is_waiting(it.id));
        }
        let dead = self.open.extract_if(.., |it| it.waiting.is_empty());
        self.reports.extend(dead.map(|it| Report::Withdrawn(it.id)));
    }

    /// A tool call has ended.
    pub(super) fn settle(&mut self) {
        self.decided.clear();
        self.noticed.clear();
        self.reports.push(Report::Settled);
    }

    /// Says why something was refused, unless that has just been said.
    pub(super) fn notify(&mut self, text: String) {
        if self.noticed_since.is_none_or(|since| since.elapsed() > TERM) {
            (self.noticed, self.noticed_since) = (BTreeSet::new(), Some(Instant::now()));
        }
        if self.noticed.len() < NOTICES && self.noticed.insert(text.clone()) {
            self.reports.push(Report::Notice { text, is_important: false });
        }
    }
}
