//! The old owner's side of a takeover.

use std::pin::pin;

use futures::TryStreamExt;
use outrigger_store::{Claim, FORMAT_VERSION, Found, Place, Record};
use outrigger_telemetry::log::AUDIT;
use outrigger_transport::{Peer, Responder};
use outrigger_wire::v1::hand_over_request::Kind as Request;
use outrigger_wire::v1::hand_over_response::Kind as Response;
use outrigger_wire::v1::{
    HandOverOffer, HandOverRequest, HandOverResponse, HandOverStart, HandOverStep,
};
use outrigger_wire::{Code, Error, MachineId, SessionId};
use tonic::Streaming;

use super::{OPERATION, out_of_order, with_timeout};
use crate::ownership::{Hold, changed_hands};
use crate::{Owner, OwnerState, no_such_session, not_a_root, parse_session_id};

struct OldOwner<'a> {
    state: &'a OwnerState,
    taker: Peer,
    taker_id: MachineId,
    name: String,
    requests: Streaming<HandOverRequest>,
    responder: Responder<HandOverResponse>,
}

pub(crate) async fn hand_over(
    owner: Owner,
    taker: Peer,
    requests: Streaming<HandOverRequest>,
    responder: Responder<HandOverResponse>,
) -> Result<(), Error> {
    let state = &*owner.state;
    let taker_id = MachineId(taker.machine_id.clone());
    let name = state.name_of(&taker_id);
    // An older version would drop what it does not know, such as that a message is a guest's.
    if state.network.machine(&taker.machine_id).await.is_ok_and(|machine| machine.lacks("sharing"))
    {
        let message = format!(
            "`{name}` is too old to own a session of `{}`. Upgrade `{name}`. Nothing has moved.",
            state.network.name()
        );
        return Err(OPERATION.error(Code::Unsupported, message));
    }
    let mut old_owner = OldOwner { state, taker, taker_id, name, requests, responder };
    let Request::Start(start) = old_owner.receive().await? else { return Err(out_of_order()) };
    let root = parse_session_id(&start.session_id, OPERATION)?;
    // Two owners that ask each other must not both wait with their drivers held.
    old_owner.claims(root, &start).await?;
    let hold = owner.registry.hold(root).await?;
    let outcome = old_owner.hand_over(root, &start, &hold).await;
    if outcome.is_err() {
        owner.handover_retries.retry_handover(&owner, root);
    }
    outcome
}

impl OldOwner<'_> {
    async fn receive(&mut self) -> Result<Request, Error> {
        let request = with_timeout(&self.name, self.requests.message()).await?;
        request.and_then(|request| request.kind).ok_or_else(out_of_order)
    }

    async fn expect(&mut self, step: HandOverStep) -> Result<(), Error> {
        (self.receive().await? == Request::Step(step.into())).then_some(()).ok_or_else(out_of_order)
    }

    async fn send(&mut self, response: Response) -> Result<(), Error> {
        with_timeout(&self.name, self.responder.send(HandOverResponse { kind: Some(response) }))
            .await
    }

    /// Returns the new owner's claim, and ours unless we have already given the session up.
    async fn claims(
        &mut self,
        root: SessionId,
        start: &HandOverStart,
    ) -> Result<(Claim, Option<Claim>), Error> {
        let found = self.state.find(root, OPERATION).await?;
        let Found { custody, .. } = found.ok_or_else(|| no_such_session(OPERATION))?;
        let is_expected =
            start.expected_generation.is_none_or(|expected| expected == custody.generation.0);
        match custody.place {
            _ if custody.root != root => Err(not_a_root(OPERATION)),
            Place::Leaving if custody.owner == self.taker_id => Ok((custody.claim(), None)),
            Place::Leaving if !is_expected => Err(changed_hands(OPERATION)),
            _ if !custody.is_held_by(self.state.own_id()) => {
                Err(self.state.not_held_error(Some(&custody), OPERATION))
            }
            _ if !is_expected => Err(changed_hands(OPERATION)),
            _ if start.shares_store && !self.state.store.is_shared() => {
                let message = format!(
                    "`{}` no longer uses the database that has the session.",
                    self.state.network.name()
                );
                Err(OPERATION.error(Code::Conflict, message))
            }
            _ => Ok((custody.claim().next(), Some(custody.claim()))),
        }
    }

    async fn hand_over(
        &mut self,
        root: SessionId,
        start: &HandOverStart,
        hold: &Hold,
    ) -> Result<(), Error> {
        let store = &self.state.store;
        let store_error = self.state.store_error(OPERATION);
        let (theirs, ours) = self.claims(root, start).await?;
        let records = store.tree(root).await.map_err(&store_error)?;
        self.offer(theirs, &records).await?;
        match self.receive().await? {
            Request::Step(step) if step == HandOverStep::Accepted as i32 => {}
            Request::Step(step) if step == HandOverStep::Activated as i32 && ours.is_none() => {
                return store.remove(theirs).await.map_err(store_error);
            }
            _ => return Err(out_of_order()),
        }

        hold.fence().await?;
        if !start.shares_store {
            let mut entries = pin!(store.entries(&records));
            while let Some(entry) = entries.try_next().await.map_err(&store_error)? {
                self.send(Response::Entry(entry)).await?;
            }
            self.send(Response::Step(HandOverStep::Copied.into())).await?;
            self.expect(HandOverStep::Staged).await?;
        }
        if let Some(ours) = ours {
            let place = if start.shares_store { Place::Here } else { Place::Leaving };
            let Peer { user, machine_id, .. } = &self.taker;
            store.swap(ours, place, &self.taker_id).await.map_err(&store_error)?;
            tracing::info!(target: AUDIT, user, machine_id, session_id = %root, "handed-over");
        }
        self.send(Response::Step(HandOverStep::Swapped.into())).await?;
        if !start.shares_store {
            self.expect(HandOverStep::Activated).await?;
            store.remove(theirs).await.map_err(store_error)?;
        }
        Ok(())
    }

    async fn offer(&mut self, claim: Claim, records: &[Record]) -> Result<(), Error> {
        for record in records {
            let json = serde_json::to_string(record).map_err(|error| {
                OPERATION
                    .error(Code::InternalError, "The session has no JSON form.")
                    .because(&error)
            })?;
            self.send(Response::RecordJson(json)).await?;
        }
        let offer =
            HandOverOffer { generation: claim.generation.0, format_version: FORMAT_VERSION };
        self.send(Response::Offer(offer)).await
    }
}
