//! `MeshService`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outrigger_transport::{IdentityFolder, Network, Peer};
use outrigger_wire::v1::mesh_service_server::MeshService;
use outrigger_wire::v1::{
    AnnounceRequest, AnnounceResponse, EnrollRequest, EnrollResponse, InviteRequest,
    InviteResponse, ListMachinesRequest, ListMachinesResponse, MachineRole,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::{Request, Response, Status};

use crate::authority::Authority;
use crate::disk_fault;
use crate::enrolment::{Registrar, uninvited};
use crate::invitations::Invitations;
use crate::roster::{Roster, blocking};

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// This machine's part in the mesh. Cheap to clone.
#[derive(Clone)]
pub struct Mesh {
    roster: Roster,
    /// Only on the machine that holds the CA.
    registrar: Option<Arc<Registrar>>,
    is_cut_off: Arc<AtomicBool>,
}

impl Mesh {
    pub fn open(home: &Path, network: Network) -> Result<Self, Error> {
        let (folder, roster) = (IdentityFolder::in_home(home), Roster::new(network));
        let registrar = Authority::load(&folder).map_err(disk_fault)?.map(|authority| {
            let invitations = Invitations::in_folder(&folder);
            Arc::new(Registrar { authority, invitations, roster: roster.clone() })
        });
        Ok(Self { roster, registrar, is_cut_off: Arc::default() })
    }

    /// Keeps the list fresh, until it is dropped.
    pub async fn keep_fresh(self) {
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            self.refresh().await;
        }
    }

    /// The list that we have serves if this fails. An outage is logged once.
    async fn refresh(&self) {
        let result = self.roster.exchange().await;
        let was_cut_off = self.is_cut_off.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (result, was_cut_off) {
            error.log();
        }
    }

    fn elsewhere(&self) -> Error {
        let message = format!(
            "`{}` does not hold the mesh's CA. Use the machine that made the mesh.",
            self.roster.network.name()
        );
        Operation::Mesh.error(Code::Unsupported, message)
    }
}

#[tonic::async_trait]
impl MeshService for Mesh {
    async fn invite(
        &self,
        request: Request<InviteRequest>,
    ) -> Result<Response<InviteResponse>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        if caller.role != MachineRole::Admin {
            let message = "Only an `admin` may invite. Use the machine that made the mesh.";
            return Err(Operation::Mesh.error(Code::Unauthorized, message).into());
        }
        let registrar = self.registrar.clone().ok_or_else(|| self.elsewhere())?;
        Ok(blocking(move || registrar.invite(&caller, request.into_inner())).await?.into())
    }

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let registrar = self.registrar.clone().ok_or_else(uninvited)?;
        Ok(blocking(move || registrar.enroll(request.get_ref())).await?.into())
    }

    async fn announce(
        &self,
        request: Request<AnnounceRequest>,
    ) -> Result<Response<AnnounceResponse>, Status> {
        let caller = Peer::of(&request, Operation::Mesh)?;
        let is_own = caller == *self.roster.network.me();
        if !is_own && self.registrar.is_none() {
            return Err(self.elsewhere().into());
        }
        let (roster, presence) =
            (self.roster.clone(), request.into_inner().presence.unwrap_or_default());
        let machines = blocking(move || roster.record(&caller.machine_id, presence)).await?;
        if is_own {
            self.refresh().await;
        }
        Ok(AnnounceResponse { machines }.into())
    }

    async fn list_machines(
        &self,
        _: Request<ListMachinesRequest>,
    ) -> Result<Response<ListMachinesResponse>, Status> {
        self.refresh().await;
        Ok(ListMachinesResponse { machines: self.roster.read()? }.into())
    }
}
