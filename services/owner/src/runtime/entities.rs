//! The `workspace-entity` tool, which runs inside the node that it is bound to.

use outrigger_transport::{Channel, Service};
use outrigger_wire::v1::catalog_service_client::CatalogServiceClient;
use outrigger_wire::v1::{CallEntityToolRequest, LaunchContext};
use outrigger_wire::{Error, Operation};

use super::Scope;
use crate::plan::Site;

pub(super) struct Entities {
    channel: Channel,
    context: LaunchContext,
    machine: String,
}

impl Entities {
    /// Fails if its machine will not host it.
    pub(super) async fn open(scope: &Scope, component: &str, site: &Site) -> Result<Self, Error> {
        let entities = Self {
            channel: scope.channel(site, Service::Executor),
            context: scope.context(component, site),
            machine: site.placement.machine_name.clone(),
        };
        entities.call("", String::new()).await.map(|_| entities)
    }

    pub(super) async fn call(
        &self,
        function: &str,
        arguments_json: String,
    ) -> Result<String, Error> {
        let request = CallEntityToolRequest {
            context: Some(self.context.clone()),
            function: function.into(),
            arguments_json,
        };
        let response =
            CatalogServiceClient::new(self.channel.clone()).call_entity_tool(request).await;
        Ok(response
            .map_err(|status| Error::from_call(&status, Operation::Tool, &self.machine))?
            .into_inner()
            .result_json)
    }
}
