//! What callers ask of a driver.

use outrigger_chat::{Attached, Caller, Feed, Refusal};
use outrigger_store::{Batch, Record};
use outrigger_telemetry::trace::Context;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{AttachIntent, AttachRequest, MutateRequest, StopReason, TrustReference};
use outrigger_wire::{Code, Error, Operation};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Driver, Hold, ROOT};
use crate::custody::changed_hands;
use crate::viewer::Viewer;
use crate::{not_a_root, record};

/// A caller that has gone needs no answer, so a failure to send one is of no interest.
pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// A request from an authorized caller.
pub(crate) struct Letter {
    pub(crate) session: Uuid,
    pub(crate) ask: Ask,
    pub(crate) trace: Context,
}

pub(crate) enum Ask {
    Attach { caller: Caller, request: AttachRequest, reply: Reply<Viewer> },
    Mutate { caller: Caller, request: MutateRequest, reply: Reply<Outcome> },
    Repin(Reply<Vec<TrustReference>>),
    Delete(Reply<()>),
    Hold(Reply<Hold>),
}

impl Ask {
    pub(super) fn refuse(self, error: impl FnOnce(Operation) -> Error) {
        match self {
            Self::Attach { reply, .. } => drop(reply.send(Err(error(Operation::Attach)))),
            Self::Mutate { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Repin(reply) => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Delete(reply) => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Hold(reply) => drop(reply.send(Err(error(Operation::Takeover)))),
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

/// The outer error is the store's, and the inner one is only the caller's.
pub(super) type Handled<T> = Result<Result<T, Error>, Error>;

fn tell<T>(reply: Reply<T>, handled: Handled<T>) -> Result<(), Error> {
    let failure = handled.as_ref().err().cloned();
    drop(reply.send(handled.flatten()));
    failure.map_or(Ok(()), Err)
}

fn refused(operation: Operation) -> impl Fn(Refusal) -> Error {
    move |refusal| operation.error(refusal.code, refusal.message)
}

impl Driver {
    pub(super) async fn answer(
        &mut self,
        Letter { session, ask, .. }: Letter,
    ) -> Result<(), Error> {
        let index = match (self.nodes.iter().position(|node| node.id() == session), &ask) {
            (Some(index), _) => index,
            (None, Ask::Hold(_)) => ROOT,
            (None, _) => {
                let custody =
                    self.parts.find(session, Operation::Attach).await?.map(|it| it.custody);
                let others = custody.filter(|it| !it.is_held_by(self.parts.own_id()));
                ask.refuse(|operation| self.parts.elsewhere(others.as_ref(), operation));
                return Ok(());
            }
        };
        match ask {
            Ask::Hold(reply) => self.hold(reply).await,
            Ask::Mutate { caller, request, reply } => {
                let now = self.now();
                let outcome = self.nodes[index].mutate(&caller, request, now);
                self.answers.push(Answer(reply, outcome.map_err(refused(Operation::Mutate))));
                Ok(())
            }
            Ask::Attach { caller, request, reply } => {
                tell(reply, self.attach(index, &caller, &request).await)
            }
            Ask::Repin(_) | Ask::Delete(_) if index != ROOT => {
                ask.refuse(not_a_root);
                Ok(())
            }
            Ask::Repin(reply) => tell(reply, self.repin().await),
            Ask::Delete(reply) => tell(reply, self.delete().await.map(Ok)),
        }
    }

    async fn attach(
        &mut self,
        index: usize,
        caller: &Caller,
        request: &AttachRequest,
    ) -> Handled<Viewer> {
        self.settle().await?;
        if matches!(request.intent(), AttachIntent::Start | AttachIntent::StartOrAttach)
            && !self.may_run(index)
        {
            let message = "A subagent runs only while its parent does. Start that first.";
            return Ok(Err(Operation::Attach.error(Code::Conflict, message)));
        }
        let now = self.now();
        let id = match self.nodes[index].chat.attach(caller, request, now) {
            Err(refusal) => return Ok(Err(refused(Operation::Attach)(refusal))),
            Ok(Attached::Stopped) => None,
            Ok(Attached::Joined(id)) => Some(id),
            Ok(Attached::Started(id)) => {
                self.go_live(index).await?;
                Some(id)
            }
        };
        let node = &mut self.nodes[index];
        let viewer = match (&mut node.live, id) {
            (Some(live), Some(id)) => live.admit(id, request.cursor),
            _ => {
                let state = node.snapshot(&self.parts).await?;
                let feed = Feed::stopped(node.chat.head(), state, request.cursor);
                self.check_claim().await?;
                Viewer::new(watch::channel(feed).1, None, CancellationToken::new())
            }
        };
        self.settle().await?;
        Ok(Ok(viewer))
    }

    /// A stopped tree has no lease, so another owner of the store may have seized it unheard.
    async fn check_claim(&self) -> Result<(), Error> {
        let (custody, _) = self.parts.held(self.claim.root, Operation::Attach).await?;
        (custody.claim() == self.claim)
            .then_some(())
            .ok_or_else(|| changed_hands(Operation::Attach))
    }

    async fn repin(&mut self) -> Handled<Vec<TrustReference>> {
        let (mut records, mut changed) = (Vec::new(), Vec::new());
        for old in self.nodes.iter().map(|node| node.record.clone()).collect::<Vec<_>>() {
            let unpinned = Record { trust_references: Vec::new(), ..old.clone() };
            let new = match record::pin_profiles(&self.parts, unpinned).await {
                Ok(new) => new,
                Err(error) => return Ok(Err(error)),
            };
            for pinned in
                new.trust_references.iter().filter(|new| !old.trust_references.contains(new))
            {
                let reference = TrustReference {
                    name: pinned.name.clone(),
                    revision: pinned.revision.clone(),
                    ..Default::default()
                };
                changed.extend((!changed.contains(&reference)).then_some(reference));
            }
            records.push(new);
        }
        let mut batch = Batch::default();
        let written = records.iter().try_for_each(|record| batch.record(record));
        written.map_err(self.parts.store_fault(Operation::Mutate))?;
        self.commit(batch).await?;
        for (node, record) in self.nodes.iter_mut().zip(records) {
            node.repin(&self.parts, record)?;
        }
        self.settle().await?;
        Ok(Ok(changed))
    }

    async fn delete(&mut self) -> Result<(), Error> {
        let now = self.now();
        self.nodes[ROOT].chat.stop(StopReason::Terminated, now);
        self.settle().await?;
        self.waiters.clear();
        self.nodes.clear();
        self.parts
            .store
            .remove(self.claim)
            .await
            .map_err(self.parts.store_fault(Operation::Mutate))?;
        tracing::info!("deleted");
        Ok(())
    }
}
