//! The gRPC `MeshService`: invitations, enrolment, renewal, revocation and announcements.

use std::sync::Arc;

use outrigger_transport::Peer;
use outrigger_wire::v1::mesh_service_server::MeshService;
use outrigger_wire::v1::{
    AnnounceRequest, AnnounceResponse, EnrollRequest, EnrollResponse, InviteRequest,
    InviteResponse, ListMachinesRequest, ListMachinesResponse, MachineRole, RenewRequest,
    RenewResponse, RevokeRequest, RevokeResponse,
};
use outrigger_wire::{Code, Error, Operation, blocking};
use tonic::{Request, Response, Status};

use crate::registrar::{Registrar, requested_key};
use crate::{Mesh, mesh_error};

impl Mesh {
    fn registrar(&self) -> Result<Arc<Registrar>, Error> {
        self.registrar.clone().ok_or_else(|| {
            let message = format!(
                "`{}` does not hold the mesh's CA. Ask the machine that made the mesh.",
                self.network.name()
            );
            mesh_error(Code::Unsupported, message)
        })
    }
}

fn require_admin<T>(request: &Request<T>) -> Result<Peer, Error> {
    let caller = Peer::of(request, Operation::Mesh)?;
    if caller.role != MachineRole::Admin {
        let message = "Only an `admin` may invite or revoke. Use the machine that made the mesh.";
        return Err(mesh_error(Code::Unauthorized, message));
    }
    Ok(caller)
}

#[tonic::async_trait]
impl MeshService for Mesh {
    async fn invite(
        &self,
        request: Request<InviteRequest>,
    ) -> Result<Response<InviteResponse>, Status> {
        let caller = require_admin(&request)?;
        let registrar = self.registrar()?;
        Ok(blocking(move || registrar.invite(&caller, request.into_inner())).await?.into())
    }

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let Some(registrar) = self.registrar.clone() else {
            return Ok(self.hub.forward_enroll(request.into_inner()).await?.into());
        };
        let enroll = move || registrar.enroll(request.extensions().get(), request.get_ref());
        Ok(blocking(enroll).await?.into())
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        let registrar = self.registrar()?;
        let key = requested_key(&request.get_ref().certificate_request_pem)?;
        let certificate_pem = blocking(move || registrar.renew(&caller, &key)).await?;
        Ok(RenewResponse { certificate_pem }.into())
    }

    async fn revoke(
        &self,
        request: Request<RevokeRequest>,
    ) -> Result<Response<RevokeResponse>, Status> {
        let caller = require_admin(&request)?;
        let registrar = self.registrar()?;
        Ok(registrar.revoke(caller, request.into_inner().machine).await?.into())
    }

    async fn announce(
        &self,
        request: Request<AnnounceRequest>,
    ) -> Result<Response<AnnounceResponse>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        let presence = request.into_inner().presence.unwrap_or_default();
        if caller == *self.network.me() {
            self.update_own_presence(presence).await?;
        } else if self.registrar.is_some()
            || self.network.known_machines()?.iter().any(|machine| machine.id == caller.machine_id)
        {
            // Any other node learns of a new machine from the CA's.
            let roster = self.roster.clone();
            blocking(move || roster.update_presence(&caller.machine_id, |_| presence)).await?;
        }
        Ok(AnnounceResponse { machines: self.network.known_machines()? }.into())
    }

    async fn list_machines(
        &self,
        _: Request<ListMachinesRequest>,
    ) -> Result<Response<ListMachinesResponse>, Status> {
        self.refresh().await;
        Ok(ListMachinesResponse { machines: self.network.known_machines()? }.into())
    }
}
