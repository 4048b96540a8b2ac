//! How a driver serves each [`DriverRequest`].

use outrigger_chat::{Attached, Caller, Feed, Refusal};
use outrigger_store::Record;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{AttachIntent, AttachRequest, StopReason, TrustReference};
use outrigger_wire::{Code, Error, Generation, Operation};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Driver, ROOT};
use crate::forget::Keepers;
use crate::ownership::{DriverRequest, Envelope, changed_hands};
use crate::plan::ParsedRecord;
use crate::viewer::Viewer;
use crate::{Reply, not_a_root, record};

pub(super) struct Answer(Reply<Outcome>, Result<Outcome, Error>);

impl Answer {
    pub(super) fn send(self) {
        drop(self.0.send(self.1));
    }

    pub(super) fn fail(self, error: &Error) {
        drop(self.0.send(Err(error.clone())));
    }
}

/// The outer error is a store failure, which ends the driver. The inner one only goes to the
/// caller.
pub(super) type Handled<T> = Result<Result<T, Error>, Error>;

fn send_reply<T>(reply: Reply<T>, handled: Handled<T>) -> Result<(), Error> {
    let failure = handled.as_ref().err().cloned();
    drop(reply.send(handled.flatten()));
    failure.map_or(Ok(()), Err)
}

fn refused(operation: Operation) -> impl Fn(Refusal) -> Error {
    move |refusal| operation.error(refusal.code, refusal.message)
}

impl Driver {
    pub(super) async fn handle_request(
        &mut self,
        Envelope { session, request, .. }: Envelope,
    ) -> Result<(), Error> {
        let index = match (self.find(session), &request) {
            (Some(index), _) => index,
            (None, DriverRequest::Hold(_)) => ROOT,
            (None, _) => {
                let custody =
                    self.state.find(session, Operation::Attach).await?.map(|found| found.custody);
                let others = custody.filter(|custody| !custody.is_held_by(self.state.own_id()));
                request.refuse(|operation| self.state.not_held_error(others.as_ref(), operation));
                return Ok(());
            }
        };
        match request {
            DriverRequest::Hold(reply) => self.hold(reply).await,
            DriverRequest::Mutate { caller, request, reply } => {
                let now = self.now();
                let outcome = self.check_steering(index, &caller, &request).and_then(|()| {
                    self.nodes[index]
                        .mutate(&caller, request, now)
                        .map_err(refused(Operation::Mutate))
                });
                self.answers.push(Answer(reply, outcome));
                Ok(())
            }
            DriverRequest::Attach { caller, request, reply } => {
                send_reply(reply, self.attach(index, &caller, &request).await)
            }
            DriverRequest::Files(reply) => send_reply(reply, Ok(self.nodes[index].files())),
            _ if index != ROOT => {
                request.refuse(not_a_root);
                Ok(())
            }
            DriverRequest::Repin(reply) => send_reply(reply, self.repin().await),
            DriverRequest::Delete { force, reply } => send_reply(reply, self.delete(force).await),
            DriverRequest::Undo { request, reply } => send_reply(reply, self.undo(request).await),
            DriverRequest::Reconfigure { request, reply } => {
                send_reply(reply, self.reconfigure(request).await)
            }
            DriverRequest::Share { request, reply } => send_reply(reply, self.share(request).await),
            DriverRequest::ChangeWorker { request, reply } => {
                send_reply(reply, self.change_worker(request).await)
            }
            DriverRequest::ListRules(reply) => send_reply(reply, Ok(self.list_rules().await)),
            DriverRequest::ChangeRules { change, reply } => {
                send_reply(reply, self.change_rules(change).await)
            }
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
            && !caller.is_guest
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
                let state = node.snapshot(&self.state).await?;
                let feed = Feed::stopped(node.chat.head(), state, request.cursor);
                self.check_claim().await?;
                Viewer::new(watch::channel(feed).1, None, CancellationToken::new())
            }
        };
        self.settle().await?;
        Ok(Ok(viewer))
    }

    /// A stopped tree has no lease, so another owner of the store may have seized it unnoticed.
    async fn check_claim(&self) -> Result<(), Error> {
        let (custody, _) = self.state.find_held(self.claim.root, Operation::Attach).await?;
        (custody.claim() == self.claim)
            .then_some(())
            .ok_or_else(|| changed_hands(Operation::Attach))
    }

    async fn repin(&mut self) -> Handled<Vec<TrustReference>> {
        let mut records = Vec::new();
        let mut changed = Vec::new();
        for node in &self.nodes {
            let old = &node.record;
            let unpinned = ParsedRecord {
                record: Record { trust_references: Vec::new(), ..old.clone() },
                definition: node.plan.definition.clone(),
            };
            let new = match record::pin_profiles(&self.state, unpinned).await {
                Ok(new) => new,
                Err(error) => return Ok(Err(error)),
            };
            for pinned in
                new.record.trust_references.iter().filter(|new| !old.trust_references.contains(new))
            {
                let reference = TrustReference {
                    name: pinned.name.clone(),
                    revision: pinned.revision.clone(),
                    ..Default::default()
                };
                if !changed.contains(&reference) {
                    changed.push(reference);
                }
            }
            records.push(new);
        }
        self.store_records(&records).await?;
        for (node, parsed) in self.nodes.iter_mut().zip(records) {
            node.replan(&self.state, parsed)?;
        }
        self.settle().await?;
        Ok(Ok(changed))
    }

    async fn delete(&mut self, force: bool) -> Handled<()> {
        // A refusal should leave the session running, but its tools can write until it has stopped.
        loop {
            if !force && let Err(refusal) = self.check_all_pulled().await {
                return Ok(Err(refusal));
            }
            if !self.is_running() {
                break;
            }
            let now = self.now();
            self.nodes[ROOT].chat.stop(StopReason::Terminated, now);
            self.settle().await?;
        }
        let network = &self.state.network;
        let has_moved = self.claim.generation != Generation::FIRST;
        let keepers = Keepers::of(self.nodes.iter().map(|node| &*node.plan), has_moved, network);
        keepers.forget(self.claim.root, network).await;
        self.waiters.clear();
        self.state.guests.set(self.claim.root, &[]);
        self.nodes.clear();
        self.state
            .store
            .remove(self.claim)
            .await
            .map_err(self.state.store_error(Operation::Mutate))?;
        tracing::info!("deleted");
        Ok(Ok(()))
    }
}
