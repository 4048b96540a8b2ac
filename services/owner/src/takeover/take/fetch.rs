//! The new owner's side of `HandOver`.

use outrigger_store::{Claim, Draft, FORMAT_VERSION};
use outrigger_transport::{Service, requests};
use outrigger_wire::v1::hand_over_request::Kind as Asked;
use outrigger_wire::v1::hand_over_response::Kind as Said;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::v1::{
    HandOverOffer, HandOverRequest, HandOverResponse, HandOverStart, HandOverStep as Step,
    TakeoverRequest,
};
use outrigger_wire::{Code, Error};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::fitness::Candidate;
use crate::takeover::{OPERATION, in_time, out_of_order};
use crate::{Parts, no_such_session};

struct Taker<'a> {
    parts: &'a Parts,
    /// The old owner's.
    name: String,
    requests: mpsc::Sender<HandOverRequest>,
    responses: Streaming<HandOverResponse>,
}

pub(super) async fn fetch(
    parts: &Parts,
    from: &str,
    start: HandOverStart,
    request: &TakeoverRequest,
) -> Result<(), Error> {
    let root = start.session_id.parse().map_err(|_| no_such_session(OPERATION))?;
    let (shares_store, name) = (start.shares_store, parts.name_of(from));
    let (requests, stream) = requests(HandOverRequest { kind: Some(Asked::Start(start)) });
    let mut old_owner = SessionServiceClient::new(parts.network.channel(from, Service::Owner));
    let responses = in_time(&name, old_owner.hand_over(stream)).await?.into_inner();
    let mut taker = Taker { parts, name, requests, responses };

    let claim = Claim { root, generation: taker.consider(request).await?.generation };
    if shares_store {
        return taker.exchange(Step::Accepted, Step::Swapped).await;
    }
    let fault = parts.store_fault(OPERATION);
    if !parts.store.has_had(claim).await.map_err(&fault)? {
        let mut draft = parts.store.draft(claim).await.map_err(&fault)?;
        if let Err(error) = taker.fill(&mut draft).await {
            draft.discard().await.unwrap_or_else(|error| fault(error).log());
            return Err(error);
        }
    }
    taker.say(Step::Activated).await;
    // The session is ours whatever comes of this. An old owner that has not heard asks again.
    if let Err(error) = in_time(&taker.name, taker.responses.message()).await {
        error.log();
    }
    Ok(())
}

impl Taker<'_> {
    async fn hear(&mut self) -> Result<Said, Error> {
        let response = in_time(&self.name, self.responses.message()).await?;
        response.and_then(|response| response.kind).ok_or_else(out_of_order)
    }

    /// If the stream has ended, the next thing heard says why.
    async fn say(&mut self, step: Step) {
        drop(self.requests.send(HandOverRequest { kind: Some(Asked::Step(step.into())) }).await);
    }

    async fn exchange(&mut self, ours: Step, theirs: Step) -> Result<(), Error> {
        self.say(ours).await;
        (self.hear().await? == Said::Step(theirs.into())).then_some(()).ok_or_else(out_of_order)
    }

    async fn consider(&mut self, request: &TakeoverRequest) -> Result<HandOverOffer, Error> {
        let message = format!(
            "`{}` stores sessions in another format than `{}`. Give the two the same version.",
            self.name,
            self.parts.network.name()
        );
        let foreign = || OPERATION.error(Code::Unsupported, &message);
        loop {
            match self.hear().await? {
                Said::RecordJson(json) => {
                    let record =
                        serde_json::from_str(&json).map_err(|it| foreign().because(&it))?;
                    let (parts, record) = (self.parts, &record);
                    Candidate { parts, request, record, can_repin: true }.check().await?;
                }
                Said::Offer(offer) if offer.format_version == FORMAT_VERSION => return Ok(offer),
                Said::Offer(_) => return Err(foreign()),
                Said::Entry(_) | Said::Step(_) => return Err(out_of_order()),
            }
        }
    }

    async fn fill(&mut self, draft: &mut Draft<'_>) -> Result<(), Error> {
        let fault = self.parts.store_fault(OPERATION);
        self.say(Step::Accepted).await;
        loop {
            match self.hear().await? {
                Said::Entry(entry) => draft.batch.entry(entry).map_err(&fault)?,
                Said::Step(step) if step == Step::Copied as i32 => break,
                _ => return Err(out_of_order()),
            }
            draft.write_if_full().await.map_err(&fault)?;
        }
        draft.write().await.map_err(&fault)?;
        self.exchange(Step::Staged, Step::Swapped).await?;
        draft.activate().await.map_err(fault)
    }
}
