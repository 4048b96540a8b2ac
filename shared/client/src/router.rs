//! Sends each call to the session's current owner, following redirects as sessions move.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use outrigger_transport::{Channel, Directory, Network, Service};
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::v1::{GetStatusRequest, Machine, OwnerRedirect};
use outrigger_wire::{Error, Operation};
use parking_lot::Mutex;
use tonic::{Response, Status};

/// More than this many redirects in a row are taken for a loop.
const MAX_REDIRECTS: usize = 16;
/// How long other owners get to say that they have a session.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) type Rpc = SessionServiceClient<Channel>;

/// Passes a gRPC method to [`Router::call`]. The request must have a `session_id`.
macro_rules! call {
    ($client:expr, $operation:ident, $method:ident($request:ident)) => {
        $client.router.call(&$request.session_id, Operation::$operation, |mut rpc| {
            let request = $request.clone();
            async move { rpc.$method(request).await }
        })
    };
}
pub(crate) use call;

/// A channel to one owner.
#[derive(Clone)]
pub(crate) struct OwnerChannel {
    pub(crate) channel: Channel,
    /// What error messages call the owner.
    pub(crate) name: String,
    /// It is known to be of an earlier release.
    pub(crate) is_outdated: bool,
}

/// How other owners are reached.
pub(crate) enum Discovery {
    /// Dials the address or the hubs that a redirect names.
    Addresses(Box<dyn Fn(&OwnerRedirect) -> OwnerChannel + Send + Sync>),
    Mesh(Network),
}

#[derive(Clone)]
pub(crate) struct Router(Arc<Shared>);

struct Shared {
    first: OwnerChannel,
    discovery: Discovery,
    /// The new owner of each session that has moved, by session id.
    moved: Mutex<HashMap<String, OwnerChannel>>,
}

impl OwnerChannel {
    pub(crate) fn in_mesh(network: &Network, machine: &Machine) -> Self {
        Self {
            channel: network.channel(&machine.id, Service::Owner),
            name: machine.name.clone(),
            is_outdated: machine.is_outdated(),
        }
    }

    pub(crate) fn rpc(&self) -> Rpc {
        SessionServiceClient::new(self.channel.clone())
    }

    pub(crate) fn failed(&self, operation: Operation) -> impl Fn(Status) -> Error + use<> {
        let name = self.name.clone();
        move |status| Error::from_call(&status, operation, &name)
    }
}

impl Router {
    pub(crate) fn new(first: OwnerChannel, discovery: Discovery) -> Self {
        Self(Arc::new(Shared { first, discovery, moved: Mutex::default() }))
    }

    /// The owner that the client was made for.
    pub(crate) fn first(&self) -> &OwnerChannel {
        &self.0.first
    }

    pub(crate) fn of(&self, session_id: &str) -> OwnerChannel {
        self.0.moved.lock().get(session_id).unwrap_or(&self.0.first).clone()
    }

    /// Makes a call, and again wherever the session is said to have gone.
    pub(crate) async fn call<T, F>(
        &self,
        session_id: &str,
        operation: Operation,
        call: impl Fn(Rpc) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut redirects = 0..MAX_REDIRECTS;
        loop {
            let route = self.of(session_id);
            let error = match call(route.rpc()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => route.failed(operation)(status),
            };
            let Some(to) = redirects.next().and(error.redirect()) else { return Err(error) };
            let next = match &self.0.discovery {
                Discovery::Mesh(network) => {
                    OwnerChannel::in_mesh(network, &network.machine(&to.machine_id).await?)
                }
                Discovery::Addresses(_) if to.address.is_empty() && to.hub_urls.is_empty() => {
                    return Err(error);
                }
                Discovery::Addresses(dial) => dial(to),
            };
            self.0.moved.lock().insert(session_id.into(), next);
        }
    }

    /// Asks the other owners for a session, because an owner that is down cannot redirect.
    pub(crate) async fn find_new_owner(&self, session_id: &str) {
        let mut others = vec![self.0.first.clone()];
        if let Discovery::Mesh(network) = &self.0.discovery {
            let machines = network.known_machines().unwrap_or_default();
            // A session stays with its user, who is not this one if it is shared.
            let first = Directory::find_among(&machines, &self.0.first.name);
            let user = first.map_or(&network.me().user, |machine| &machine.user);
            let may_own = |machine: &&Machine| machine.user == *user && machine.is_owner();
            others = machines
                .iter()
                .filter(may_own)
                .map(|machine| OwnerChannel::in_mesh(network, machine))
                .collect();
        }
        let unreachable = self.of(session_id).name;
        let probe = |route: OwnerChannel| async move {
            let request = GetStatusRequest { session_id: session_id.into() };
            route.rpc().get_status(request).await.ok().map(|_| route)
        };
        let others = others.into_iter().filter(|route| route.name != unreachable);
        let mut owners =
            FuturesUnordered::from_iter(others.map(probe)).filter_map(std::future::ready);
        if let Ok(Some(owner)) = tokio::time::timeout(SEARCH_TIMEOUT, owners.next()).await {
            self.0.moved.lock().insert(session_id.into(), owner);
        }
    }
}
