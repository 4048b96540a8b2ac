//! The one place where the services meet.

use std::time::Duration;

use futures::future::OptionFuture;
use outrigger_access::Gate;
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

use crate::error::Result;

/// Credentials are reread this often, so that the expiry metric follows a renewal in an idle
/// process.
const CREDENTIALS_REFRESH: Duration = Duration::from_secs(1);

/// What is opened or decided before the services are.
pub(crate) struct Resources<'a> {
    pub(crate) wanted: &'a [Service],
    /// The owner runs if there is a store.
    pub(crate) store: Option<Store>,
    /// The executor runs if there is a sandbox.
    pub(crate) sandbox: Option<Sandbox>,
    pub(crate) reconnect_grace: Duration,
    pub(crate) project_rules: outrigger_owner::ProjectRules,
    pub(crate) attention: tokio::sync::broadcast::Sender<outrigger_owner::Attention>,
    pub(crate) mesh: Settings,
}

/// The services of this process.
pub(crate) struct Services {
    handler: Handler,
    owner: Option<Owner>,
    executor: Option<(Sandbox, Mesh)>,
}

impl Services {
    pub(crate) async fn open(
        gate: Gate,
        network: &Network,
        resources: Resources<'_>,
    ) -> Result<Self> {
        let Resources { wanted, store, sandbox, reconnect_grace, project_rules, attention, mesh } =
            resources;
        let mut routes = Routes::builder();
        let mut names = Vec::new();
        let mut owner = None;
        let mut executor = None;

        if let Some(store) = store {
            let network = network.clone();
            let catalog = gate.catalog.clone();
            let opened = Owner::open(outrigger_owner::OwnerState {
                network,
                catalog,
                store,
                reconnect_grace,
                project_rules,
                pools: Default::default(),
                saves: Default::default(),
                guests: Default::default(),
                attention,
            })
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

    pub(crate) fn handler(&self) -> Handler {
        self.handler.clone()
    }

    /// Does the services' periodic work, for ever.
    pub(crate) async fn maintain(&self, network: &Network) -> Result {
        let mesh = OptionFuture::from(self.executor.as_ref().map(|(_, mesh)| mesh.run()));
        let reread = async {
            loop {
                tokio::time::sleep(CREDENTIALS_REFRESH).await;
                network.credentials();
            }
        };
        tokio::join!(mesh, reread).1
    }

    /// Waits briefly for [`Self::maintain`] to make this machine reachable.
    pub(crate) async fn wait_until_reachable(&self) {
        if let Some((_, mesh)) = &self.executor {
            mesh.wait_until_reachable().await;
        }
    }

    /// Waits until what was sent through a hub has left this machine.
    pub(crate) async fn wait_for_tunnels(&self) {
        if let Some((_, mesh)) = &self.executor {
            mesh.wait_for_tunnels().await;
        }
    }

    /// Stops this machine's sessions, then whatever it runs for other machines.
    pub(crate) async fn close(&self) {
        self.handler.report_stopping().await;
        if let Some(owner) = &self.owner {
            owner.close().await;
        }
        if let Some((sandbox, _)) = &self.executor {
            sandbox.close().await;
        }
    }
}
