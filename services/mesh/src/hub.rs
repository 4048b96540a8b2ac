//! The gRPC `HubService`, which tunnels connections to machines that can only dial out. Each end of
//! a tunnel gets the other's requests as its responses, so there is no task and no queue, and a
//! slow reader slows only its own writer.

mod quota;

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

use self::quota::TunnelQuota;
use crate::mesh_error;
use crate::registrar::invalid_invitation;
use crate::roster::call_with_timeout;

/// How long to wait for a stream's first message, and for a machine to answer a call.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_CALLS: usize = 64;
/// Enrolments are limited because anyone may request one, without a certificate.
const MAX_CONCURRENT_ENROLMENTS: usize = 8;

type Chunks = BoxStream<'static, Bytes>;

/// Connects callers to the machines that listen here. Cheap to clone.
#[derive(Clone)]
pub struct Hub(Arc<HubState>);

struct HubState {
    network: Network,
    /// The key is the listening machine's id.
    listeners: Mutex<HashMap<String, mpsc::Sender<TunnelCall>>>,
    /// The key is the id of the called machine and the id of the call.
    pending: Mutex<HashMap<(String, String), PendingTunnel>>,
    quota: TunnelQuota,
    enrolments: Semaphore,
}

struct PendingTunnel {
    from_caller: Chunks,
    to_caller: oneshot::Sender<Chunks>,
}

/// Removes a pending tunnel, however its `Dial` ends.
struct PendingGuard<'a> {
    hub: &'a HubState,
    key: (String, String),
}

impl Drop for PendingGuard<'_> {
    fn drop(&mut self) {
        self.hub.pending.lock().remove(&self.key);
    }
}

async fn first_message<T>(requests: &mut Streaming<T>) -> Result<Option<T>, Status> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, requests.message()).await.unwrap_or(Ok(None))
}

/// Streams the data in `requests`, and ends at the first request that fails or has none.
fn chunks<T: 'static>(requests: Streaming<T>, data: fn(T) -> Option<Bytes>) -> Chunks {
    requests.scan((), move |(), request| std::future::ready(request.ok().and_then(data))).boxed()
}

impl Hub {
    pub(crate) fn new(network: Network) -> Self {
        Self(Arc::new(HubState {
            network,
            listeners: Mutex::default(),
            pending: Mutex::default(),
            quota: TunnelQuota::default(),
            enrolments: Semaphore::new(MAX_CONCURRENT_ENROLMENTS),
        }))
    }

    fn listener(&self, machine_id: &str) -> Option<mpsc::Sender<TunnelCall>> {
        self.0.listeners.lock().get(machine_id).filter(|calls| !calls.is_closed()).cloned()
    }

    /// Forwards an enrolment to the CA's machine, if that listens at this hub.
    pub(crate) async fn forward_enroll(
        &self,
        request: EnrollRequest,
    ) -> Result<EnrollResponse, Error> {
        if !crate::invitations::is_signed(&request) {
            return Err(invalid_invitation());
        }
        let unavailable = || {
            let message = "The machine that holds the CA does not answer at this hub. Try again.";
            mesh_error(Code::Unavailable, message)
        };
        let founder = self.0.network.founder()?;
        let _permit = self
            .listener(&founder.id)
            .and(self.0.enrolments.try_acquire().ok())
            .ok_or_else(unavailable)?;
        let mut mesh =
            MeshServiceClient::new(self.0.network.channel(&founder.id, Service::Executor));
        let enrolled = call_with_timeout(&founder, mesh.enroll(request)).await;
        // The caller is not authenticated, so the error must name no machine.
        enrolled.map_err(|error| match error.code() {
            Code::Unavailable => unavailable().because(&error),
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
            return Err(mesh_error(Code::Unauthorized, "A `client` hosts nothing.").into());
        }
        let (sender, mut calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|id, calls| *id != caller.machine_id && !calls.is_closed());
        if listeners.len() >= limits::MACHINES {
            return Err(mesh_error(Code::LimitExceeded, "This hub is full. Use another.").into());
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
        let permit =
            Arc::new(self.0.quota.acquire(&Peer::of(&request, Operation::Mesh)?.machine_id)?);
        let mut requests = request.into_inner();
        let target = match first_message(&mut requests).await?.and_then(|request| request.kind) {
            Some(dial_request::Kind::Target(target))
                if Service::named(&target.service).is_some() =>
            {
                target
            }
            _ => {
                let message = "A `Dial` starts with a machine and one of its services.";
                return Err(mesh_error(Code::InvalidRequest, message).into());
            }
        };
        let unavailable = || {
            let message = "That machine does not listen at this hub. Check that `outrigger up --hub` runs there.";
            mesh_error(Code::Unavailable, message)
        };
        let listener = self.listener(&target.machine_id).ok_or_else(unavailable)?;
        let call = TunnelCall { id: uuid::Uuid::new_v4().to_string(), service: target.service };
        let from_caller = chunks(requests, |request| match request.kind? {
            dial_request::Kind::Data(data) => Some(data),
            dial_request::Kind::Target(_) => None,
        });
        let (to_caller, answered) = oneshot::channel();
        let guard = PendingGuard { hub: &self.0, key: (target.machine_id, call.id.clone()) };
        let tunnel = PendingTunnel { from_caller: permit.attach_to(from_caller), to_caller };
        self.0.pending.lock().insert(guard.key.clone(), tunnel);
        let connect = async move { listener.send(call).await.ok().and(Some(answered))?.await.ok() };
        let from_target = tokio::time::timeout(HANDSHAKE_TIMEOUT, connect)
            .await
            .ok()
            .flatten()
            .ok_or_else(unavailable)?;
        Ok(Response::new(
            permit.attach_to(from_target).map(|data| DialResponse { data }).map(Ok).boxed(),
        ))
    }

    async fn answer(
        &self,
        request: Request<Streaming<AnswerRequest>>,
    ) -> Result<Response<Self::AnswerStream>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        let mut requests = request.into_inner();
        let Some(answer_request::Kind::CallId(id)) =
            first_message(&mut requests).await?.and_then(|request| request.kind)
        else {
            return Err(
                mesh_error(Code::InvalidRequest, "An `Answer` starts with a call's id.").into()
            );
        };
        let not_found = || mesh_error(Code::NotFound, "No such call waits for this machine.");
        let tunnel =
            self.0.pending.lock().remove(&(caller.machine_id, id)).ok_or_else(not_found)?;
        let from_target = chunks(requests, |request| match request.kind? {
            answer_request::Kind::Data(data) => Some(data),
            answer_request::Kind::CallId(_) => None,
        });
        tunnel.to_caller.send(from_target).map_err(|_| not_found())?;
        Ok(Response::new(tunnel.from_caller.map(|data| AnswerResponse { data }).map(Ok).boxed()))
    }
}
