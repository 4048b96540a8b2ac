//! `ps` and `kill`.

use std::time::SystemTime;

use outrigger_transport::{Channel, Network, Service};
use outrigger_viewer::format::short_id;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{EndLaunchRequest, LaunchSummary, ListLaunchesRequest};
use outrigger_wire::{Code, Error, Operation};
use serde_json::json;

use crate::background;
use crate::failure::{Outcome, refuse};
use crate::output::Output;

async fn node(output: Output) -> Outcome<Network> {
    let network = background::connect(output).await?;
    if network.is_client() {
        let message =
            "This home is a client, and has no node. Run this on the machine that you mean.";
        return Err(refuse(Code::InvalidRequest, message));
    }
    Ok(network)
}

fn executor(network: &Network) -> ExecutorServiceClient<Channel> {
    ExecutorServiceClient::new(network.own(Service::Executor))
}

async fn launches(network: &Network) -> Result<Vec<LaunchSummary>, Error> {
    let listed = executor(network).list_launches(ListLaunchesRequest {}).await;
    Ok(listed
        .map_err(|status| Error::from_call(&status, Operation::Launch, network.name()))?
        .into_inner()
        .launches)
}

pub(super) async fn ps(output: Output) -> Outcome {
    let network = node(output).await?;
    let machines = network.directory().machines().unwrap_or_default();
    let row = |launch: LaunchSummary| {
        let caller = machines.iter().find(|machine| machine.id == launch.machine_id);
        let started = launch.start_time.and_then(|time| SystemTime::try_from(time).ok());
        let backend = launch
            .containment
            .map(|containment| containment.backend)
            .filter(|backend| !backend.is_empty());
        let id = |id: String| if output.json { id } else { short_id(&id).into() };
        let profiles = &launch.trust_profiles;
        json!({
            "id": id(launch.launch_id),
            "component": launch.component,
            "sessionId": id(launch.session_id),
            "user": launch.user,
            "machine": caller.map_or(&launch.machine_id, |machine| &machine.name),
            "machineId": launch.machine_id,
            "trustProfiles": if output.json { json!(profiles) } else { profiles.join(", ").into() },
            "backend": if output.json { backend } else { backend.or(Some("unconfined".into())) },
            "limits": launch.limits.map(|limits| if output.json {
                outrigger_wire::to_json(&limits).unwrap_or_default()
            } else {
                limits.to_string().into()
            }),
            "pid": launch.pid,
            "started": started.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
        })
    };
    let columns = [
        ("LAUNCH", "id"),
        ("COMPONENT", "component"),
        ("USER", "user"),
        ("FROM", "machine"),
        ("SESSION", "sessionId"),
        ("PROFILES", "trustProfiles"),
        ("SANDBOX", "backend"),
        ("PID", "pid"),
        ("STARTED", "started"),
        ("LIMITS", "limits"),
    ];
    output.table(launches(&network).await?.into_iter().map(row).collect(), &columns)
}

pub(super) async fn kill(prefix: &str, output: Output) -> Outcome {
    let network = node(output).await?;
    let mut found = launches(&network).await?;
    found.retain(|launch| launch.launch_id.starts_with(prefix));
    let LaunchSummary { launch_id, component, .. } = match &found[..] {
        [only] => only,
        [] => {
            return Err(refuse(
                Code::NotFound,
                "Nothing runs under that id. `outrigger ps` lists what does.",
            ));
        }
        _ => {
            return Err(refuse(
                Code::InvalidRequest,
                "Several launches have that prefix. Give more of the id.",
            ));
        }
    };
    let ended =
        executor(&network).end_launch(EndLaunchRequest { launch_id: launch_id.clone() }).await;
    ended.map_err(|status| Error::from_call(&status, Operation::Launch, network.name()))?;
    output.result(
        &json!({"id": launch_id, "component": component}),
        &format!("`{component}` is gone."),
    )
}
