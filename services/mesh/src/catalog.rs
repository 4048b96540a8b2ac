//! The gRPC `CatalogService`: reading and changing the entities in this machine's catalog.

use std::sync::Arc;

use outrigger_access::Gate;
use outrigger_catalog::Catalog;
use outrigger_manifest::{EntityKind, document};
use outrigger_transport::Peer;
use outrigger_wire::v1::catalog_service_server::CatalogService;
use outrigger_wire::v1::{
    ApplyEntityRequest, ApplyEntityResponse, CallEntityToolRequest, CallEntityToolResponse,
    DeleteEntityRequest, DeleteEntityResponse, GetEntityRequest, GetEntityResponse,
    ListEntitiesRequest, ListEntitiesResponse,
};
use outrigger_wire::{Code, Error, Operation, blocking};
use parking_lot::Mutex;
use tonic::{Request, Response, Status};

/// Serves a machine's catalog. Cheap to clone.
#[derive(Clone)]
pub struct CatalogApi {
    gate: Gate,
    /// Requests run one at a time, because a change reads the folder before it writes.
    folder_lock: Arc<Mutex<()>>,
}

impl CatalogApi {
    pub fn new(gate: Gate) -> Self {
        Self { gate, folder_lock: Arc::default() }
    }

    async fn serve<Req: Send + 'static, Res: Send + 'static>(
        &self,
        request: Request<Req>,
        is_write: bool,
        work: impl FnOnce(&Gate, Peer, Req) -> Result<Res, Error> + Send + 'static,
    ) -> Result<Response<Res>, Status> {
        let caller = Peer::of(&request, Operation::Catalog)?;
        self.gate.authorize_catalog(&caller, is_write)?;
        let api = self.clone();
        let request = request.into_inner();
        let response = blocking(move || {
            let _guard = api.folder_lock.lock();
            work(&api.gate, caller, request)
        });
        Ok(response.await?.into())
    }
}

#[tonic::async_trait]
impl CatalogService for CatalogApi {
    async fn apply_entity(
        &self,
        request: Request<ApplyEntityRequest>,
    ) -> Result<Response<ApplyEntityResponse>, Status> {
        self.serve(request, true, |gate, caller, file| {
            let applied =
                gate.catalog.apply(&file.text, &file.name, caller != *gate.network.me())?;
            tracing::info!(%caller, entity = ?applied.entity, "applied an entity");
            Ok(applied)
        })
        .await
    }

    async fn list_entities(
        &self,
        request: Request<ListEntitiesRequest>,
    ) -> Result<Response<ListEntitiesResponse>, Status> {
        self.serve(request, false, |gate, _, request| {
            gate.catalog.list(EntityKind::named(&request.kind), &request.page_token)
        })
        .await
    }

    async fn get_entity(
        &self,
        request: Request<GetEntityRequest>,
    ) -> Result<Response<GetEntityResponse>, Status> {
        self.serve(request, false, |gate, caller, request| {
            gate.catalog.get(
                EntityKind::named(&request.kind),
                &request.name,
                caller != *gate.network.me(),
            )
        })
        .await
    }

    async fn delete_entity(
        &self,
        request: Request<DeleteEntityRequest>,
    ) -> Result<Response<DeleteEntityResponse>, Status> {
        self.serve(request, true, |gate, caller, request| {
            let entity =
                Some(gate.catalog.delete(EntityKind::named(&request.kind), &request.name)?);
            tracing::info!(%caller, ?entity, "deleted an entity");
            Ok(DeleteEntityResponse { entity })
        })
        .await
    }

    async fn call_entity_tool(
        &self,
        request: Request<CallEntityToolRequest>,
    ) -> Result<Response<CallEntityToolResponse>, Status> {
        let function = &request.get_ref().function;
        let is_write = !function.is_empty() && Catalog::entity_tool_may_write(function);
        self.serve(request, is_write, |gate, caller, call| {
            let admitted = gate.admit(caller, call.context)?;
            if call.function.is_empty() {
                return Ok(CallEntityToolResponse::default());
            }
            let input = document::parse(&call.arguments_json)
                .map_err(|problem| problem.about("The call", Operation::Tool))?;
            if !admitted.host_trust.allows_call(outrigger_trust::Call {
                server: "workspace-entity",
                tool: &call.function,
                input: &input,
            }) {
                return Err(Operation::Tool.error(
                    Code::Unauthorized,
                    "The machine that runs this tool does not allow this call.",
                ));
            }
            Ok(CallEntityToolResponse {
                result_json: gate.catalog.call_entity_tool(&call.function, input)?.to_string(),
            })
        })
        .await
    }
}
