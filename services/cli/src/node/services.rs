//! The one place where the services meet.

use outrigger_executor::Executor;
use outrigger_mesh::{CatalogApi, Mesh};
use outrigger_owner::Owner;
use outrigger_relay::Relay;
use outrigger_sandbox::Sandbox;
use outrigger_store::Store;
use outrigger_transport::{Handler, Network, Service};
use outrigger_wire::v1::{
    catalog_service_server, executor_service_server, mesh_service_server, model_service_server,
    relay_service_server, session_service_server,
};
use tonic::service::Routes;

use crate::config::Config;
use crate::failure::{self, Outcome};
use crate::home::Home;

/// The services of this process.
pub(super) struct Services {
    handler: Handler,
    owner: Option<Owner>,
    executor: Option<(Sandbox, Mesh)>,
}

impl Services {
    /// There is a `store` if the owner is wanted.
    pub(super) async fn open(
        home: &Home,
        config: &Config,
        network: &Network,
        wanted: &[Service],
        store: Option<Store>,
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
        if wanted.contains(&Service::Executor) {
            let sandbox = Sandbox::open(home.host(), config.backends()).await;
            let sandbox = sandbox.map_err(failure::local("Processes cannot be launched here."))?;
            let mesh = Mesh::open(&home.0, network.clone())?;
            let opened = Executor::new(gate.clone(), sandbox.clone());
            routes.add_service(executor_service_server::ExecutorServiceServer::new(opened.clone()));
            routes.add_service(model_service_server::ModelServiceServer::new(opened));
            routes.add_service(mesh_service_server::MeshServiceServer::new(mesh.clone()));
            routes.add_service(catalog_service_server::CatalogServiceServer::new(CatalogApi::new(
                gate.clone(),
            )));
            names.extend([
                catalog_service_server::SERVICE_NAME,
                executor_service_server::SERVICE_NAME,
                model_service_server::SERVICE_NAME,
                mesh_service_server::SERVICE_NAME,
            ]);
            executor = Some((sandbox, mesh));
        }
        if wanted.contains(&Service::Relay) {
            routes.add_service(relay_service_server::RelayServiceServer::new(Relay::new(gate)));
            names.push(relay_service_server::SERVICE_NAME);
        }

        let handler = Handler::new(routes.routes(), &names).await;
        let handler = handler.map_err(failure::local("The API cannot be served."))?;
        network.serve_in_process(wanted, &handler);
        Ok(Self { handler, owner, executor })
    }

    pub(super) fn handler(&self) -> Handler {
        self.handler.clone()
    }

    /// Does the services' periodic work, for ever.
    pub(super) async fn tend(&self) -> Outcome {
        if let Some((_, mesh)) = &self.executor {
            mesh.clone().keep_fresh().await;
        }
        std::future::pending().await
    }

    /// Stops this machine's sessions, then whatever it runs for other machines.
    pub(super) async fn close(&self) {
        if let Some(owner) = &self.owner {
            owner.close().await;
        }
        if let Some((sandbox, _)) = &self.executor {
            sandbox.close().await;
        }
    }
}
