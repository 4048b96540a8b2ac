//! Getting a request for enrolment to the CA's machine.

use std::sync::Arc;

use outrigger_transport::{
    Certificate, Channel, CredentialFiles, Destination, Dialer, Keyring, Service, Way,
    node_address, tls,
};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{EnrollRequest, EnrollResponse};
use outrigger_wire::{Code, Error, Operation};

use crate::authority::fingerprint;
use crate::token::{self, Token};
use crate::{disk_fault, refusal};

pub(super) async fn enroll(
    token: &Token,
    request: EnrollRequest,
    outside: Option<&CredentialFiles>,
) -> Result<EnrollResponse, Error> {
    let pin = token.ca_fingerprint[..].try_into().map_err(|_| token::malformed())?;
    let mut ways =
        Vec::from_iter((!token.address.is_empty()).then(|| Way::Direct(token.address.clone())));
    let dialer = match outside {
        Some(files) => {
            ways.extend(Way::hubs(&token.founder_hub_urls));
            Dialer::Member(Arc::new(Keyring::open(files.clone()).map_err(disk_fault)?), None)
        }
        None => Dialer::Fixed(tls::enrolling(pin).map_err(disk_fault)?),
    };
    let call = async |channel: Channel, place: &str| {
        let answer = MeshServiceClient::new(channel).enroll(request.clone()).await;
        let answer = answer.map_err(|status| Error::from_call(&status, Operation::Mesh, place));
        answer.map(tonic::Response::into_inner)
    };
    let to = Destination { machine_id: Some(token.machine_id.clone()), service: Service::Executor };
    let place = token.founder_hub_urls.first().unwrap_or(&token.address);
    let mut answer = call(Channel::dial(dialer.clone(), to, move || Ok(ways.clone())), place).await;

    // With no certificate there is no tunnel, so a hub passes the request on.
    let hubs = token.founder_hub_urls.iter().filter(|_| outside.is_none());
    for hub in hubs.filter_map(|url| node_address(url)) {
        if answer.as_ref().is_err_and(|error| error.code() == Code::Unavailable) {
            answer = call(dialer.node_at(&hub), &hub).await.map(|issued| essentials(token, issued));
        }
    }
    let mut issued = answer?;
    // Only the first is pinned, and any further one would be trusted too.
    if issued.ca_pem.matches("-----BEGIN").count() != 1 {
        issued.ca_pem.clear();
    }
    let names_founder = issued.machines.iter().any(|it| it.holds_ca && it.id == token.machine_id);
    if !names_founder || fingerprint(&issued.ca_pem).ok().as_ref() != Some(&token.ca_fingerprint) {
        let message =
            "The answer is not from the mesh that the invitation names. Ask for a new one.";
        return Err(refusal(Code::Unauthorized, message));
    }
    Ok(issued)
}

/// A hub could have changed the list, so the rest of it is fetched later from the CA's machine.
fn essentials(token: &Token, mut issued: EnrollResponse) -> EnrollResponse {
    let own = Certificate::from_pem(&issued.certificate_pem).map(|it| it.identity.machine_id);
    issued.machines.retain(|machine| match machine.holds_ca {
        true => machine.id == token.machine_id,
        false => Some(&machine.id) == own.as_ref(),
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
        let kept = essentials(&token, EnrollResponse { machines, ..Default::default() });
        assert_eq!(kept.machines, [machine("ca", true, 0)]);
    }
}
