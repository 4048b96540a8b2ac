//! `invite`, `join`, `machines` and `identity`.

use std::time::Duration;

use outrigger_transport::{IdentityFolder, Network, Service, role_name, server_name};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{InviteRequest, InviteResponse, Machine, MachineRole};
use outrigger_wire::{Error, Operation};
use serde_json::{Value, json};

use crate::args::{Invite, RoleName, split_address};
use crate::background;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::output::Output;

/// How long a listing waits for another machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn request_invitation(
    network: &Network,
    request: InviteRequest,
) -> Outcome<InviteResponse> {
    let invited = MeshServiceClient::new(network.own(Service::Executor)).invite(request).await;
    Ok(invited
        .map_err(|status| Error::from_call(&status, Operation::Mesh, network.name()))?
        .into_inner())
}

pub(super) async fn invite(invite: Invite, output: Output) -> Outcome {
    let (role, rights) = match invite.role {
        RoleName::Worker => {
            (MachineRole::Worker, "host that user's models and tools, and see no session")
        }
        RoleName::Client => (MachineRole::Client, "use that user's sessions and machines"),
        RoleName::Member => {
            (MachineRole::Member, "use that user's sessions, and run anything on their machines")
        }
        RoleName::Admin => {
            (MachineRole::Admin, "use that user's sessions and machines, and invite as any user")
        }
    };
    let name = invite.name;
    let request = InviteRequest {
        name: name.clone(),
        user: invite.user.unwrap_or_default(),
        role: role.into(),
    };
    let invitation = request_invitation(&background::connect(output).await?, request).await?;
    let InviteResponse { token, address, user, expire_time } = invitation;

    let role = role_name(role);
    output.note(&format!(
        "Whoever has this token can join as `{name}`, a {role} of `{user}`, and {rights}."
    ));
    output.note(
        "It works once, within an hour. There, run `outrigger join TOKEN`, then `outrigger up`.",
    );
    if is_loopback(&address) {
        output.note(&format!(
            "warning: its address, {address}, works only on this computer. For another one, run \
             `outrigger down`, then `outrigger up --listen 0.0.0.0:PORT --advertise HOST`, and invite again."
        ));
    }
    let expires = expire_time.map(|time| time.to_string());
    let value = json!({"token": token, "name": name, "user": user, "role": role, "address": address, "expireTime": expires});
    output.result(&value, &token)
}

fn is_loopback(address: &str) -> bool {
    split_address(address).is_ok_and(|(host, _)| {
        let ip = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
    })
}

pub(super) async fn join(token: &str, output: Output) -> Outcome {
    let home = Home::locate()?.create()?;
    outrigger_mesh::join(&home.0, token).await.map_err(Failure::Local)?;
    let network = home.network()?;
    let plain = format!("Joined as `{}`. `outrigger up` serves it.", network.name());
    output.result(&describe(&home, &network), &plain)
}

pub(super) fn identity(output: Output) -> Outcome {
    let home = Home::locate()?;
    let network = home.network()?;
    let (name, me) = (network.name(), network.me());
    let plain = format!("`{name}`, {} of `{}`\n{me}", role_name(me.role), me.user);
    output.result(&describe(&home, &network), &plain)
}

fn describe(home: &Home, network: &Network) -> Value {
    let (me, folder) = (network.me(), IdentityFolder::in_home(&home.0));
    json!({
        "machine": network.name(),
        "machineId": me.machine_id,
        "user": me.user,
        "role": role_name(me.role),
        "mesh": me.mesh,
        "uri": me.to_string(),
        "caFile": folder.ca_file().to_string_lossy(),
        "certFile": folder.cert_file().to_string_lossy(),
        "keyFile": folder.key_file().to_string_lossy(),
        "address": network.directory().local_address(Service::Owner).ok(),
        "serverName": server_name(&me.machine_id),
    })
}

pub(super) async fn machines(output: Output) -> Outcome {
    let network = background::connect(output).await?;
    let mut machines = network.machines().await?;
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let row = async |machine: Machine| {
        let reachable = tokio::time::timeout(PATIENCE, network.is_reachable(&machine.id)).await;
        let presence = machine.presence.as_ref();
        json!({
            "name": machine.name,
            "id": machine.id,
            "user": machine.user,
            "role": role_name(machine.role()),
            "reachable": reachable.unwrap_or(false),
            "version": presence.map(|presence| &presence.version),
            "address": presence.and_then(|presence| presence.addresses.get(Service::Executor.name())),
            "addresses": presence.map(|presence| &presence.addresses),
        })
    };
    let rows = futures::future::join_all(machines.into_iter().map(row)).await;
    let columns = [
        ("NAME", "name"),
        ("USER", "user"),
        ("ROLE", "role"),
        ("REACHABLE", "reachable"),
        ("VERSION", "version"),
        ("ADDRESS", "address"),
        ("ID", "id"),
    ];
    output.table(rows, &columns)
}
