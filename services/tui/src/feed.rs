//! A task that reads a session's frames, whatever the screen is doing, and sends them on in batches.

use std::pin::pin;
use std::time::Duration;

use outrigger_client::{Attachment, Client};
use outrigger_wire::Error;
use outrigger_wire::v1::{Frame, HistoryItem, Snapshot, frame};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// A batch holds the frames that arrive within this time.
const BATCH_WINDOW: Duration = Duration::from_millis(20);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) enum FeedMessage {
    Batch(Box<Batch>),
    /// The owner does not answer, and is being tried again.
    Lost,
    Restored,
    /// Trying again would not help.
    Failed(Error),
}

pub(crate) struct Batch {
    /// The state after the frames. Its history has only the items that no earlier batch had.
    pub(crate) state: Snapshot,
    pub(crate) epoch: u64,
    pub(crate) frames: Vec<frame::Kind>,
}

pub(crate) struct Feed {
    pub(crate) messages: mpsc::Receiver<FeedMessage>,
    task: AbortOnDropHandle<Attachment>,
}

impl Feed {
    pub(crate) fn start(client: Client, mut attachment: Attachment) -> Self {
        let (sender, messages) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let mut reader =
                Reader { client, attachment: &mut attachment, sender: &sender, next_index: 0 };
            tokio::select! {
                () = sender.closed() => {}
                _ = reader.read() => {}
            }
            attachment
        });
        Self { messages, task: AbortOnDropHandle::new(task) }
    }

    pub(crate) async fn detach(self) -> Result<(), Error> {
        drop(self.messages);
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
    sender: &'a mpsc::Sender<FeedMessage>,
    /// The index of the first item of the history that has not been sent.
    next_index: u64,
}

impl Reader<'_> {
    async fn read(&mut self) -> Option<()> {
        self.send_batch(Vec::new()).await?;
        let mut is_lost = false;
        loop {
            let mut read = self.first_frame(is_lost).await;
            let deadline = Instant::now() + BATCH_WINDOW;
            let mut frames = Vec::new();
            while let Ok(Some(frame)) = &mut read {
                frames.push(frame.kind.take());
                if Instant::now() >= deadline {
                    break;
                }
                let Ok(next) = timeout_at(deadline, self.attachment.next()).await else { break };
                read = next;
            }
            if !frames.is_empty() {
                self.send_batch(frames.into_iter().flatten().collect()).await?;
            }
            is_lost = read.is_err();
            match read {
                Ok(Some(_)) => {}
                Ok(None) => return None,
                Err(error) if error.members().retryable => {
                    self.sender.send(FeedMessage::Lost).await.ok()?
                }
                Err(error) => return self.sender.send(FeedMessage::Failed(error)).await.ok(),
            }
        }
    }

    /// A quiet session sends nothing when its stream is back, so a lost owner is probed meanwhile.
    async fn first_frame(&mut self, is_lost: bool) -> Result<Option<Frame>, Error> {
        let id = self.attachment.session_id().to_owned();
        let mut next = pin!(self.attachment.next());
        let probe = async {
            while self.client.status(&id).await.is_err() {
                sleep(PROBE_INTERVAL).await;
            }
            self.sender.send(FeedMessage::Restored).await
        };
        tokio::select! {
            read = &mut next => read,
            _ = probe, if is_lost => next.await,
        }
    }

    async fn send_batch(&mut self, frames: Vec<frame::Kind>) -> Option<()> {
        let mirrored = self.attachment.state();
        let is_new = |item: &&HistoryItem| item.index >= self.next_index;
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
        self.next_index = state.history.last().map_or(self.next_index, |item| item.index + 1);
        let batch = Batch { state, epoch: self.attachment.cursor().epoch, frames };
        self.sender.send(FeedMessage::Batch(Box::new(batch))).await.ok()
    }
}
