//! Connections that the profiles leave to a person: those approved beforehand, those approved for
//! the project, and asking for the rest.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};
use outrigger_sandbox::EventSender;
use outrigger_trust::Destination;
use outrigger_wire::v1::sandbox_question::Subject;
use outrigger_wire::v1::{HostRequest, SandboxDecision};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Programs try again at once, so a refusal holds for the rest of the tool call. Where no end of a
/// call is known, it holds this long.
const REFUSAL_TTL: Duration = Duration::from_secs(20);
/// Questions beyond this many are refused.
const MAX_OPEN_QUESTIONS: usize = 16;

/// A destination, and whether it is known to be private.
type ApprovalKey = (Destination, bool);

/// The approvals that a launch host keeps for one user's project.
#[derive(Clone)]
pub(crate) struct ProjectApprovals {
    /// The file has one JSON object a line, for all users and projects.
    file: PathBuf,
    user: String,
    folder: String,
}

pub(crate) struct Approvals {
    pub(crate) attendant: EventSender,
    /// These are approved beforehand, whatever their addresses.
    pub(crate) reach: Vec<Destination>,
    /// The node's own service for this launch, which no profile governs.
    pub(crate) node_service: Option<Destination>,
    /// Whether it is a host that the program itself cannot work without.
    pub(crate) is_needed: Box<dyn Fn(&Destination) -> bool + Send + Sync>,
    project: ProjectApprovals,
    /// Connections to one host that wait at the same time share a question.
    open: Mutex<HashMap<ApprovalKey, WeakShared<BoxFuture<'static, bool>>>>,
    refused: Mutex<HashMap<ApprovalKey, Instant>>,
}

impl ProjectApprovals {
    pub(crate) fn new(node_home: &Path, user: &str, folder: &Path) -> Self {
        let user = user.into();
        let folder = folder.to_string_lossy().into();
        Self { file: node_home.join("approved-hosts.jsonl"), user, folder }
    }

    fn entry(&self, (destination, is_private): &ApprovalKey) -> Value {
        let Self { user, folder, .. } = self;
        json!({"user": user, "project": folder, "destination": destination.to_string(), "private": is_private})
    }

    /// A line that cannot be read approves nothing.
    fn has(&self, request: &ApprovalKey) -> io::Result<bool> {
        let kept = match fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            other => other?,
        };
        let requested = self.entry(request);
        let kept = String::from_utf8_lossy(&kept);
        let mut entries =
            kept.trim_start_matches('\u{feff}').lines().flat_map(serde_json::from_str::<Value>);
        Ok(entries.any(|entry| entry == requested))
    }

    fn keep(&self, request: &ApprovalKey) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(&self.file)?;
        // An editor may have left the last line with no end.
        let is_open = fs::read(&self.file)?.last().is_some_and(|byte| *byte != b'\n');
        let start = if is_open { "\n" } else { "" };
        file.write_all(format!("{start}{}\n", self.entry(request)).as_bytes())
    }

    async fn on_disk<T: Default + Send + 'static>(
        &self,
        request: &ApprovalKey,
        work: fn(&Self, &ApprovalKey) -> io::Result<T>,
    ) -> T {
        let project = self.clone();
        let request = request.clone();
        let done = tokio::task::spawn_blocking(move || work(&project, &request)).await;
        done.map_err(io::Error::from).flatten().unwrap_or_else(|error| {
            tracing::warn!(%error, "the approved hosts could not be read or written");
            T::default()
        })
    }
}

impl Approvals {
    pub(crate) fn new(attendant: EventSender, project: ProjectApprovals) -> Self {
        Self {
            attendant,
            reach: Vec::new(),
            node_service: None,
            is_needed: Box::new(|_| false),
            project,
            open: Mutex::default(),
            refused: Mutex::default(),
        }
    }

    /// Dropping the future withdraws the question, unless another connection waits for it too.
    pub(super) async fn approve(&self, destination: &Destination, is_private: bool) -> bool {
        if self.reach.contains(destination) || (self.is_needed)(destination) {
            return true;
        }
        let request = (destination.clone(), is_private);
        let Some(question) = self.question(&request) else { return false };
        let is_approved = question.await;
        if !is_approved {
            self.refused.lock().insert(request, Instant::now());
        }
        is_approved
    }

    /// Joins or opens the question for a request. Returns `None` if it must not be asked now.
    fn question(&self, request: &ApprovalKey) -> Option<impl Future<Output = bool> + use<>> {
        let mut open = self.open.lock();
        let mut refused = self.refused.lock();
        refused.retain(|_, at| at.elapsed() < REFUSAL_TTL);
        open.retain(|_, weak| is_unanswered(weak));
        if let Some(question) = open.get(request).and_then(WeakShared::upgrade) {
            return Some(question);
        }
        if refused.contains_key(request) || open.len() >= MAX_OPEN_QUESTIONS {
            return None;
        }
        let question =
            ask(self.attendant.clone(), self.project.clone(), request.clone()).boxed().shared();
        open.extend(question.downgrade().map(|weak| (request.clone(), weak)));
        Some(question)
    }

    pub(super) fn is_asking(&self) -> bool {
        self.open.lock().values().any(is_unanswered)
    }

    /// Forgets the refusals of the tool call that has just ended.
    pub(super) fn settle(&self) {
        self.refused.lock().clear();
    }
}

fn is_unanswered(question: &WeakShared<BoxFuture<'static, bool>>) -> bool {
    question.upgrade().is_some_and(|answer| answer.peek().is_none())
}

async fn ask(attendant: EventSender, project: ProjectApprovals, request: ApprovalKey) -> bool {
    if project.on_disk(&request, ProjectApprovals::has).await {
        return true;
    }
    let subject =
        Subject::Host(HostRequest { destination: request.0.to_string(), private: request.1 });
    let decision = attendant.ask(subject).await;
    if decision == SandboxDecision::Project {
        project.on_disk(&request, ProjectApprovals::keep).await;
    }
    decision != SandboxDecision::Unspecified
}
