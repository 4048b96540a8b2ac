//! Attaches and commands.

use outrigger_chat::{Attached, Caller, Feed, Refusal, WINDOW_ITEMS};
use outrigger_store::End;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{AttachRequest, MutateRequest, SessionTerminal, frame};
use outrigger_wire::{Error, Operation};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Driver;
use super::live::Live;
use crate::runtime::{Runtime, Scope};
use crate::viewer::Viewer;

/// A caller that has gone needs no answer, so a failure to send one is of no interest.
pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// A request from an authorized caller.
pub(crate) enum Ask {
    Attach { caller: Caller, request: AttachRequest, reply: Reply<Viewer> },
    Mutate { caller: Caller, request: MutateRequest, reply: Reply<Outcome> },
}

impl Ask {
    pub(super) fn refuse(self, error: impl FnOnce(Operation) -> Error) {
        match self {
            Self::Attach { reply, .. } => drop(reply.send(Err(error(Operation::Attach)))),
            Self::Mutate { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
        }
    }
}

pub(super) struct Answer(Reply<Outcome>, Result<Outcome, Error>);

impl Answer {
    pub(super) fn give(self) {
        drop(self.0.send(self.1));
    }

    pub(super) fn fail(self, error: &Error) {
        drop(self.0.send(Err(error.clone())));
    }
}

fn refused(operation: Operation) -> impl Fn(Refusal) -> Error {
    move |refusal| operation.error(refusal.code, refusal.message)
}

impl Driver {
    /// An error is the store's.
    pub(super) async fn answer(&mut self, ask: Ask) -> Result<(), Error> {
        match ask {
            Ask::Mutate { caller, request, reply } => {
                let outcome = self.chat.mutate(&caller, request, self.now());
                self.answers.push(Answer(reply, outcome.map_err(refused(Operation::Mutate))));
                Ok(())
            }
            Ask::Attach { caller, request, reply } => {
                let attached = self.attach(&caller, &request).await;
                let failure = attached.as_ref().err().cloned();
                drop(reply.send(attached.flatten()));
                failure.map_or(Ok(()), Err)
            }
        }
    }

    async fn attach(
        &mut self,
        caller: &Caller,
        request: &AttachRequest,
    ) -> Result<Result<Viewer, Error>, Error> {
        self.settle().await?;
        let id = match self.chat.attach(caller, request, self.now()) {
            Err(refusal) => return Ok(Err(refused(Operation::Attach)(refusal))),
            Ok(Attached::Stopped) => None,
            Ok(Attached::Joined(id)) => Some(id),
            Ok(Attached::Started(id)) => {
                let scope = Scope::new(
                    self.parts.clone(),
                    self.plan.clone(),
                    self.session,
                    self.chat.head(),
                );
                self.live = Some(Live::new(self.feed().await?, Runtime::new(scope)));
                tracing::info!(epoch = self.chat.head().epoch, by = caller.identity, "started");
                self.chat.tick(self.now());
                Some(id)
            }
        };
        let viewer = match (&mut self.live, id) {
            (Some(live), Some(id)) => live.admit(id, request.cursor),
            _ => {
                let mut feed = self.feed().await?;
                let terminal = SessionTerminal { reason: self.chat.head().stop_reason };
                feed.publish(frame::Kind::SessionTerminal(terminal), self.origin.elapsed());
                Viewer::new(watch::channel(feed).1, None, CancellationToken::new())
            }
        };
        self.settle().await?;
        Ok(Ok(viewer))
    }

    /// A feed that starts from the chat's present state.
    async fn feed(&mut self) -> Result<Feed, Error> {
        let length = self.chat.head().history_length;
        let newest = length.saturating_sub(WINDOW_ITEMS as u64)..length;
        let history = self.parts.store.history(self.session, newest, End::Newest).await;
        let history = history.map_err(|error| self.parts.store_fault(Operation::Attach, &error))?;
        Ok(Feed::new(self.chat.epoch(), self.chat.snapshot(history)))
    }
}
