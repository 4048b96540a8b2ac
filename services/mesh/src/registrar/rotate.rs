//! Replacing the CA: every machine first trusts the new one, then gets a certificate from it, and then
//! stops trusting the old one.

use std::time::Duration;

use outrigger_transport::{Directory, Route, Service};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{
    GetBundlesRequest, GetBundlesResponse, Machine, MachineRole, PrepareCaRequest,
    PrepareCaResponse, RotateResponse, RotationStep, TrustBundle,
};
use outrigger_wire::{Code, Error};

use super::{Caller, Registrar, has_expired, has_key};
use crate::attendance::RotationProgress;
use crate::authority::NewCa;
use crate::bundles::Chain;
use crate::new_key::NewKey;
use crate::roster::call_with_timeout;
use crate::trust::ROTATION_INTERVAL;
use crate::trust::{is_issued_by, newest_bundle, update_chain};
use crate::{disk_error, mesh_error};

/// A node that has been silent for this long is down, and catches up when it starts.
const DOWN_AFTER: Duration = Duration::from_secs(25);

/// The machine to which the CA moves, and what it has made.
pub(crate) struct Successor(String, PrepareCaResponse);

impl Registrar {
    /// Makes the first bundle, if there is none.
    pub(crate) fn found_chain(&self) -> Result<(), Error> {
        if newest_bundle(&self.network)?.is_some() {
            return Ok(());
        }
        let me = self.network.me();
        self.check_on_record(&Caller {
            peer: me.clone(),
            key: Some(self.network.credentials().certificate.key),
        })?;
        let first = TrustBundle {
            holder_id: me.machine_id.clone(),
            ca_pems: vec![self.authority()?.pem],
            ..Default::default()
        };
        update_chain(&self.network, |chain| chain.append(first, None))
    }

    /// Gives this machine a new certificate, and a new key for the next bundle.
    pub(crate) fn renew_self(&self) -> Result<(), Error> {
        let new_key = NewKey::generate().map_err(disk_error)?;
        let certificate =
            self.renew(&Caller { peer: self.network.me().clone(), key: None }, new_key.public())?;
        new_key.install(self.network.folder(), &certificate).map_err(disk_error)?;
        update_chain(&self.network, |chain| {
            chain.newest().map_or(Ok(()), |same| chain.append(same, None))
        })
    }

    /// Any node answers, since one that has just given the CA away is still asked.
    pub(crate) fn bundles(
        &self,
        caller: &Caller,
        request: GetBundlesRequest,
    ) -> Result<GetBundlesResponse, Error> {
        let (known, bundles) =
            Chain::read(self.network.folder()).map_err(disk_error)?.after(&request.next_key);
        if self.is_holder() && self.check_on_record(caller).is_ok() {
            let progress = RotationProgress {
                ca_pems: known.unwrap_or_default().ca_pems,
                is_renewed: request.is_renewed,
            };
            self.attendance.note(&caller.peer.machine_id, Some(progress));
        }
        if bundles.is_empty() {
            return Ok(GetBundlesResponse::default());
        }
        Ok(GetBundlesResponse {
            bundles,
            revocations: self.network.revocations().current().signed(),
            machines: self.network.known_machines()?,
        })
    }

    /// The other machines whose certificates a rotation replaces.
    fn followers(&self) -> Result<Vec<Machine>, Error> {
        let mut machines = self.network.known_machines()?;
        machines.retain(|it| {
            !(it.revoked
                || it.temporary
                || has_expired(it)
                || it.id == self.network.me().machine_id)
        });
        Ok(machines)
    }

    /// Checks that a rotation can start, and has the machine `to`, if one is named, make its CA.
    pub(crate) async fn prepare(&self, to: &str) -> Result<Option<Successor>, Error> {
        if self.network.has_outside_ca() {
            let message = "An outside CA issues this mesh's certificates. Replace it in the files under `[tls]`.";
            return Err(mesh_error(Code::Unsupported, message));
        }
        let followers = self.followers()?;
        if let Some(Machine { name, .. }) =
            followers.iter().find(|machine| machine.lacks("rotation"))
        {
            let message = format!(
                "`{name}` is too old to learn of a new CA. Upgrade `{name}`, or revoke it."
            );
            return Err(mesh_error(Code::Unsupported, message));
        }
        // Just after an upgrade, a node's key gets on record only when it next calls.
        let is_unrecorded =
            |machine: &Machine| machine.keys.is_empty() && machine.presence.is_some();
        while self
            .followers()?
            .iter()
            .any(|it| is_unrecorded(it) && self.attendance.silence(&it.id) < DOWN_AFTER)
        {
            tokio::time::sleep(ROTATION_INTERVAL).await;
        }
        if to.is_empty()
            || to.eq_ignore_ascii_case(self.network.name())
            || to == self.network.me().machine_id
        {
            return Ok(None);
        }
        let followers = self.followers()?;
        let admin = Directory::find_among(&followers, to)
            .filter(|machine| machine.role() == MachineRole::Admin);
        let admin = admin.ok_or_else(|| {
            mesh_error(
                Code::NotFound,
                format!(
                    "`{to:.63}` is not an `admin` of the mesh. `outrigger machines` lists them."
                ),
            )
        })?;
        let channel = self.network.dial(&admin.id, Service::Executor, Route::Any);
        let prepared = call_with_timeout(
            admin,
            MeshServiceClient::new(channel.clone()).prepare_ca(PrepareCaRequest {}),
        )
        .await?;
        if !channel.reached().is_some_and(|reached| has_key(admin, &reached.certificate.key)) {
            return Err(mesh_error(
                Code::Unauthorized,
                format!("The key of `{}` is not the one on record. Have it rejoin.", admin.name),
            ));
        }
        Ok(Some(Successor(admin.id.clone(), prepared)))
    }

