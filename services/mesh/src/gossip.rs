//! Gossip with the other nodes, which works while the CA's machine is away.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use outrigger_transport::{Revoked, Route, Service};
use outrigger_wire::Error;
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{AnnounceRequest, Machine};

use crate::roster::{Roster, call_with_timeout};

const MAX_CONCURRENT_CALLS: usize = 256;

impl Roster {
    /// Exchanges revocations with every other node. Returns each node with the list that it then
    /// has, or with `None` if it did not answer.
    pub(crate) async fn exchange_revocations(
        &self,
    ) -> Result<Vec<(Machine, Option<Arc<Revoked>>)>, Error> {
        let greet = |node: Machine| {
            async {
                let list = self.0.greet(&node).await.ok().map(|greeting| greeting.revoked);
                (node, list)
            }
            .boxed()
        };
        Ok(run_concurrently(self.shuffled_peers()?.into_iter().map(greet).collect()).await)
    }

    /// Announces this node's addresses to at most `max_peers` others. As with any call, the side
    /// with the older list of revocations gets the newer one.
    pub(crate) async fn announce_to_peers(&self, max_peers: usize) -> Result<(), Error> {
        let request = &AnnounceRequest { presence: self.own_presence()?, ..Default::default() };
        let announce = |node: Machine| {
            let mut mesh =
                MeshServiceClient::new(self.0.dial(&node.id, Service::Executor, Route::Any));
            async move {
                if let Err(error) = call_with_timeout(&node, mesh.announce(request.clone())).await {
                    tracing::debug!(%error, "`{}` did not get the announcement", node.name);
                }
            }
            .boxed()
        };
        let peers = self.shuffled_peers()?.into_iter().take(max_peers);
        run_concurrently(peers.map(announce).collect()).await;
        Ok(())
    }

    fn shuffled_peers(&self) -> Result<Vec<Machine>, Error> {
        let mut nodes = self.0.known_machines()?;
        nodes.retain(|machine| machine.presence.is_some() && machine.id != self.0.me().machine_id);
        fastrand::shuffle(&mut nodes);
        Ok(nodes)
    }
}

async fn run_concurrently<T>(calls: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    futures::stream::iter(calls).buffer_unordered(MAX_CONCURRENT_CALLS).collect().await
}
