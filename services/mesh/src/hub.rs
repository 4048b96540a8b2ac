//! `HubService`: each end of a tunnel gets the other's requests as its responses. So there is no
//! task and no queue, and a slow reader slows only its own writer.

mod places;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use outrigger_transport::{Network, Peer, ResponseStream, Service};
use outrigger_wire::v1::hub_service_server::HubService;
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{
    AnswerRequest, AnswerResponse, DialRequest, DialResponse, EnrollRequest, EnrollResponse,
    ListenRequest, ListenResponse, MachineRole, TunnelCall, answer_request, dial_request,
};
use outrigger_wire::{Code, Error, Operation, limits};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::{Request, Response, Status, Streaming};

use self::places::Places;
use crate::refusal;
use crate::registrar::uninvited;
use crate::roster::answer;

/// For a stream's first message, and for a machine to answer a call.
const PATIENCE: Duration = Duration::from_secs(10);
const CALLS_IN_FLIGHT: usize = 64;
/// Anyone may ask for one, with no certificate.
const ENROLMENTS_AT_ONCE: usize = 8;

type Chunks = BoxStream<'static, Bytes>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Hub(Arc<Shared>);

struct Shared {
    network: Network,
    /// By machine id.
    listeners: Mutex<HashMap<String, mpsc::Sender<TunnelCall>>>,
    /// By the id of the machine that is called, and the call's own.
    ringing: Mutex<HashMap<(String, String), Ringing>>,
    places: Places,
    enrolments: Semaphore,
}

struct Ringing {
    from_caller: Chunks,
    to_caller: oneshot::Sender<Chunks>,
}

/// Takes a call off the table, however its `Dial` ends.
struct HangUp<'a>(&'a Shared, (String, String));

impl Drop for HangUp<'_> {
    fn drop(&mut self) {
        self.0.ringing.lock().remove(&self.1);
    }
}

async fn first<T>(requests: &mut Streaming<T>) -> Result<Option<T>, Status> {
    tokio::time::timeout(PATIENCE, requests.message()).await.unwrap_or(Ok(None))
}

/// The bytes in `requests`, up to the first that is broken or has none.
fn chunks<T: 'static>(requests: Streaming<T>, data: fn(T) -> Option<Bytes>) -> Chunks {
    requests.scan((), move |(), request| std::future::ready(request.ok().and_then(data))).boxed()
}

impl Hub {
    pub(crate) fn new(network: Network) -> Self {
        Self(Arc::new(Shared {
            network,
            listeners: Mutex::default(),
            ringing: Mutex::default(),
            places: Places::default(),
            enrolments: Semaphore::new(ENROLMENTS_AT_ONCE),
        }))
    }

    fn listener(&self, machine_id: &str) -> Option<mpsc::Sender<TunnelCall>> {
        self.0.listeners.lock().get(machine_id).filter(|calls| !calls.is_closed()).cloned()
    }

    /// Passes an enrolment on, if the CA's machine listens here.
    pub(crate) async fn pass_on(&self, request: EnrollRequest) -> Result<EnrollResponse, Error> {
        if !crate::invitations::is_signed(&request) {
            return Err(uninvited());
        }
        let away = || {
            let message = "The machine that holds the CA does not answer at this hub. Try again.";
            refusal(Code::Unavailable, message)
        };
        let founder = self.0.network.founder()?;
        let _place = self
            .listener(&founder.id)
            .and(self.0.enrolments.try_acquire().ok())
            .ok_or_else(away)?;
        let mut mesh =
            MeshServiceClient::new(self.0.network.channel(&founder.id, Service::Executor));
        let enrolled = answer(&founder, mesh.enroll(request)).await;
        // A stranger is told no machine's name.
        enrolled.map_err(|error| match error.code() {
            Code::Unavailable => away().because(&error),
            _ => error,
        })
    }
}

