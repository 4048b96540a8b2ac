//! The new owner's side of `HandOver`.

use outrigger_store::{Claim, Draft, FORMAT_VERSION, Record};
use outrigger_transport::{Service, requests};
use outrigger_wire::v1::hand_over_request::Kind as Request;
use outrigger_wire::v1::hand_over_response::Kind as Response;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::v1::{
    HandOverOffer, HandOverRequest, HandOverResponse, HandOverStart, HandOverStep, TakeoverRequest,
};
use outrigger_wire::{Code, Error, Generation, MachineId};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::copy::{Attempt, PendingCopy};
use super::fitness::Candidate;
use super::{OPERATION, out_of_order, with_timeout};
use crate::{OwnerState, parse_session_id};

struct NewOwner<'a> {
    state: &'a OwnerState,
    /// The old owner's name.
    name: String,
    requests: mpsc::Sender<HandOverRequest>,
    responses: Streaming<HandOverResponse>,
}

/// If it returns a copy that must be prepared first, nothing has stopped.
pub(super) async fn fetch(
    state: &OwnerState,
    from: &MachineId,
    start: HandOverStart,
    attempt: Attempt<'_>,
) -> Result<Option<PendingCopy>, Error> {
    let root = parse_session_id(&start.session_id, OPERATION)?;
    let shares_store = start.shares_store;
    let name = state.name_of(from);
    let (requests, stream) = requests(HandOverRequest { kind: Some(Request::Start(start)) });
    let mut client =
        SessionServiceClient::new(state.network.channel(from.as_str(), Service::Owner));
    let responses = with_timeout(&name, client.hand_over(stream)).await?.into_inner();
    let mut new_owner = NewOwner { state, name, requests, responses };

    let (offer, records) = new_owner.check_offer(attempt.request).await?;
    if let Some(pending) = attempt.pending_copy(&records, offer.generation.saturating_sub(1)) {
        return Ok(Some(pending));
    }
    let claim = Claim { root, generation: Generation(offer.generation) };
    if shares_store {
        return new_owner
            .exchange(HandOverStep::Accepted, HandOverStep::Swapped)
            .await
            .map(|()| None);
    }
    let store_error = state.store_error(OPERATION);
    if !state.store.has_had(claim).await.map_err(&store_error)? {
        let mut draft = state.store.draft(claim).await.map_err(&store_error)?;
        if let Err(error) = new_owner.copy_entries(&mut draft).await {
            draft.discard().await.unwrap_or_else(|error| store_error(error).log());
            return Err(error);
        }
    }
    new_owner.send(HandOverStep::Activated).await;
    // The session is now ours in any case. An old owner that missed this message retries by itself.
    if let Err(error) = with_timeout(&new_owner.name, new_owner.responses.message()).await {
        error.log();
    }
    Ok(None)
}

impl NewOwner<'_> {
    async fn receive(&mut self) -> Result<Response, Error> {
        let response = with_timeout(&self.name, self.responses.message()).await?;
        response.and_then(|response| response.kind).ok_or_else(out_of_order)
    }

    /// If the stream has ended, the next `receive` reports why.
    async fn send(&mut self, step: HandOverStep) {
        drop(self.requests.send(HandOverRequest { kind: Some(Request::Step(step.into())) }).await);
    }

    async fn exchange(&mut self, ours: HandOverStep, theirs: HandOverStep) -> Result<(), Error> {
        self.send(ours).await;
        (self.receive().await? == Response::Step(theirs.into()))
            .then_some(())
            .ok_or_else(out_of_order)
    }

    async fn check_offer(
        &mut self,
        request: &TakeoverRequest,
    ) -> Result<(HandOverOffer, Vec<Record>), Error> {
        let mut records = Vec::new();
        let message = format!(
            "`{}` stores sessions in another format than `{}`. Give the two the same version.",
            self.name,
            self.state.network.name()
        );
        let foreign = || OPERATION.error(Code::Unsupported, &message);
        loop {
            match self.receive().await? {
                Response::RecordJson(json) => {
                    let record =
                        serde_json::from_str(&json).map_err(|error| foreign().because(&error))?;
                    let state = self.state;
                    Candidate { state, request, record: &record, can_repin: true }.check().await?;
                    records.push(record);
                }
                Response::Offer(offer) if offer.format_version == FORMAT_VERSION => {
                    return Ok((offer, records));
                }
                Response::Offer(_) => return Err(foreign()),
                Response::Entry(_) | Response::Step(_) => return Err(out_of_order()),
            }
        }
    }

    async fn copy_entries(&mut self, draft: &mut Draft<'_>) -> Result<(), Error> {
        let store_error = self.state.store_error(OPERATION);
        self.send(HandOverStep::Accepted).await;
        loop {
            match self.receive().await? {
                Response::Entry(entry) => draft.batch.entry(entry).map_err(&store_error)?,
                Response::Step(step) if step == HandOverStep::Copied as i32 => break,
                _ => return Err(out_of_order()),
            }
            draft.write_if_full().await.map_err(&store_error)?;
        }
        draft.write().await.map_err(&store_error)?;
        self.exchange(HandOverStep::Staged, HandOverStep::Swapped).await?;
        draft.activate().await.map_err(store_error)
    }
}
