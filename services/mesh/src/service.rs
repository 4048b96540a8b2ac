//! The gRPC `MeshService`: invitations, enrolment, renewal, revocation, rotation and announcements.

use std::sync::Arc;

use outrigger_telemetry::log::AUDIT;
use outrigger_transport::{Certificate, Peer};
use outrigger_wire::v1::mesh_service_server::MeshService;
use outrigger_wire::v1::{
    AnnounceRequest, AnnounceResponse, EnrollRequest, EnrollResponse, GetBundlesRequest,
    GetBundlesResponse, InviteRequest, InviteResponse, ListMachinesRequest, ListMachinesResponse,
    MachineRole, PrepareCaRequest, PrepareCaResponse, RenewRequest, RenewResponse, RevokeRequest,
    RevokeResponse, RotateRequest, RotateResponse, WithdrawRequest, WithdrawResponse,
};
use outrigger_wire::{Code, Error, Operation, blocking};
use tonic::{Request, Response, Status};

use crate::registrar::{Caller, Registrar, requested_key};
use crate::{Mesh, disk_error, mesh_error, trust};

impl Mesh {
    fn registrar(&self) -> Result<Arc<Registrar>, Error> {
        Some(self.registrar.clone()).filter(|registrar| registrar.is_holder()).ok_or_else(|| {
            let message = format!(
                "`{}` does not hold the mesh's CA. Ask the machine that does.",
                self.network.name()
            );
            mesh_error(Code::Unsupported, message)
        })
    }

    /// Returns the caller and the registrar, if that is an admin with its key on record.
    async fn for_admin(&self, caller: Caller) -> Result<(Peer, Arc<Registrar>), Error> {
        if caller.peer.role != MachineRole::Admin {
            let message = "Only an `admin` may invite or revoke, or replace the CA. Use the machine that made the mesh.";
            return Err(mesh_error(Code::Unauthorized, message));
        }
        let registrar = self.registrar()?;
        blocking(move || registrar.check_on_record(&caller).map(|()| (caller.peer, registrar)))
            .await
    }
}

fn caller<T>(request: &Request<T>) -> Result<Caller, Error> {
    let key = Certificate::of(request).map(|certificate| certificate.key);
    Ok(Caller { peer: Peer::of(request, Operation::Mesh)?, key })
}

#[tonic::async_trait]
impl MeshService for Mesh {
    async fn invite(
        &self,
        request: Request<InviteRequest>,
    ) -> Result<Response<InviteResponse>, Status> {
        let (caller, registrar) = self.for_admin(caller(&request)?).await?;
        Ok(blocking(move || registrar.invite(&caller, request.into_inner())).await?.into())
    }

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let Ok(registrar) = self.registrar() else {
            return Ok(self.hub.forward_enroll(request.into_inner()).await?.into());
        };
        let enroll = move || registrar.enroll(request.extensions().get(), request.get_ref());
        Ok(blocking(enroll).await?.into())
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let caller = caller(&request)?;
        let registrar = self.registrar()?;
        let key = requested_key(&request.get_ref().certificate_request_pem)?;
        let certificate_pem = blocking(move || registrar.renew(&caller, &key)).await?;
        Ok(RenewResponse { certificate_pem }.into())
    }

    async fn revoke(
        &self,
        request: Request<RevokeRequest>,
    ) -> Result<Response<RevokeResponse>, Status> {
        let (caller, registrar) = self.for_admin(caller(&request)?).await?;
        Ok(registrar.revoke(caller, request.into_inner().machine).await?.into())
    }

    async fn announce(
        &self,
        request: Request<AnnounceRequest>,
    ) -> Result<Response<AnnounceResponse>, Status> {
        let announcer = caller(&request)?;
        let caller = announcer.peer.clone();
        if let Ok(registrar) = self.registrar()
            && caller != *self.network.me()
        {
            blocking(move || registrar.note_presence(&announcer)).await?;
        }
        let AnnounceRequest { presence, known_list_version } = request.into_inner();
        let presence = presence.unwrap_or_default();
        let listed = self.network.directory().find(&caller.machine_id).map_err(disk_error)?;
        // Any node but the CA's learns of a new machine from that one.
        let is_news = listed.map_or(self.registrar.is_holder(), |listed| {
            listed.presence.as_ref() != Some(&presence)
        });
        if caller == *self.network.me() {
            self.update_own_presence(presence).await?;
        } else if is_news {
            let roster = self.roster.clone();
            blocking(move || roster.update_presence(&caller.machine_id, |_| presence)).await?;
        }
        // It is read first, so that it is never newer than the list.
        let list_version = self.network.list_version()?;
        let is_known = list_version == known_list_version;
        let machines = if is_known { Vec::new() } else { self.network.known_machines()? };
        Ok(AnnounceResponse { machines, list_version }.into())
    }

    async fn withdraw(
        &self,
        request: Request<WithdrawRequest>,
    ) -> Result<Response<WithdrawResponse>, Status> {
        let (_, registrar) = self.for_admin(caller(&request)?).await?;
        let count = blocking(move || registrar.withdraw(&request.get_ref().pool)).await?;
        Ok(WithdrawResponse { count: count as u32 }.into())
    }

    async fn rotate(
        &self,
        request: Request<RotateRequest>,
    ) -> Result<Response<RotateResponse>, Status> {
        let caller = caller(&request)?;
        let RotateRequest { start, to, force } = request.into_inner();
        let (Peer { user, machine_id, .. }, registrar) = self.for_admin(caller).await?;
        let successor = if start { Some(registrar.prepare(&to).await?) } else { None };
        let rotate = move || {
            if let Some(successor) = successor {
                registrar.start(successor)?;
                tracing::info!(target: AUDIT, user, machine_id, "rotating-ca");
            }
            registrar.advance(force)?;
            registrar.rotation()
        };
        Ok(blocking(rotate).await?.into())
    }

    async fn get_bundles(
        &self,
        request: Request<GetBundlesRequest>,
    ) -> Result<Response<GetBundlesResponse>, Status> {
        let (caller, registrar) = (caller(&request)?, self.registrar.clone());
        Ok(blocking(move || registrar.bundles(&caller, request.into_inner())).await?.into())
    }

    async fn prepare_ca(
        &self,
        request: Request<PrepareCaRequest>,
    ) -> Result<Response<PrepareCaResponse>, Status> {
        let (caller, network) = (Peer::of(&request, Operation::Mesh)?, self.network.clone());
        let holder_id = trust::newest_bundle(&network)?.unwrap_or_default().holder_id;
        if caller.machine_id != holder_id
            || caller == *network.me()
            || network.me().role != MachineRole::Admin
        {
            return Err(mesh_error(
                Code::Unauthorized,
                "Only the CA's machine may ask an admin for the next CA.",
            )
            .into());
        }
        Ok(blocking(move || trust::prepare_ca(&network)).await?.into())
    }

    async fn list_machines(
        &self,
        _: Request<ListMachinesRequest>,
    ) -> Result<Response<ListMachinesResponse>, Status> {
        self.refresh().await;
        Ok(ListMachinesResponse { machines: self.network.known_machines()? }.into())
    }
}
