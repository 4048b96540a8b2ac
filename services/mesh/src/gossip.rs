//! Speaking to other nodes than the CA's.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use outrigger_transport::{Revoked, Route, Service};
use outrigger_wire::Error;
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{AnnounceRequest, Machine};

use crate::roster::{Roster, answer};

const AT_ONCE: usize = 256;

impl Roster {
    /// Exchanges revocations with every other node. Gives each with the list that it then has, if
    /// it answered.
    pub(crate) async fn greet_all(&self) -> Result<Vec<(Machine, Option<Arc<Revoked>>)>, Error> {
        let greet = |node: Machine| {
            async {
                let list = self.0.greet(&node).await.ok().map(|greeting| greeting.revoked);
                (node, list)
            }
            .boxed()
        };
        Ok(together(self.others()?.into_iter().map(greet).collect()).await)
    }

    /// Tells at most so many other nodes where this one is. As with any call, whichever side has the
    /// older list of revocations gets the newer.
    pub(crate) async fn tell(&self, most: usize) -> Result<(), Error> {
        let request = &AnnounceRequest { presence: self.own_presence()? };
        let tell = |node: Machine| {
            let mut mesh =
                MeshServiceClient::new(self.0.dial(&node.id, Service::Executor, Route::Any));
            async move {
                if let Err(error) = answer(&node, mesh.announce(request.clone())).await {
                    tracing::debug!(%error, "`{}` was not told", node.name);
                }
            }
            .boxed()
        };
        together(self.others()?.into_iter().take(most).map(tell).collect()).await;
        Ok(())
    }

    /// In a random order.
    fn others(&self) -> Result<Vec<Machine>, Error> {
        let mut nodes = self.0.known_machines()?;
        nodes.retain(|machine| machine.presence.is_some() && machine.id != self.0.me().machine_id);
        fastrand::shuffle(&mut nodes);
        Ok(nodes)
    }
}

async fn together<T>(calls: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    futures::stream::iter(calls).buffer_unordered(AT_ONCE).collect().await
}
