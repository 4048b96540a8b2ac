//! The one place where the services meet.

use std::time::Duration;

use futures::future::OptionFuture;
use outrigger_executor::Executor;
use outrigger_mesh::{CatalogApi, Mesh, Settings};
use outrigger_owner::Owner;
use outrigger_relay::Relay;
use outrigger_sandbox::Sandbox;
use outrigger_store::Store;
use outrigger_transport::{Handler, Network, Service};
use outrigger_wire::v1::{
    catalog_service_server, executor_service_server, hub_service_server, mesh_service_server,
    model_service_server, relay_service_server, session_service_server,
};
use tonic::service::Routes;

use crate::config::Config;
use crate::failure::Outcome;
use crate::home::Home;

/// So that the metric follows a renewal in a process that nobody calls.
const REREAD_CREDENTIALS: Duration = Duration::from_secs(1);

/// What is settled before the services open.
pub(super) struct Given {
    /// There is one if the owner is wanted.
    pub(super) store: Option<Store>,
    /// There is one if the executor is wanted.
    pub(super) sandbox: Option<Sandbox>,
    pub(super) mesh: Settings,
}

/// The services of this process.
pub(super) struct Services {
    handler: Handler,
    owner: Option<Owner>,
    executor: Option<(Sandbox, Mesh)>,
}

impl Services {
    pub(super) async fn open(
        home: &Home,
        config: &Config,
        network: &Network,
        wanted: &[Service],
        Given { store, sandbox, mesh }: Given,
    ) -> Outcome<Self> {
        let gate = home.gate(network, config);
        let (mut routes, mut names) = (Routes::builder(), Vec::new());
        let (mut owner, mut executor) = (None, None);

        if let Some(store) = store {
            let (network, catalog, reconnect_grace) =
                (network.clone(), gate.catalog.clone(), config.reconnect_grace());
            let opened =
                Owner::open(outrigger_owner::Parts { network, catalog, store, reconnect_grace })
                    .await?;
            routes.add_service(session_service_server::SessionServiceServer::new(opened.clone()));
            names.push(session_service_server::SERVICE_NAME);
            owner = Some(opened);
        }
        if let Some(sandbox) = sandbox {
            let mesh = Mesh::open(network.clone(), mesh)?;
            let opened = Executor::new(gate.clone(), sandbox.clone());
            routes.add_service(executor_service_server::ExecutorServiceServer::new(opened.clone()));
            routes.add_service(model_service_server::ModelServiceServer::new(opened));
            routes.add_service(mesh_service_server::MeshServiceServer::new(mesh.clone()));
            routes.add_service(hub_service_server::HubServiceServer::new(mesh.hub.clone()));
            routes.add_service(catalog_service_server::CatalogServiceServer::new(CatalogApi::new(
                gate.clone(),
            )));
            names.extend([
                catalog_service_server::SERVICE_NAME,
                executor_service_server::SERVICE_NAME,
                hub_service_server::SERVICE_NAME,
                model_service_server::SERVICE_NAME,
                mesh_service_server::SERVICE_NAME,
            ]);
            executor = Some((sandbox, mesh));
        }
        if wanted.contains(&Service::Relay) {
            routes.add_service(relay_service_server::RelayServiceServer::new(Relay::new(gate)));
            names.push(relay_service_server::SERVICE_NAME);
        }

        let handler = Handler::new(routes.routes(), &names, network).await;
        network.serve_in_process(wanted, &handler);
        Ok(Self { handler, owner, executor })
    }

    pub(super) fn handler(&self) -> Handler {
        self.handler.clone()
    }

    /// Does the services' periodic work, for ever.
    pub(super) async fn tend(&self, network: &Network) -> Outcome {
        let mesh = OptionFuture::from(self.executor.as_ref().map(|(_, mesh)| mesh.tend()));
        let reread = async {
            loop {
                tokio::time::sleep(REREAD_CREDENTIALS).await;
                network.credentials();
            }
        };
        tokio::join!(mesh, reread).1
    }

    /// Waits a little for that work to make this machine reachable.
    pub(super) async fn settle(&self) {
        if let Some((_, mesh)) = &self.executor {
            mesh.settle().await;
        }
    }

    /// Stops this machine's sessions, then whatever it runs for other machines.
    pub(super) async fn close(&self) {
        self.handler.report_stopping().await;
        if let Some(owner) = &self.owner {
            owner.close().await;
        }
        if let Some((sandbox, _)) = &self.executor {
            sandbox.close().await;
        }
    }
}
