//! Which owner a call about a session goes to, as sessions move.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use outrigger_transport::{Channel, Network, Service};
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::v1::{GetStatusRequest, Machine, OwnerRedirect};
use outrigger_wire::{Error, Operation};
use parking_lot::Mutex;
use tonic::{Response, Status};

/// More than this many redirects in a row are taken for a loop.
const HOPS: usize = 16;
const GLANCE: Duration = Duration::from_secs(2);

pub(crate) type Rpc = SessionServiceClient<Channel>;

/// [`Routes::call`] of a method, with a request that names a session.
macro_rules! call {
    ($client:expr, $operation:ident, $method:ident($request:ident)) => {
        $client.routes.call(&$request.session_id, Operation::$operation, |mut rpc| {
            let request = $request.clone();
            async move { rpc.$method(request).await }
        })
    };
}
pub(crate) use call;

/// One owner.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) channel: Channel,
    /// For messages.
    pub(crate) name: String,
}

/// How other owners are reached.
pub(crate) enum Beyond {
    /// At the address, or the hubs, in a redirect.
    Addresses(Box<dyn Fn(&OwnerRedirect) -> Route + Send + Sync>),
    Mesh(Network),
}

#[derive(Clone)]
pub(crate) struct Routes(Arc<Shared>);

struct Shared {
    first: Route,
    beyond: Beyond,
    /// By session id.
    moved: Mutex<HashMap<String, Route>>,
}

impl Route {
    pub(crate) fn in_mesh(network: &Network, machine: &Machine) -> Self {
        Self { channel: network.channel(&machine.id, Service::Owner), name: machine.name.clone() }
    }

    pub(crate) fn rpc(&self) -> Rpc {
        SessionServiceClient::new(self.channel.clone())
    }

    pub(crate) fn failed(&self, operation: Operation) -> impl Fn(Status) -> Error + use<> {
        let name = self.name.clone();
        move |status| Error::from_call(&status, operation, &name)
    }
}

impl Routes {
    pub(crate) fn new(first: Route, beyond: Beyond) -> Self {
        Self(Arc::new(Shared { first, beyond, moved: Mutex::default() }))
    }

    /// The owner that the client was made for.
    pub(crate) fn first(&self) -> &Route {
        &self.0.first
    }

    pub(crate) fn of(&self, session_id: &str) -> Route {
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
        let mut hops = 0..HOPS;
        loop {
            let route = self.of(session_id);
            let error = match call(route.rpc()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => route.failed(operation)(status),
            };
            let Some(to) = hops.next().and(error.redirect()) else { return Err(error) };
            let next = match &self.0.beyond {
                Beyond::Mesh(network) => {
                    Route::in_mesh(network, &network.machine(&to.machine_id).await?)
                }
                Beyond::Addresses(_) if to.address.is_empty() && to.hub_urls.is_empty() => {
                    return Err(error);
                }
                Beyond::Addresses(dial) => dial(to),
            };
            self.0.moved.lock().insert(session_id.into(), next);
        }
    }

    /// For a session whose owner is silent, and so cannot say that it has been taken over.
    pub(crate) async fn look_around(&self, session_id: &str) {
        let mut others = vec![self.0.first.clone()];
        if let Beyond::Mesh(network) = &self.0.beyond {
            let may_own = |it: &&Machine| network.may_own(it);
            let machines = network.known_machines().unwrap_or_default();
            others =
                machines.iter().filter(may_own).map(|it| Route::in_mesh(network, it)).collect();
        }
        let silent = self.of(session_id).name;
        let ask = |route: Route| async move {
            let request = GetStatusRequest { session_id: session_id.into() };
            route.rpc().get_status(request).await.ok().map(|_| route)
        };
        let others = others.into_iter().filter(|route| route.name != silent);
        let mut owners =
            FuturesUnordered::from_iter(others.map(ask)).filter_map(std::future::ready);
        if let Ok(Some(owner)) = tokio::time::timeout(GLANCE, owners.next()).await {
            self.0.moved.lock().insert(session_id.into(), owner);
        }
    }
}
