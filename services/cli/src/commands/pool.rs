//! `move` and `drain`.

use std::time::Duration;

use outrigger_fleet::FoundSession;
use outrigger_transport::Service;
use outrigger_viewer::format::short_id;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{ChangeWorkerRequest, CopySource, DrainRequest, DrainResponse};
use outrigger_wire::{Error, Operation};
use serde_json::json;

use super::search::find;
use crate::args::Move;
use crate::failure::Outcome;
use crate::home::Home;
use crate::output::Output;

const DRAIN_POLL: Duration = Duration::from_secs(1);

pub(super) async fn change_worker(Move { session, to, from }: Move, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let request = ChangeWorkerRequest {
        session_id: status.session_id.clone(),
        from: from.unwrap_or_default(),
        to: to.unwrap_or_default(),
    };
    let moved = client.change_worker(request).await?;
    let id = short_id(&status.session_id);
    let (copy, files) = match moved.copy_source() {
        CopySource::Unspecified => (None, "It has no working copy there, so no file has moved.".into()),
        CopySource::OldWorker => (Some("moved"), "Its working copy has moved too.".into()),
        CopySource::Saved => (
            Some("saved"),
            "The old worker did not have or give its working copy, which is now as last saved, with no ignored files.".into(),
        ),
        CopySource::None => (Some("lost"), format!("No working copy had been saved. `outrigger push {id}` makes a new one.")),
    };
    let result = json!({"id": status.session_id, "from": moved.from_name, "to": moved.to_name, "copy": copy});
    output.result(
        &result,
        &format!(
            "Session {id} now uses `{}`. {files} `outrigger attach {id}` starts it.",
            moved.to_name
        ),
    )
}

pub(super) async fn drain(output: Output) -> Outcome {
    let network = Home::locate()?.network()?;
    let mut executor = ExecutorServiceClient::new(network.own(Service::Executor));
    let mut shown = None;
    loop {
        let drained = executor.drain(DrainRequest {}).await;
        let DrainResponse { launches, copies_in_use } = drained
            .map_err(|status| Error::from_call(&status, Operation::Launch, network.name()))?
            .into_inner();
        if launches == 0 && !copies_in_use {
            return output.result(
                &json!({"drained": true}),
                "Nothing runs here, and its pool will send no more.",
            );
        }
        if shown.replace(launches) != Some(launches) {
            output.note(&match launches {
                0 => "Waiting for the working copies to be saved.".into(),
                _ => format!("Launches that still run: {launches}. `outrigger ps` lists them."),
            });
        }
        tokio::time::sleep(DRAIN_POLL).await;
    }
}
