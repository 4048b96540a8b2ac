//! The commands that change or show the mesh.

mod ca;
mod identity;
mod invite;

use std::io::Read;
use std::time::SystemTime;

use outrigger_node::Joined;
pub(super) use outrigger_node::machines::named_or_own;
use outrigger_node::machines::{date, route};
use outrigger_transport::{Channel, Network, Service, role_name};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{Machine, RevokeRequest, RevokeResponse};
use outrigger_wire::{Code, Error, Operation};
use serde_json::{Value, json};

pub(super) use self::ca::ca;
pub(super) use self::identity::identity;
pub(super) use self::invite::{invite, request_invitation};
use crate::background;
use crate::failure::{self, Failure, Outcome};
use crate::home::Home;
use crate::output::Output;

const TOKEN_BYTES: u64 = 64 << 10;

/// Returns a client for the machine that holds the CA, and that machine's name.
fn ca_machine(network: &Network) -> Outcome<(MeshServiceClient<Channel>, String)> {
    let founder = network.founder().map_err(Failure::Local)?;
    Ok((MeshServiceClient::new(network.channel(&founder.id, Service::Executor)), founder.name))
}

pub(super) async fn join(token: &str, output: Output) -> Outcome {
    let piped = (token == "-")
        .then(|| std::io::read_to_string(std::io::stdin().take(TOKEN_BYTES)))
        .transpose();
    let piped =
        piped.map_err(failure::internal("The token cannot be read from standard input."))?;
    let token = piped.as_deref().unwrap_or(token);
    let home = Home::locate()?.create()?;
    let Joined { network, is_rejoin } =
        outrigger_node::join(&home, token, |note| output.note(note)).await?;
    let next = if network.is_client() {
        "It needs no node."
    } else if is_rejoin {
        "`outrigger up` serves it, if its node is not running."
    } else {
        "`outrigger up` serves it."
    };
    let plain = format!("Joined as `{}`. {next}", network.name());
    output.result(&identity::describe(&network, None), &plain)
}

pub(super) async fn revoke(machine: String, output: Output) -> Outcome {
    let (mut mesh, founder) = ca_machine(&background::connect(output).await?)?;
    let revoked = mesh.revoke(RevokeRequest { machine }).await;
    let revoked = revoked.map_err(|status| Error::from_call(&status, Operation::Mesh, &founder))?;
    let RevokeResponse { revocation, number, mut untold } = revoked.into_inner();
    untold.sort();
    for name in &untold {
        output.note(&format!(
            "warning: `{name}` does not answer. It learns of this from the first machine that it reaches."
        ));
    }
    let revocation = revocation.unwrap_or_default();
    let value = json!({"name": revocation.name, "id": revocation.machine_id, "number": number, "untold": untold});
    output.result(&value, &format!("`{}` is revoked.", revocation.name))
}

pub(super) async fn machines(output: Output) -> Outcome {
    let network = background::connect(output).await?;
    let mut machines = network.machines().await?;
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let row = async |machine: &Machine| {
        let greeting = match &machine.presence {
            Some(_) => Some(network.greet(machine).await),
            None => None,
        };
        if let Some(Err(error)) = &greeting
            && error.code() == Code::Unauthorized
        {
            output.note(&format!("warning: `{}` says: {}", machine.name, error.members().message));
        }
        let route =
            greeting.and_then(Result::ok).map(|greeting| route(&network, &machines, &greeting));
        let presence = machine.presence.as_ref();
        let end = machine.expire_time.and_then(|end| SystemTime::try_from(end).ok());
        let has_ended = end.is_some_and(|end| end < SystemTime::now());
        let lapse = machine.revoked.then_some("revoked").or(has_ended.then_some("expired"));
        let reachable = route.is_some();
        json!({
            "name": machine.name,
            "id": machine.id,
            "user": machine.user,
            "role": role_name(machine.role()),
            "pool": Some(&machine.pool).filter(|pool| !pool.is_empty()),
            "ephemeral": machine.ephemeral,
            "holdsCa": machine.holds_ca,
            "outdated": machine.is_outdated(),
            "reachable": lapse.filter(|_| !output.json && !reachable).map_or(json!(reachable), Value::from),
            "route": route,
            "revoked": machine.revoked,
            "version": presence.map(|presence| &presence.version),
            "address": presence.and_then(|presence| presence.addresses.get(Service::Executor.name())),
            "addresses": presence.map(|presence| &presence.addresses),
            "hubUrls": presence.map(|presence| &presence.hub_urls),
            "expireTime": end.map(date),
        })
    };
    let rows = futures::future::join_all(machines.iter().map(row)).await;
    let mut columns = vec![
        ("NAME", "name"),
        ("USER", "user"),
        ("ROLE", "role"),
        ("REACHABLE", "reachable"),
        ("ROUTE", "route"),
        ("VERSION", "version"),
        ("ADDRESS", "address"),
        ("ID", "id"),
    ];
    for machine in machines.iter().filter(|machine| machine.is_outdated() && !output.json) {
        output.note(&format!("warning: `{}` has an earlier release. Upgrade it.", machine.name));
    }
    if machines.iter().any(|machine| !machine.pool.is_empty()) {
        columns.insert(3, ("POOL", "pool"));
    }
    output.table(rows, &columns)
}
