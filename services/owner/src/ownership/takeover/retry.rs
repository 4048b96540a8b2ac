//! Finishing a move that was cut off after the old owner had given the session up. That owner
//! repeats the takeover by itself, so that the session has an owner again and its copy can go.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use outrigger_store::Place;
use outrigger_transport::Service;
use outrigger_wire::v1::TakeoverRequest;
use outrigger_wire::v1::session_service_client::SessionServiceClient;
use outrigger_wire::{Code, Error, SessionId};
use parking_lot::Mutex;

use super::OPERATION;
use crate::{Owner, OwnerState};

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The roots whose handover is being retried.
#[derive(Clone, Default)]
pub(crate) struct HandoverRetries(Arc<Mutex<HashSet<SessionId>>>);

impl HandoverRetries {
    /// Asks the new owner to finish the takeover, again and again while the tree is still leaving.
    pub(crate) fn retry_handover(&self, owner: &Owner, root: SessionId) {
        if !self.0.lock().insert(root) {
            return;
        }
        let handover_retries = self.clone();
        let state = owner.state.clone();
        owner.registry.spawn_background(async move {
            let mut pause = FIRST_PAUSE;
            tokio::time::sleep(pause).await;
            while request_takeover(&state, root).await.inspect_err(Error::log).is_err() {
                pause = LONGEST_PAUSE.min(pause * 2);
                tokio::time::sleep(pause).await;
            }
            handover_retries.0.lock().remove(&root);
        });
    }
}

async fn request_takeover(state: &OwnerState, root: SessionId) -> Result<(), Error> {
    let custody = state.find(root, OPERATION).await?.map(|found| found.custody);
    let Some(custody) = custody.filter(|custody| custody.place == Place::Leaving) else {
        return Ok(());
    };
    let request = TakeoverRequest {
        session_id: root.to_string(),
        from_machine_id: state.own_id().to_string(),
        expected_generation: Some(custody.generation.0),
        // Only whoever asked for the move knows which working directory it is to have.
        leave_stopped: true,
        ..Default::default()
    };
    let mut new_owner =
        SessionServiceClient::new(state.network.channel(custody.owner.as_str(), Service::Owner));
    let Err(status) = new_owner.takeover(request).await else { return Ok(()) };
    match Error::from_call(&status, OPERATION, &state.name_of(&custody.owner)) {
        // Only a session that has arrived can have come to another generation.
        error if error.code() == Code::GenerationMismatch => {
            state.store.remove(custody.claim()).await.map_err(state.store_error(OPERATION))
        }
        error => Err(error),
    }
}
