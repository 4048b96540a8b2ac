//! The user's side of a working copy: `push` and `pull`. All that the other side sends is hostile.

mod history;
mod project;
mod pull;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_client::Client;
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{CopyOrigin, MergeResult, Skipped, SyncOperation, SyncState};
use outrigger_wire::{Code, Error, Operation, blocking};

pub(crate) use self::history::COPIED_SETTINGS;
pub use self::project::{Project, ask_for_copy};
pub use self::pull::{PulledBranch, Reviewer};
use crate::object::ObjectId;
use crate::scan::{Coverage, Scope};
use crate::snapshot::Policy;
use crate::store::Store;
use crate::threads::side_by_side;
use crate::transfer::{Check, Link, Progress};
use crate::{Result, Storage, project_key};

/// How long an exchange is tried again while nothing crosses.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The folder on this machine from which a session's copy was made.
#[derive(Clone)]
pub struct Origin {
    pub client: Client,
    pub session_id: String,
    pub storage: Storage,
    pub machine_id: String,
    /// A folder to use in place of the one that the session names.
    pub folder: Option<PathBuf>,
    /// It is told how many bytes have crossed, and about how many will.
    pub progress: Progress,
}

pub struct Pushed {
    /// The push has made the copy.
    pub is_first: bool,
    pub result: MergeResult,
    pub skipped: Skipped,
    pub bytes: u64,
}

/// One attempt at an exchange.
struct Exchange {
    link: Link,
    project: Project,
    scope: Scope,
    store: Store,
    /// The profiles under which the session's tools run.
    trust_profiles: Vec<String>,
}

impl Origin {
    /// Sends the folder's changes to the copy, or makes the copy if there is none.
    pub async fn push(&self, leave_markers: bool) -> Result<Pushed, Error> {
        self.exchange(SyncOperation::Push, move |exchange| exchange.push(leave_markers)).await
    }

    /// Merges the copy's changes into the folder.
    pub async fn pull(
        &self,
        leave_markers: bool,
        reviewer: Arc<dyn Reviewer>,
    ) -> Result<MergeResult, Error> {
        self.exchange(SyncOperation::Pull, move |exchange| exchange.pull(leave_markers, &*reviewer))
            .await
    }

    /// Makes a branch of the commits that the copy has checked out, or moves one forward.
    pub async fn pull_branch(
        &self,
        name: String,
        reviewer: Arc<dyn Reviewer>,
    ) -> Result<PulledBranch, Error> {
        self.exchange(SyncOperation::PullBranch, move |exchange| {
            exchange.pull_branch(&name, &*reviewer)
        })
        .await
    }

    /// Runs an exchange, and again after a cut.
    async fn exchange<T: Send + 'static>(
        &self,
        operation: SyncOperation,
        work: impl Fn(&mut Exchange) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let work = Arc::new(work);
        let mut give_up = None;
        loop {
            let attempt = async {
                let (origin, sender, receiver) =
                    self.client.sync(&self.session_id, operation).await?;
                let mut link =
                    Link::new(sender, receiver, &self.client.owner_name(&self.session_id));
                link.progress = self.progress.clone();
                let (this, work) = (self.clone(), work.clone());
                blocking(move || {
                    let mut exchange = this.open(origin, link)?;
                    Ok((work(&mut exchange).map_err(Error::from), exchange.link.bytes))
                })
                .await
            };
            let (outcome, bytes) = attempt.await.unwrap_or_else(|error| (Err(error), 0));
            if bytes > 0 {
                give_up = Some(Instant::now() + PATIENCE);
            }
            match outcome {
                Err(error)
                    if error.members().retryable
                        && give_up.is_some_and(|at| Instant::now() < at) =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                ended => return ended,
            }
        }
    }

    fn open(&self, origin: CopyOrigin, link: Link) -> Result<Exchange> {
        let CopyOrigin { machine_id, machine_name, directory, copy, trust_profiles } = origin;
        let copy = copy.unwrap_or_default();
        if self.folder.is_none() && machine_id != self.machine_id {
            let message = format!(
                "The copy was made from a folder on `{machine_name}`. Run this there, or name a folder here with `--cwd`."
            );
            return Err(Operation::Mutate.error(Code::InvalidRequest, message).into());
        }
        let project =
            Project::at(self.folder.as_deref().unwrap_or(Path::new(&directory)), &copy.subfolder)?;
        let scope = project.scope(copy.include, &self.storage);
        let store = self.storage.project_store(&project_key(&self.machine_id, &scope.top))?;
        Ok(Exchange { link, project, scope, store, trust_profiles })
    }
}

impl Exchange {
    fn push(&mut self, leave_markers: bool) -> Result<Pushed> {
        let base = self.link.receive_state()?.base;
        let policy = Policy::unlimited(Coverage::UsersProject);
        let Self { link, scope, store, .. } = self;
        let (repositories, snapshot) = side_by_side(
            || if base.is_empty() { history::send_all(link, scope, store) } else { Ok(Vec::new()) },
            || store.snapshot(scope, policy),
        )?;
        let current = snapshot.commit.to_wire();
        let state = SyncState { current, repositories, leave_markers, ..Default::default() };
        let mut known = None;
        if !base.is_empty() {
            known = self.store.git.commit_named(&ObjectId::from_wire(&base)?.to_string())?;
        }
        let ids = self.store.git.objects(&[snapshot.commit], known)?;
        self.link.send_objects(&self.store.git, &ids, Check::Size(u64::MAX))?;
        self.link.send(Kind::State(state))?;
        let result = self.link.receive_result()?;
        Ok(Pushed {
            is_first: base.is_empty(),
            result,
            skipped: snapshot.skipped.to_wire(),
            bytes: self.link.bytes,
        })
    }
}
