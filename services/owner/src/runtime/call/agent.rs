//! A call that an agent runs itself, once the owner allows it.

use outrigger_wire::limits;
use outrigger_wire::v1::call_update::Kind as Update;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::{RunCall, ToolProgress, ToolResult};

use super::Call;
use crate::runtime::Report;
use crate::runtime::router::RoutedCall;

impl Call {
    /// Returns `None` if the conversation breaks, which fails the turn.
    pub(super) async fn call_agent(&self, route: &RoutedCall) -> Option<ToolResult> {
        let handle = self.handle.as_ref()?;
        let call_id = &self.call.call_id;
        let mut updates = handle.follow(self.attempt, call_id);
        let run = |approved| {
            let attempt = self.attempt.0;
            let call_id = call_id.clone();
            handle.send(Request::RunCall(RunCall { attempt, call_id, approved }))
        };
        run(route.needs_approval || !route.may_need_approval).await;
        loop {
            match updates.recv().await? {
                Update::NeedsApproval(_) => match self.refusal(route, None).await {
                    None => run(true).await,
                    refusal => return refusal,
                },
                Update::Question(question) => {
                    handle.send(Request::Answer(self.events.ask_for_model(question).await)).await
                }
                Update::Progress(message) => {
                    let message = limits::clipped(&message, limits::PROGRESS_BYTES).into();
                    let progress =
                        ToolProgress { call_id: call_id.clone(), message, ..Default::default() };
                    self.events.report(Report::Progress(self.attempt, progress)).await;
                }
                Update::Result(result) => {
                    return Some(self.call.result(result.outcome(), result.text()));
                }
            }
        }
    }
}
