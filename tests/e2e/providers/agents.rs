//! ACP agents as the model: the four real ones, and one that misbehaves on request.

pub(crate) mod faulty;
mod on_hosts;
pub(crate) mod real;

use crate::support::*;

/// Every stored call, with its result's outcome and text.
async fn calls(client: &Client, id: &str) -> Vec<(v1::ToolCall, v1::ToolOutcome, String)> {
    let history = client.history(id, 0..u64::MAX).await.unwrap();
    let results = Vec::from_iter(history.iter().flat_map(v1::HistoryItem::tool_results));
    let with_result = |call: &v1::ToolCall| {
        let result = results.iter().find(|result| result.call_id == call.call_id).unwrap();
        (call.clone(), result.outcome(), result.text())
    };
    history.iter().flat_map(v1::HistoryItem::tool_calls).map(with_result).collect()
}

/// Runs a turn, and answers each modal with the option that `choose` gives, or declines it.
async fn attended(
    viewer: &mut Attachment,
    text: &str,
    mut choose: impl FnMut(&v1::Modal) -> Option<&'static str>,
) -> v1::TurnCompleted {
    use v1::modal_response::Answer;
    viewer.enqueue(text).await.unwrap();
    loop {
        match until(viewer, Some).await {
            Seen::ModalRaised(modal) => {
                let answer =
                    choose(&modal).map_or(Answer::Declined(true), |id| Answer::OptionId(id.into()));
                let response = v1::ModalResponse { modal_id: modal.id, answer: Some(answer) };
                viewer.command(Do::ModalResponse(response)).await.unwrap();
            }
            Seen::TurnCompleted(turn) => return turn,
            _ => {}
        }
    }
}

fn launches(machine: &Machine) -> Vec<serde_json::Value> {
    machine.run(&["ps", "--json"]).ok().json().as_array().unwrap().clone()
}
