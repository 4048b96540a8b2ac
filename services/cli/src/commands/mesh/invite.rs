//! `invite`.

use outrigger_node::machines::date;
use outrigger_transport::{Network, is_loopback, node_address, role_name};
use outrigger_wire::v1::{InviteRequest, InviteResponse, MachineRole, WithdrawRequest};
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
    let Invite { name, pool, uses, ephemeral, user, rejoin, role, ttl, hub, withdraw, .. } = invite;
    if withdraw {
        return withdraw_tokens(pool.unwrap_or_default(), output).await;
    }
    let role = role.map_or(MachineRole::Unspecified, |role| match role {
        RoleName::Worker => MachineRole::Worker,
        RoleName::Client => MachineRole::Client,
        RoleName::Member => MachineRole::Member,
        RoleName::Admin => MachineRole::Admin,
    });
    let too_long = |_| refuse(Code::InvalidRequest, "`--ttl` is at most 365 days.");
    let request = InviteRequest {
        name: name.clone().unwrap_or_default(),
        pool: pool.clone().unwrap_or_default(),
        uses: uses.unwrap_or_default(),
        ephemeral,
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
    let who = match (&name, &pool) {
        (_, Some(pool)) => {
            let end =
                expire_time.and_then(|time| time.try_into().ok()).map(date).unwrap_or_default();
            let at_once = if ephemeral { " at a time" } else { "" };
            format!(
                "a worker of `{user}` in the pool `{pool}`, and be given that user's code and tool calls.\n\
                 It admits {}{at_once}, until {end} or `outrigger invite --pool {pool} --withdraw`",
                uses.unwrap_or(1)
            )
        }
        (name, None) => format!(
            "`{}`, a {role} of `{user}`, and {rights}{until}.\nIt works once, within an hour",
            name.as_deref().unwrap_or_default()
        ),
    };
    output.note(&format!(
        "Whoever has this token can join as {who}. There, run `outrigger join TOKEN`{then}."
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
        "pool": pool,
        "user": user,
        "role": role,
        "address": given(address),
        "hubUrl": given(hub_url),
        "expireTime": expire_time.map(|time| time.to_string()),
    });
    output.result(&value, &token)
}

async fn withdraw_tokens(pool: String, output: Output) -> Outcome {
    let (mut mesh, holder) = super::ca_machine(&background::connect(output).await?)?;
    let withdrawn = mesh.withdraw(WithdrawRequest { pool: pool.clone() }).await;
    let count = withdrawn
        .map_err(|status| Error::from_call(&status, Operation::Mesh, &holder))?
        .into_inner()
        .count;
    if count == 0 {
        return Err(refuse(Code::NotFound, format!("The pool `{pool}` has no token.")));
    }
    let plain = format!(
        "No token of `{pool}` works any more. `outrigger revoke` shuts out a worker that has joined."
    );
    output.result(&json!({"pool": pool, "withdrawn": count}), &plain)
}
