//! `invite`.

use outrigger_transport::{Network, is_loopback, node_address, role_name};
use outrigger_wire::v1::{InviteRequest, InviteResponse, MachineRole};
use outrigger_wire::{Code, Error, Operation};
use serde_json::json;

use crate::args::{Invite, RoleName};
use crate::background;
use crate::failure::{Outcome, refuse};
use crate::output::Output;

pub(crate) async fn request_invitation(
    network: &Network,
    request: InviteRequest,
) -> Outcome<InviteResponse> {
    let (mut mesh, founder) = super::ca_machine(network)?;
    let invited = mesh.invite(request).await;
    Ok(invited.map_err(|status| Error::from_call(&status, Operation::Mesh, &founder))?.into_inner())
}

pub(crate) async fn invite(invite: Invite, output: Output) -> Outcome {
    let Invite { name, user, rejoin, role, ttl, hub, .. } = invite;
    let role = role.map_or(MachineRole::Unspecified, |role| match role {
        RoleName::Worker => MachineRole::Worker,
        RoleName::Client => MachineRole::Client,
        RoleName::Member => MachineRole::Member,
        RoleName::Admin => MachineRole::Admin,
    });
    let too_long = |_| refuse(Code::InvalidRequest, "`--ttl` is at most 365 days.");
    let request = InviteRequest {
        name: name.clone(),
        user: user.unwrap_or_default(),
        role: role.into(),
        ttl: ttl.map(TryInto::try_into).transpose().map_err(too_long)?,
        hub_url: hub.unwrap_or_default(),
        rejoin,
    };
    let invitation = request_invitation(&background::connect(output).await?, request).await?;
    let role = invitation.role();
    let InviteResponse { token, address, user, expire_time, hub_url, .. } = invitation;

    let rights = match role {
        MachineRole::Worker => "host that user's models and tools, and see no session",
        MachineRole::Admin => {
            "use that user's sessions and machines, revoke, and invite as any user"
        }
        _ => "use that user's sessions, and run anything on their machines",
    };
    let until =
        ttl.map(|ttl| format!(" for {}", humantime::format_duration(ttl))).unwrap_or_default();
    let then = if role == MachineRole::Client { "" } else { ", then `outrigger up`" };
    let role = role_name(role);
    output.note(&format!(
        "Whoever has this token can join as `{name}`, a {role} of `{user}`, and {rights}{until}.\n\
         It works once, within an hour. There, run `outrigger join TOKEN`{then}."
    ));
    if is_loopback(&address) {
        output.note(&format!(
            "warning: its address, {address}, works only on this computer. For another one, run \
             `outrigger down`, then `outrigger up --listen 0.0.0.0:PORT --advertise HOST`, and invite again."
        ));
    } else if node_address(&hub_url).is_some_and(|hub| is_loopback(&hub)) {
        output.note(&format!("warning: its hub, {hub_url}, works only on this computer."));
    }
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let value = json!({
        "token": token,
        "name": name,
        "user": user,
        "role": role,
        "address": given(address),
        "hubUrl": given(hub_url),
        "expireTime": expire_time.map(|time| time.to_string()),
    });
    output.result(&value, &token)
}