    /// Until certificates are issued, a rotation gives way to one with another successor.
    pub(crate) fn start(&self, successor: Option<Successor>) -> Result<(), Error> {
        let newest = newest_bundle(&self.network)?.unwrap_or_default();
        if newest.step() == RotationStep::Issue && successor.is_some() {
            return Err(mesh_error(
                Code::Conflict,
                "A rotation is under way. Finish it first, with `outrigger ca rotate`.",
            ));
        }
        update_chain(&self.network, |chain| {
            let mut next = chain.newest().unwrap_or_default();
            let id = successor.as_ref().map_or("", |Successor(id, _)| id);
            if next.step() == RotationStep::Issue
                || (next.step() == RotationStep::Trust && next.successor_id == id)
            {
                return Ok(());
            }
            let Successor(id, PrepareCaResponse { ca_pem, next_key }) = match successor {
                Some(successor) => successor,
                None => {
                    let ca_pem =
                        chain.next_ca.insert(NewCa::generate(&self.network.me().mesh)?).pem.clone();
                    Successor(String::new(), PrepareCaResponse { ca_pem, ..Default::default() })
                }
            };
            next.ca_pems.truncate(1);
            next.ca_pems.push(ca_pem);
            next.set_step(RotationStep::Trust);
            chain.append(TrustBundle { successor_id: id, successor_key: next_key, ..next }, None)
        })
    }

    pub(crate) fn rotation(&self) -> Result<RotateResponse, Error> {
        let bundle = newest_bundle(&self.network)?.unwrap_or_default();
        let is_awaited = |machine: &Machine| {
            let RotationProgress { ca_pems, is_renewed } = self.attendance.progress(&machine.id);
            let is_up =
                machine.presence.is_some() && self.attendance.silence(&machine.id) < DOWN_AFTER;
            match bundle.step() {
                // Once the CA has moved, a machine that missed this step could reach neither holder.
                RotationStep::Trust => {
                    ca_pems != bundle.ca_pems && (is_up || !bundle.successor_id.is_empty())
                }
                RotationStep::Issue | RotationStep::Unspecified => {
                    ca_pems != bundle.ca_pems || !is_renewed
                }
            }
        };
        let waiting = self.followers()?.into_iter().filter(is_awaited).map(|machine| machine.name);
        Ok(RotateResponse {
            waiting: waiting.collect(),
            step: bundle.step,
            holder_id: bundle.holder_id,
        })
    }

    /// Takes the next step of a rotation, if there is one and it waits for nobody, or if `force`.
    pub(crate) fn advance(&self, force: bool) -> Result<(), Error> {
        let _alone = self.network.folder().lock("rotation").map_err(disk_error)?;
        let Some(bundle) = newest_bundle(&self.network)?
            .filter(|bundle| bundle.step() != RotationStep::Unspecified)
        else {
            return Ok(());
        };
        let TrustBundle { holder_id, mut ca_pems, successor_id, successor_key, .. } =
            bundle.clone();
        let RotateResponse { waiting, .. } = self.rotation()?;
        let lacks_successor =
            self.followers()?.iter().any(|it| it.id == successor_id && waiting.contains(&it.name));
        if !self.is_holder() || lacks_successor || !(force || waiting.is_empty()) {
            return Ok(());
        }
        let is_moving = !successor_id.is_empty();
        let step = if bundle.step() == RotationStep::Trust {
            ca_pems.reverse();
            RotationStep::Issue
        } else {
            ca_pems.truncate(1);
            if !is_issued_by(&self.network, &ca_pems.concat()) {
                self.renew_self()?;
            }
            RotationStep::Unspecified
        };
        let holder_id = if is_moving { successor_id } else { holder_id };
        let next = TrustBundle { holder_id, ca_pems, step: step.into(), ..Default::default() };
        update_chain(&self.network, |chain| {
            // Another rotation may have taken this one's place meanwhile.
            if chain.newest().is_some_and(|newest| newest.ca_pems != bundle.ca_pems) {
                return Ok(());
            }
            chain.append(next, is_moving.then_some(successor_key))
        })
    }
}
