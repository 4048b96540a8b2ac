//! `ca rotate`, `ca move` and `ca status`. The CA's machine does the work, and these follow it.

use std::time::{Duration, Instant};

use outrigger_transport::{Network, Service};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{RotateRequest, RotateResponse, RotationStep};
use outrigger_wire::{Code, Error, Operation};
use serde_json::json;

use crate::args::{CaAction, Rotation};
use crate::background;
use crate::failure::{Failure, Outcome, refuse};
use crate::output::Output;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a step may make no progress. A node asks for news every 10 s, and counts as down after 25 s.
const PATIENCE: Duration = Duration::from_secs(30);
/// During a rotation it asks each second.
const LATER_PATIENCE: Duration = Duration::from_secs(12);

async fn ask(
    network: &Network,
    holder_id: &str,
    request: RotateRequest,
) -> Result<RotateResponse, Error> {
    let holder = network.machine(holder_id).await?;
    let answer = MeshServiceClient::new(network.channel(&holder.id, Service::Executor))
        .rotate(request)
        .await;
    Ok(answer
        .map_err(|status| Error::from_call(&status, Operation::Mesh, &holder.name))?
        .into_inner())
}

fn names(state: &RotateResponse) -> String {
    Vec::from_iter(state.waiting.iter().map(|name| format!("`{name}`"))).join(", ")
}

fn describe(state: &RotateResponse) -> String {
    match state.step() {
        RotationStep::Unspecified => "No rotation is under way.".into(),
        RotationStep::Trust => format!("Waiting for these to trust the new CA: {}.", names(state)),
        RotationStep::Issue => {
            format!("Waiting for these to get a new certificate: {}.", names(state))
        }
    }
}

pub(crate) async fn ca(action: CaAction, output: Output) -> Outcome {
    let network = background::connect(output).await?;
    let holder_id = network.founder().map_err(Failure::Local)?.id;
    let (to, Rotation { force }) = match action {
        CaAction::Rotate(rotation) => (String::new(), rotation),
        CaAction::Move { machine, rotation } => (machine, rotation),
        CaAction::Status => {
            let state = ask(&network, &holder_id, RotateRequest::default()).await?;
            return report(&network, &state, &describe(&state), output).await;
        }
    };
    let started =
        ask(&network, &holder_id, RotateRequest { start: true, to, force: false }).await?;
    let state = follow(&network, started, force, output).await?;
    if !state.waiting.is_empty() {
        output.note(&format!(
            "warning: these have not confirmed it, and trust the old CA until they do: {}. One that has no new \
             certificate needs `outrigger invite NAME --rejoin`.",
            names(&state)
        ));
    }
    report(
        &network,
        &state,
        "It is new, and every token from before has ended. Back that machine's home up again.",
        output,
    )
    .await
}

/// Returns once the rotation is finished, and the machines that answer have confirmed that.
async fn follow(
    network: &Network,
    mut state: RotateResponse,
    force: bool,
    output: Output,
) -> Outcome<RotateResponse> {
    let mut since = Instant::now();
    loop {
        let patience = if state.step() == RotationStep::Trust { PATIENCE } else { LATER_PATIENCE };
        let is_stuck = since.elapsed() > patience;
        if state.step() == RotationStep::Unspecified && (is_stuck || state.waiting.is_empty()) {
            return Ok(state);
        }
        if is_stuck && (!force || since.elapsed() > 2 * patience) {
            let message = format!(
                "The old CA is still trusted. {} The rotation goes on by itself when each node is up, and each \
                 client has run a command. `--force` finishes it without them.",
                describe(&state)
            );
            return Err(refuse(Code::Unavailable, message));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        match ask(
            network,
            &state.holder_id,
            RotateRequest { force: is_stuck, ..Default::default() },
        )
        .await
        {
            Ok(now) if now != state => {
                if now.step != state.step
                    && now.step() != RotationStep::Unspecified
                    && !now.waiting.is_empty()
                {
                    output.note(&describe(&now));
                }
                (state, since) = (now, Instant::now());
            }
            Ok(_) => {}
            // The CA is between two machines, or this one has not heard of its new holder yet.
            Err(error)
                if !is_stuck && matches!(error.code(), Code::Unsupported | Code::Unavailable) =>
            {
                state.holder_id = network.founder().map_err(Failure::Local)?.id;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn report(network: &Network, state: &RotateResponse, text: &str, output: Output) -> Outcome {
    let holder = network.founder().map_err(Failure::Local)?;
    let holder =
        if state.holder_id.is_empty() { holder } else { network.machine(&state.holder_id).await? };
    let step = match state.step() {
        RotationStep::Unspecified => None,
        RotationStep::Trust => Some("trust"),
        RotationStep::Issue => Some("issue"),
    };
    let value = json!({"holder": holder.name, "step": step, "waiting": state.waiting});
    output.result(&value, &format!("`{}` holds the CA. {text}", holder.name))
}
