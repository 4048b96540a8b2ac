//! A task that reads a session's frames, whatever the screen and the commands are doing, and hands
//! on what they come to in batches.

use std::pin::pin;
use std::time::Duration;

use outrigger_client::{Attachment, Client};
use outrigger_wire::Error;
use outrigger_wire::v1::{Frame, HistoryItem, Snapshot, frame};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// The frames of this long make one batch.
const BATCH: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(500);

pub(super) enum News {
    Batch(Box<Batch>),
    /// The owner does not answer, and is being tried again.
    Lost,
    Mended,
    /// Trying again would not help.
    Failed(Error),
}

pub(super) struct Batch {
    /// Of the history, it has only what no batch has had.
    pub(super) state: Snapshot,
    pub(super) epoch: u64,
    /// The frames that leave no trace in the state.
    pub(super) events: Vec<frame::Kind>,
}

pub(super) struct Feed {
    pub(super) news: mpsc::Receiver<News>,
    task: AbortOnDropHandle<Attachment>,
}

impl Feed {
    pub(super) fn start(client: Client, mut attachment: Attachment) -> Self {
        let (sender, news) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let mut reader =
                Reader { client, attachment: &mut attachment, sender: &sender, next: 0 };
            tokio::select! {
                () = sender.closed() => {}
                _ = reader.read() => {}
            }
            attachment
        });
        Self { news, task: AbortOnDropHandle::new(task) }
    }

    pub(super) async fn detach(self) -> Result<(), Error> {
        drop(self.news);
        match self.task.await {
            Ok(attachment) => attachment.detach().await,
            // Its panic has been reported, and the owner releases the viewer by itself.
            Err(_) => Ok(()),
        }
    }
}

struct Reader<'a> {
    client: Client,
    attachment: &'a mut Attachment,
    sender: &'a mpsc::Sender<News>,
    /// The index of the first item of the history that has not been handed on.
    next: u64,
}

impl Reader<'_> {
    async fn read(&mut self) -> Option<()> {
        self.hand_on(Vec::new()).await?;
        let mut is_lost = false;
        loop {
            let mut read = self.first(is_lost).await;
            let (deadline, mut frames) = (Instant::now() + BATCH, Vec::new());
            while let Ok(Some(frame)) = &mut read {
                frames.push(frame.kind.take());
                if Instant::now() >= deadline {
                    break;
                }
                let Ok(next) = timeout_at(deadline, self.attachment.next()).await else { break };
                read = next;
            }
            if !frames.is_empty() {
                self.hand_on(frames.into_iter().flatten().filter(is_event).collect()).await?;
            }
            is_lost = read.is_err();
            match read {
                Ok(Some(_)) => {}
                Ok(None) => return None,
                Err(error) if error.members().retryable => {
                    self.sender.send(News::Lost).await.ok()?
                }
                Err(error) => return self.sender.send(News::Failed(error)).await.ok(),
            }
        }
    }

    /// A quiet session sends nothing when its stream is back, so the owner is asked meanwhile.
    async fn first(&mut self, is_lost: bool) -> Result<Option<Frame>, Error> {
        let id = self.attachment.session_id().to_owned();
        let mut next = pin!(self.attachment.next());
        let probe = async {
            while self.client.status(&id).await.is_err() {
                sleep(RETRY).await;
            }
            self.sender.send(News::Mended).await
        };
        tokio::select! {
            read = &mut next => read,
            _ = probe, if is_lost => next.await,
        }
    }

    async fn hand_on(&mut self, events: Vec<frame::Kind>) -> Option<()> {
        let mirrored = self.attachment.state();
        let is_new = |item: &&HistoryItem| item.index >= self.next;
        let state = Snapshot {
            history: mirrored.history.iter().filter(is_new).cloned().collect(),
            owner_machine_id: mirrored.owner_machine_id.clone(),
            information: mirrored.information.clone(),
            running: mirrored.running.clone(),
            queues: mirrored.queues.clone(),
            queue_items: mirrored.queue_items.clone(),
            tools: mirrored.tools.clone(),
            subagents: mirrored.subagents.clone(),
            modals: mirrored.modals.clone(),
            wait: mirrored.wait.clone(),
            ..*mirrored
        };
        self.next = state.history.last().map_or(self.next, |item| item.index + 1);
        let batch = Batch { state, epoch: self.attachment.cursor().epoch, events };
        self.sender.send(News::Batch(Box::new(batch))).await.ok()
    }
}

fn is_event(kind: &frame::Kind) -> bool {
    use frame::Kind::{OperationError, SessionTerminal, ToolProgress, TurnCompleted};
    matches!(kind, OperationError(_) | SessionTerminal(_) | ToolProgress(_) | TurnCompleted(_))
}
