//! Sending an enrolment request to the CA's machine, directly or through a hub.

use std::sync::Arc;

use outrigger_transport::{
    Certificate, Channel, CredentialFiles, Destination, DialTarget, Dialer, Keyring, Service,
    node_address, tls,
};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{EnrollRequest, EnrollResponse};
use outrigger_wire::{Code, Error, Operation};

use crate::authority::fingerprint;
use crate::token::{self, Token};
use crate::{disk_error, mesh_error};

pub(super) async fn enroll(
    token: &Token,
    request: EnrollRequest,
    outside: Option<&CredentialFiles>,
) -> Result<EnrollResponse, Error> {
    let pin = token.ca_fingerprint[..].try_into().map_err(|_| token::malformed())?;
    let mut ways = Vec::new();
    if !token.address.is_empty() {
        ways.push(DialTarget::Direct(token.address.clone()));
    }
    let dialer = match outside {
        Some(files) => {
            ways.extend(DialTarget::hubs(&token.founder_hub_urls));
            Dialer::Member(Arc::new(Keyring::open(files.clone()).map_err(disk_error)?), None)
        }
        None => Dialer::Fixed(tls::enrolling(pin).map_err(disk_error)?),
    };
    let call = async |channel: Channel, address: &str| {
        let response = MeshServiceClient::new(channel).enroll(request.clone()).await;
        let response =
            response.map_err(|status| Error::from_call(&status, Operation::Mesh, address));
        response.map(tonic::Response::into_inner)
    };
    let destination =
        Destination { machine_id: Some(token.machine_id.clone()), service: Service::Executor };
    let address = token.founder_hub_urls.first().unwrap_or(&token.address);
    let mut response =
        call(Channel::dial(dialer.clone(), destination, move || Ok(ways.clone())), address).await;

    // A tunnel needs a certificate, so without one a hub forwards the request.
    let hubs = token.founder_hub_urls.iter().filter(|_| outside.is_none());
    for hub in hubs.filter_map(|url| node_address(url)) {
        if response.as_ref().is_err_and(|error| error.code() == Code::Unavailable) {
            response = call(dialer.node_at(&hub), &hub)
                .await
                .map(|issued| strip_unverified(token, issued));
        }
    }
    let mut issued = response?;
    // Only the first certificate is pinned, and any further one would be trusted too.
    if issued.ca_pem.matches("-----BEGIN").count() != 1 {
        issued.ca_pem.clear();
    }
    let names_founder =
        issued.machines.iter().any(|machine| machine.holds_ca && machine.id == token.machine_id);
    if !names_founder || fingerprint(&issued.ca_pem).ok().as_ref() != Some(&token.ca_fingerprint) {
        let message =
            "The answer is not from the mesh that the invitation names. Ask for a new one.";
        return Err(mesh_error(Code::Unauthorized, message));
    }
    Ok(issued)
}

/// Keeps only the founder and this machine. A hub could have changed the list, so the rest is
/// fetched later from the CA's machine.
fn strip_unverified(token: &Token, mut issued: EnrollResponse) -> EnrollResponse {
    let own_id = Certificate::from_pem(&issued.certificate_pem)
        .map(|certificate| certificate.identity.machine_id);
    issued.machines.retain(|machine| {
        if machine.holds_ca {
            machine.id == token.machine_id
        } else {
            Some(&machine.id) == own_id.as_ref()
        }
    });
    for presence in issued.machines.iter_mut().filter_map(|machine| machine.presence.as_mut()) {
        presence.revision = 0;
    }
    issued
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::{Machine, Presence};

    use super::*;

    #[test]
    fn a_hub_can_add_no_machine_and_fix_no_address_for_good() {
        let machine = |id: &str, holds_ca, revision| {
            let presence = Some(Presence { revision, ..Default::default() });
            Machine { id: id.into(), holds_ca, presence, ..Default::default() }
        };
        let token = Token { machine_id: "ca".into(), ..Default::default() };
        let machines =
            vec![machine("hub", true, 1), machine("ca", true, u64::MAX), machine("x", false, 1)];
        let kept = strip_unverified(&token, EnrollResponse { machines, ..Default::default() });
        assert_eq!(kept.machines, [machine("ca", true, 0)]);
    }
}
