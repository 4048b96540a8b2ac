//! Finishing a move that was cut off after the old owner had given the session up. That owner
//! repeats the takeover by itself, so that the session has an owner again and its copy can go.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use outrigger_store::Place;
use outrigger_transport::Service;
use outrigger_wire::v1::TakeoverRequest;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::{Code, Error};
use parking_lot::Mutex;
use uuid::Uuid;

use super::OPERATION;
use crate::{Owner, Parts};

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The roots that are being watched.
#[derive(Clone, Default)]
pub(crate) struct Reminders(Arc<Mutex<HashSet<Uuid>>>);

impl Reminders {
    /// Reminds the new owner for as long as the tree is leaving, if it is.
    pub(crate) fn watch(&self, owner: &Owner, root: Uuid) {
        if !self.0.lock().insert(root) {
            return;
        }
        let (reminders, parts) = (self.clone(), owner.parts.clone());
        owner.registry.in_background(async move {
            let mut pause = FIRST_PAUSE;
            tokio::time::sleep(pause).await;
            while remind(&parts, root).await.inspect_err(Error::log).is_err() {
                pause = LONGEST_PAUSE.min(pause * 2);
                tokio::time::sleep(pause).await;
            }
            reminders.0.lock().remove(&root);
        });
    }
}

async fn remind(parts: &Parts, root: Uuid) -> Result<(), Error> {
    let custody = parts.find(root, OPERATION).await?.map(|found| found.custody);
    let Some(custody) = custody.filter(|it| it.place == Place::Leaving) else { return Ok(()) };
    let request = TakeoverRequest {
        session_id: root.to_string(),
        from_machine_id: parts.own_id().into(),
        expected_generation: Some(custody.generation),
        // Only whoever asked for the move knows which working directory it is to have.
        leave_stopped: true,
        ..Default::default()
    };
    let mut new_owner =
        SessionServiceClient::new(parts.network.channel(&custody.owner, Service::Owner));
    let Err(status) = new_owner.takeover(request).await else { return Ok(()) };
    match Error::from_call(&status, OPERATION, &parts.name_of(&custody.owner)) {
        // Only a session that has arrived can have come to another generation.
        error if error.code() == Code::GenerationMismatch => {
            parts.store.remove(custody.claim()).await.map_err(parts.store_fault(OPERATION))
        }
        error => Err(error),
    }
}
