//! The old owner's part.

use std::pin::pin;

use futures::TryStreamExt;
use outrigger_store::{Claim, FORMAT_VERSION, Found, Place, Record};
use outrigger_telemetry::log::AUDIT;
use outrigger_transport::{Peer, Responder};
use outrigger_wire::v1::hand_over_request::Kind as Asked;
use outrigger_wire::v1::hand_over_response::Kind as Said;
use outrigger_wire::v1::{
    HandOverOffer, HandOverRequest, HandOverResponse, HandOverStart, HandOverStep as Step,
};
use outrigger_wire::{Code, Error};
use tonic::Streaming;
use uuid::Uuid;

use super::{OPERATION, in_time, out_of_order};
use crate::custody::changed_hands;
use crate::driver::Hold;
use crate::{Owner, Parts, no_such_session, not_a_root};

struct Giver<'a> {
    parts: &'a Parts,
    taker: Peer,
    name: String,
    requests: Streaming<HandOverRequest>,
    responder: Responder<HandOverResponse>,
}

pub(crate) async fn give(
    owner: Owner,
    taker: Peer,
    requests: Streaming<HandOverRequest>,
    responder: Responder<HandOverResponse>,
) -> Result<(), Error> {
    let (parts, name) = (&*owner.parts, owner.parts.name_of(&taker.machine_id));
    let mut giver = Giver { parts, taker, name, requests, responder };
    let Asked::Start(start) = giver.hear().await? else { return Err(out_of_order()) };
    let root = Uuid::try_parse(&start.session_id).map_err(|_| no_such_session(OPERATION))?;
    // Two owners that ask each other must not both wait with their drivers held.
    giver.terms(root, &start).await?;
    let hold = owner.registry.hold(root).await?;
    let given = giver.give(root, &start, &hold).await;
    if given.is_err() {
        owner.reminders.watch(&owner, root);
    }
    given
}

impl Giver<'_> {
    async fn hear(&mut self) -> Result<Asked, Error> {
        let request = in_time(&self.name, self.requests.message()).await?;
        request.and_then(|request| request.kind).ok_or_else(out_of_order)
    }

    async fn expect(&mut self, step: Step) -> Result<(), Error> {
        (self.hear().await? == Asked::Step(step.into())).then_some(()).ok_or_else(out_of_order)
    }

    async fn say(&mut self, said: Said) -> Result<(), Error> {
        in_time(&self.name, self.responder.send(HandOverResponse { kind: Some(said) })).await
    }

    /// The taker's claim, and ours unless we have given the session up already.
    async fn terms(
        &mut self,
        root: Uuid,
        start: &HandOverStart,
    ) -> Result<(Claim, Option<Claim>), Error> {
        let found = self.parts.find(root, OPERATION).await?;
        let Found { custody, .. } = found.ok_or_else(|| no_such_session(OPERATION))?;
        let is_expected = start.expected_generation.is_none_or(|it| it == custody.generation);
        match custody.place {
            _ if custody.root != root => Err(not_a_root(OPERATION)),
            Place::Leaving if custody.owner == self.taker.machine_id => Ok((custody.claim(), None)),
            Place::Leaving if !is_expected => Err(changed_hands(OPERATION)),
            _ if !custody.is_held_by(self.parts.own_id()) => {
                Err(self.parts.elsewhere(Some(&custody), OPERATION))
            }
            _ if !is_expected => Err(changed_hands(OPERATION)),
            _ if start.shares_store && !self.parts.store.is_shared() => {
                let message = format!(
                    "`{}` no longer uses the database that has the session.",
                    self.parts.network.name()
                );
                Err(OPERATION.error(Code::Conflict, message))
            }
            _ => Ok((custody.claim().next(), Some(custody.claim()))),
        }
    }

    async fn give(&mut self, root: Uuid, start: &HandOverStart, hold: &Hold) -> Result<(), Error> {
        let (store, fault) = (&self.parts.store, self.parts.store_fault(OPERATION));
        let (theirs, ours) = self.terms(root, start).await?;
        let records = store.tree(root).await.map_err(&fault)?;
        self.offer(theirs, &records).await?;
        match self.hear().await? {
            Asked::Step(step) if step == Step::Accepted as i32 => {}
            Asked::Step(step) if step == Step::Activated as i32 && ours.is_none() => {
                return store.remove(theirs).await.map_err(fault);
            }
            _ => return Err(out_of_order()),
        }

        hold.fence().await?;
        if !start.shares_store {
            let mut entries = pin!(store.entries(&records));
            while let Some(entry) = entries.try_next().await.map_err(&fault)? {
                self.say(Said::Entry(entry)).await?;
            }
            self.say(Said::Step(Step::Copied.into())).await?;
            self.expect(Step::Staged).await?;
        }
        if let Some(ours) = ours {
            let place = if start.shares_store { Place::Here } else { Place::Leaving };
            let Peer { user, machine_id, .. } = &self.taker;
            store.swap(ours, place, machine_id).await.map_err(&fault)?;
            tracing::info!(target: AUDIT, user, machine_id, session_id = %root, "handed-over");
        }
        self.say(Said::Step(Step::Swapped.into())).await?;
        if !start.shares_store {
            self.expect(Step::Activated).await?;
            store.remove(theirs).await.map_err(fault)?;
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
            self.say(Said::RecordJson(json)).await?;
        }
        let offer = HandOverOffer { generation: claim.generation, format_version: FORMAT_VERSION };
        self.say(Said::Offer(offer)).await
    }
}
