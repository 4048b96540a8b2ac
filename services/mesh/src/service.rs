//! `MeshService`.

use std::sync::Arc;

use outrigger_transport::Peer;
use outrigger_wire::v1::mesh_service_server::MeshService;
use outrigger_wire::v1::{
    AnnounceRequest, AnnounceResponse, EnrollRequest, EnrollResponse, InviteRequest,
    InviteResponse, ListMachinesRequest, ListMachinesResponse, MachineRole, RenewRequest,
    RenewResponse, RevokeRequest, RevokeResponse,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::{Request, Response, Status};

use crate::registrar::{Registrar, requested_key};
use crate::roster::blocking;
use crate::{Mesh, refusal};

impl Mesh {
    fn registrar(&self) -> Result<Arc<Registrar>, Error> {
        self.registrar.clone().ok_or_else(|| {
            let message = format!(
                "`{}` does not hold the mesh's CA. Ask the machine that made the mesh.",
                self.network.name()
            );
            refusal(Code::Unsupported, message)
        })
    }
}

fn admin<T>(request: &Request<T>) -> Result<Peer, Error> {
    let caller = Peer::of(request, Operation::Mesh)?;
    let message = "Only an `admin` may invite or revoke. Use the machine that made the mesh.";
    (caller.role == MachineRole::Admin)
        .then_some(caller)
        .ok_or_else(|| refusal(Code::Unauthorized, message))
}

#[tonic::async_trait]
impl MeshService for Mesh {
    async fn invite(
        &self,
        request: Request<InviteRequest>,
    ) -> Result<Response<InviteResponse>, Status> {
        let (caller, registrar) = (admin(&request)?, self.registrar()?);
        Ok(blocking(move || registrar.invite(&caller, request.into_inner())).await?.into())
    }

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let Some(registrar) = self.registrar.clone() else {
            return Ok(self.hub.pass_on(request.into_inner()).await?.into());
        };
        let enroll = move || registrar.enroll(request.extensions().get(), request.get_ref());
        Ok(blocking(enroll).await?.into())
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let (caller, registrar) = (Peer::of(&request, Operation::Mesh)?, self.registrar()?);
        let key = requested_key(&request.get_ref().certificate_request_pem)?;
        let certificate_pem = blocking(move || registrar.renew(&caller, &key)).await?;
        Ok(RenewResponse { certificate_pem }.into())
    }

    async fn revoke(
        &self,
        request: Request<RevokeRequest>,
    ) -> Result<Response<RevokeResponse>, Status> {
        let (caller, registrar) = (admin(&request)?, self.registrar()?);
        Ok(registrar.revoke(caller, request.into_inner().machine).await?.into())
    }

    async fn announce(
        &self,
        request: Request<AnnounceRequest>,
    ) -> Result<Response<AnnounceResponse>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        let said = request.into_inner().presence.unwrap_or_default();
        if caller == *self.network.me() {
            self.record_own(said).await?;
        } else if self.registrar.is_some()
            || self.network.known_machines()?.iter().any(|it| it.id == caller.machine_id)
        {
            // Any other node learns of a new machine from the CA's.
            let roster = self.roster.clone();
            blocking(move || roster.record(&caller.machine_id, |_| said)).await?;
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