#[tonic::async_trait]
impl HubService for Hub {
    type ListenStream = ResponseStream<ListenResponse>;
    type DialStream = ResponseStream<DialResponse>;
    type AnswerStream = ResponseStream<AnswerResponse>;

    async fn listen(
        &self,
        request: Request<ListenRequest>,
    ) -> Result<Response<Self::ListenStream>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        if caller.role == MachineRole::Client {
            return Err(refusal(Code::Unauthorized, "A `client` hosts nothing.").into());
        }
        let (sender, mut calls) = mpsc::channel(CALLS_IN_FLIGHT);
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|id, calls| *id != caller.machine_id && !calls.is_closed());
        if listeners.len() >= limits::MACHINES {
            return Err(refusal(Code::LimitExceeded, "This hub is full. Use another.").into());
        }
        tracing::info!(%caller, "a machine listens at this hub");
        listeners.insert(caller.machine_id, sender);
        let calls = stream::poll_fn(move |context| calls.poll_recv(context)).map(Some);
        let responses = stream::iter([None]).chain(calls).map(|call| ListenResponse { call });
        Ok(Response::new(responses.map(Ok).boxed()))
    }

    async fn dial(
        &self,
        request: Request<Streaming<DialRequest>>,
    ) -> Result<Response<Self::DialStream>, Status> {
        let place = Arc::new(self.0.places.take(&Peer::of(&request, Operation::Mesh)?.machine_id)?);
        let mut requests = request.into_inner();
        let target = match first(&mut requests).await?.and_then(|first| first.kind) {
            Some(dial_request::Kind::Target(target))
                if Service::named(&target.service).is_some() =>
            {
                target
            }
            _ => {
                return Err(refusal(
                    Code::InvalidRequest,
                    "A `Dial` starts with a machine and one of its services.",
                )
                .into());
            }
        };
        let away = || {
            let message = "That machine does not listen at this hub. Check that `outrigger up --hub` runs there.";
            refusal(Code::Unavailable, message)
        };
        let listener = self.listener(&target.machine_id).ok_or_else(away)?;
        let call = TunnelCall { id: uuid::Uuid::new_v4().to_string(), service: target.service };
        let from_caller = chunks(requests, |request| match request.kind? {
            dial_request::Kind::Data(data) => Some(data),
            dial_request::Kind::Target(_) => None,
        });
        let (to_caller, answered) = oneshot::channel();
        let hang_up = HangUp(&self.0, (target.machine_id, call.id.clone()));
        let ringing = Ringing { from_caller: place.held_by(from_caller), to_caller };
        self.0.ringing.lock().insert(hang_up.1.clone(), ringing);
        let ring = async move { listener.send(call).await.ok().and(Some(answered))?.await.ok() };
        let from_target =
            tokio::time::timeout(PATIENCE, ring).await.ok().flatten().ok_or_else(away)?;
        Ok(Response::new(
            place.held_by(from_target).map(|data| DialResponse { data }).map(Ok).boxed(),
        ))
    }

    async fn answer(
        &self,
        request: Request<Streaming<AnswerRequest>>,
    ) -> Result<Response<Self::AnswerStream>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        let mut requests = request.into_inner();
        let Some(answer_request::Kind::CallId(id)) =
            first(&mut requests).await?.and_then(|it| it.kind)
        else {
            return Err(
                refusal(Code::InvalidRequest, "An `Answer` starts with a call's id.").into()
            );
        };
        let gone = || refusal(Code::NotFound, "No such call waits for this machine.");
        let ringing = self.0.ringing.lock().remove(&(caller.machine_id, id)).ok_or_else(gone)?;
        let from_target = chunks(requests, |request| match request.kind? {
            answer_request::Kind::Data(data) => Some(data),
            answer_request::Kind::CallId(_) => None,
        });
        ringing.to_caller.send(from_target).map_err(|_| gone())?;
        Ok(Response::new(ringing.from_caller.map(|data| AnswerResponse { data }).map(Ok).boxed()))
    }
}
