//! `takeover`: moves a session to another owner.

use outrigger_viewer::format::short_id;
use outrigger_wire::v1::{SessionState, TakeoverRequest};
use serde_json::json;

use super::launch::rooted;
use super::search;
use crate::args::Takeover;
use crate::failure::Outcome;
use crate::output::Output;

pub(super) async fn takeover(Takeover { session, to, cwd }: Takeover, output: Output) -> Outcome {
    let working_directory = cwd.map(rooted).transpose()?.unwrap_or_default();
    let (new_owner, client) = search::owner(to.as_deref(), output).await?;
    let found = search::locate(&session.id, output).await?;
    let id = short_id(&found.status.session_id);
    let previous_state = found.state();
    let from = &found.holder;
    output.note(&match previous_state {
        "moving" => {
            format!("Session {id} is on its way from `{}` to `{}`.", from.name, found.owner.name)
        }
        "stopped" => format!("Session {id} is not running on `{}`.", from.name),
        _ => format!("Session {id} is {previous_state} on `{}`.", from.name),
    });

    let request = TakeoverRequest {
        session_id: found.status.session_id.clone(),
        from_machine_id: from.id.clone(),
        expected_generation: Some(found.status.generation),
        working_directory,
        leave_stopped: false,
    };
    let moved = client.takeover(request).await?;
    let (state, next) = match moved.state() {
        SessionState::Running if moved.continue_in_background => {
            ("running", "It is running.".into())
        }
        SessionState::Running => {
            ("running", "It is running, for as long as somebody is attached.".into())
        }
        _ => ("stopped", format!("`outrigger attach {id}` starts it.")),
    };
    let result = json!({
        "id": moved.session_id,
        "owner": new_owner.name,
        "ownerId": new_owner.id,
        "generation": moved.generation,
        "state": state,
        "previousOwner": from.name,
        "previousOwnerId": from.id,
        "previousState": previous_state,
    });
    output.result(&result, &format!("`{}` owns session {id}. {next}", new_owner.name))
}
