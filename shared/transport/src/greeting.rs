//! `PeerService`, from both sides: how a list of revocations spreads, and a connection is extended.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName};
use outrigger_wire::v1::peer_service_client::PeerServiceClient;
use outrigger_wire::v1::peer_service_server::PeerService;
use outrigger_wire::v1::{
    ExtendRequest, ExtendResponse, GreetRequest, GreetResponse, SignedRevocations,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::{Request, Response, Status};

use crate::guarded::PeerCertificate;
use crate::standing::Connections;
use crate::{Reached, Revocations, Revoked};

pub(crate) const PATH: &str = "/outrigger.v1.PeerService/Greet";
/// The digest of the server's revocations, on each response.
pub(crate) const HEADER: HeaderName = HeaderName::from_static("outrigger-revocations");
const TIMEOUT: Duration = Duration::from_secs(3);

/// What another machine answered.
pub struct Greeting {
    /// The peer's revocations, after it merged ours in.
    pub revoked: Arc<Revoked>,
    /// How many seconds its clock is ahead of ours.
    pub clock_lead: f64,
    /// This is `None` if the peer is this process.
    pub reached: Option<Reached>,
}

fn verify(revocations: &Revocations, lists: Vec<SignedRevocations>) -> Result<Arc<Revoked>, Error> {
    revocations.verify(lists).map_err(|error| {
        let message = "The mesh's CA did not sign that list of revocations.";
        Operation::Mesh.error(Code::Unauthorized, message).because(&error)
    })
}

async fn adopt(revocations: Arc<Revocations>, heard: Arc<Revoked>) -> Result<(), Error> {
    let not_stored = |error: std::io::Error| {
        let message = "The list of revocations could not be stored. Check the machine's disk.";
        Operation::Mesh.error(Code::InternalError, message).because(&error)
    };
    outrigger_wire::blocking(move || revocations.adopt(&heard).map_err(not_stored)).await
}

/// Exchanges lists with the machine that `channel` leads to, which is called `name`.
pub(crate) async fn greet(
    channel: impl GrpcService<Body, ResponseBody = Body>,
    revocations: &Arc<Revocations>,
    name: &str,
) -> Result<Greeting, Error> {
    let request = GreetRequest { revocations: revocations.current().signed() };
    let answer =
        tokio::time::timeout(TIMEOUT, PeerServiceClient::new(channel).greet(request)).await;
    let answer = answer.unwrap_or_else(|_| Err(Status::unavailable("no answer in time")));
    let GreetResponse { revocations: signed, time } =
        answer.map_err(|status| Error::from_call(&status, Operation::Mesh, name))?.into_inner();
    let now = SystemTime::now();
    let theirs = time.and_then(|time| SystemTime::try_from(time).ok()).unwrap_or(now);
    let clock_lead = match theirs.duration_since(now) {
        Ok(ahead) => ahead.as_secs_f64(),
        Err(behind) => -behind.duration().as_secs_f64(),
    };
    let revoked = verify(revocations, signed)?;
    // The peer has answered all the same, and a client's home may be read-only.
    adopt(revocations.clone(), revoked.clone()).await.unwrap_or_else(|error| error.log());
    Ok(Greeting { revoked, clock_lead, reached: None })
}

/// Greets a server whose response shows that it has another list than ours.
pub(crate) async fn if_lists_differ(
    channel: tonic::transport::Channel,
    revocations: &Arc<Revocations>,
    headers: &HeaderMap,
) {
    let theirs = headers.get(HEADER).and_then(|digest| digest.to_str().ok()?.parse::<u64>().ok());
    if theirs.is_some_and(|theirs| theirs != revocations.current().digest)
        && let Err(error) = greet(channel, revocations, "a peer").await
    {
        error.log();
    }
}

pub(crate) struct Greeter {
    pub(crate) revocations: Arc<Revocations>,
    pub(crate) connections: Arc<Connections>,
}

#[tonic::async_trait]
impl PeerService for Greeter {
    async fn extend(
        &self,
        request: Request<ExtendRequest>,
    ) -> Result<Response<ExtendResponse>, Status> {
        let newer = request.extensions().get().and_then(|PeerCertificate(it)| it.as_ref());
        match self.connections.find(&request.get_ref().connection).zip(newer) {
            Some((older, newer)) if older.extend(newer.shown()) => Ok(ExtendResponse {}.into()),
            _ => Err(Operation::Mesh.error(Code::NotFound, "You have no such connection.").into()),
        }
    }

    async fn greet(
        &self,
        request: Request<GreetRequest>,
    ) -> Result<Response<GreetResponse>, Status> {
        adopt(
            self.revocations.clone(),
            verify(&self.revocations, request.into_inner().revocations)?,
        )
        .await?;
        let revocations = self.revocations.current().signed();
        Ok(GreetResponse { revocations, time: Some(SystemTime::now().into()) }.into())
    }
}
