//! Calls to the owner. They run alongside the screen, which applies their results later.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_client::{Attachment, Client};
use outrigger_fleet::slash::Reply;
use outrigger_viewer::changes::Changes;
use outrigger_viewer::commands::Suggestion;
use outrigger_viewer::intent::Intent;
use outrigger_wire::Error;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{AttachIntent, AttachRequest, HistoryItem, SessionState, SessionStatus};
use tokio::sync::Mutex;

const MAX_JOBS: usize = 256;
/// A lost connection is shown after this long. The feed keeps trying.
const ATTACH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Jobs {
    running: FuturesUnordered<LocalBoxFuture<'static, JobResult>>,
    /// The text of each unfinished job from [`Jobs::add_in_order`], oldest first.
    pub(crate) unsent: VecDeque<String>,
    send_lock: Arc<Mutex<()>>,
}

pub(crate) enum JobResult {
    Command(Result<(), Error>),
    /// The result for the first text of [`Jobs::unsent`]: whether the files of `--attach` went with it.
    Sent(Result<bool, Error>),
    Answered {
        question_id: String,
        answer: Intent,
        result: Result<(), Error>,
    },
    Changes(Result<Changes, Error>),
    /// What a command that was typed as this text has given.
    Slash(String, Result<Reply, Error>),
    /// The files that complete this text.
    Completions(String, Vec<Suggestion>),
    /// The attachment to a fork, in which the person goes on.
    Forked(Result<Box<Attachment>, Error>),
    Older(String, Result<Vec<HistoryItem>, Error>),
    Attached(String, Result<Box<Attachment>, Error>),
}

impl Jobs {
    pub(crate) async fn next(&mut self) -> Option<JobResult> {
        self.running.next().await
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.running.len() >= MAX_JOBS
    }

    pub(crate) fn add(&mut self, job: impl Future<Output = JobResult> + 'static) {
        self.running.push(job.boxed_local());
    }

    /// Adds a job that sends `text`. Such jobs run one at a time, so messages keep their order.
    pub(crate) fn add_in_order(
        &mut self,
        text: String,
        sending: impl Future<Output = Result<bool, Error>> + 'static,
    ) {
        self.unsent.push_back(text);
        self.add(self.in_order(sending).map(JobResult::Sent));
    }

    /// Makes work wait for all that was passed here before it.
    pub(crate) fn in_order<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let send_lock = self.send_lock.clone();
        async move {
            let _guard = send_lock.lock().await;
            work.await
        }
    }
}

/// Input goes to the session as it is now. Any other command is checked against what was `seen`.
///
/// The status is read first, so that if the owner is down the command fails at once, and unsent.
pub(crate) async fn apply(
    client: Client,
    seen: SessionStatus,
    command: Command,
) -> Result<(), Error> {
    let now = client.status(&seen.session_id).await?;
    let status = match command {
        Command::EnqueueInput(_) => now,
        _ => SessionStatus { command_count: now.command_count, ..seen },
    };
    client.command(&status, command).await.map(drop)
}

/// Attaches to a session for the terminal UI, and starts it if it is stopped.
pub async fn attach(client: &Client, id: &str) -> Result<Attachment, Error> {
    attach_with_intent(client, id, AttachIntent::StartOrAttach).await
}

/// Like [`attach`], but also for a subagent, which only its parent can start.
pub(crate) async fn open(client: Client, id: &str) -> Result<Attachment, Error> {
    let client = client.with_patience(ATTACH_PATIENCE);
    let status = client.status(id).await?;
    if status.parent_session_id.is_empty() {
        return attach(&client, id).await;
    }
    if status.state() != SessionState::Running {
        let parent = client.status(&status.parent_session_id).await?;
        client.command(&parent, Intent::OpenSubagent { session_id: id.into() }.into()).await?;
    }
    attach_with_intent(&client, id, AttachIntent::Attach).await
}

async fn attach_with_intent(
    client: &Client,
    id: &str,
    intent: AttachIntent,
) -> Result<Attachment, Error> {
    let request = AttachRequest {
        session_id: id.into(),
        intent: intent.into(),
        interactive: true,
        ..Default::default()
    };
    client.clone().with_patience(ATTACH_PATIENCE).attach_with(request).await
}
