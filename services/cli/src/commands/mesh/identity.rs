//! `identity`.

use outrigger_node::background::renew_client;
use outrigger_transport::{Network, Service, role_name, server_name};
use outrigger_wire::v1::Machine;
use serde_json::{Value, json};

use super::{date, named_or_own};
use crate::background;
use crate::failure::Outcome;
use crate::home::Home;
use crate::output::Output;

pub(crate) async fn identity(on: Option<String>, output: Output) -> Outcome {
    let network = Home::locate()?.identity()?;
    renew_client(&network, |note| output.note(note)).await;
    let owner = match (on, network.is_client()) {
        (None, false) => None,
        // A client with several machines still has an identity to show.
        (None, true) => named_or_own(&network, None).await.ok(),
        (Some(named), _) => {
            Some(named_or_own(&background::connect(output).await?, Some(&named)).await?)
        }
    };
    let (name, me) = (network.name(), network.me());
    let end = date(network.credentials().certificate.not_after);
    let plain =
        format!("`{name}`, {} of `{}`, certified until {end}\n{me}", role_name(me.role), me.user);
    output.result(&describe(&network, owner), &plain)
}

/// Lists all that a gRPC client needs to call `owner`, or else this home's node, as this home.
pub(super) fn describe(network: &Network, owner: Option<Machine>) -> Value {
    let (me, files) = (network.me(), network.files());
    let (owner_id, address, hub_urls) = match owner.filter(|owner| owner.id != me.machine_id) {
        Some(Machine { id, presence, .. }) => {
            let mut presence = presence.unwrap_or_default();
            (Some(id), presence.addresses.remove(Service::Owner.name()), presence.hub_urls)
        }
        None => {
            let address = network.directory().local_address(Service::Owner).ok();
            ((!network.is_client()).then(|| me.machine_id.clone()), address, Vec::new())
        }
    };
    json!({
        "machine": network.name(),
        "machineId": me.machine_id,
        "user": me.user,
        "role": role_name(me.role),
        "mesh": me.mesh,
        "uri": me.to_string(),
        "expireTime": date(network.credentials().certificate.not_after),
        "caFile": files.ca.to_string_lossy(),
        "certFile": files.cert.to_string_lossy(),
        "keyFile": files.key.to_string_lossy(),
        "identityFolder": network.folder().0.to_string_lossy(),
        "ownerId": owner_id,
        "address": address,
        "hubUrls": hub_urls,
        "serverName": owner_id.as_deref().map(server_name),
    })
}
