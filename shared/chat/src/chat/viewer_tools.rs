//! Tool calls that a viewer runs.

use outrigger_wire::v1::{
    ToolCall, ToolOutcome, ToolResult, ViewerToolCall, ViewerToolResult, frame,
};
use outrigger_wire::{Code, limits};
use prost::Message;

use super::commands::{Denial, invalid};
use super::viewers::Viewer;
use super::{Caller, Chat, Now, ToolReport};
use crate::Attempt;

pub(super) struct ViewerCall {
    attempt: Attempt,
    call: ToolCall,
    component: String,
    identity: String,
    token: String,
}

impl Chat {
    /// Addresses a call to the connected viewer that offers its tool and attached last.
    pub fn call_viewer(&mut self, attempt: Attempt, component: String, call: ToolCall, now: Now) {
        self.now = now;
        let offers = |viewer: &&Viewer| {
            viewer.held_until.is_none()
                && !viewer.token.is_empty()
                && viewer.tools.contains(&call.name)
        };
        let viewer = self
            .viewers
            .iter()
            .rfind(offers)
            .map(|viewer| (viewer.identity.clone(), viewer.token.clone()));
        if let Some((_, token)) = &viewer {
            let addressed =
                ViewerToolCall { attachment_token: token.clone(), call: Some(call.clone()) };
            self.emit(frame::Kind::ViewerToolCall(addressed));
        }
        let (identity, token) = viewer.unwrap_or_default();
        self.viewer_calls.push(ViewerCall { attempt, call, component, identity, token });
        self.fail_unserved_calls();
    }

    pub(super) fn viewer_result(
        &mut self,
        caller: &Caller,
        answer: ViewerToolResult,
    ) -> Result<(), Denial> {
        let result = answer.result.unwrap_or_default();
        let is_match = |open: &ViewerCall| {
            (&open.identity, &open.token, &open.call.call_id)
                == (&caller.identity, &answer.attachment_token, &result.call_id)
        };
        let Some(index) = self.viewer_calls.iter().position(is_match) else {
            return invalid("No such call waits for this viewer.");
        };
        if result.encoded_len() > limits::ITEM_BYTES {
            return Err(Denial::Refused(
                Code::LimitExceeded,
                "A viewer's result is limited to 1 MiB.",
            ));
        }
        let open = self.viewer_calls.remove(index);
        let has_failed =
            !matches!(result.outcome(), ToolOutcome::Succeeded | ToolOutcome::Unspecified);
        let outcome = if has_failed { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
        let result = open.call.result(outcome, result.text());
        self.finish_viewer_call(open, result);
        Ok(())
    }

    pub(super) fn fail_unserved_calls(&mut self) {
        let viewers = &self.viewers;
        let is_unserved = |open: &mut ViewerCall| {
            viewers.iter().all(|v| (&v.identity, &v.token) != (&open.identity, &open.token))
        };
        for open in self.viewer_calls.extract_if(.., is_unserved).collect::<Vec<_>>() {
            let text = if open.token.is_empty() {
                "No viewer that has this tool is attached. The call did not run."
            } else {
                "No viewer that has this tool is attached any more. The call may have acted."
            };
            let result = open.call.result(ToolOutcome::Failed, text);
            self.finish_viewer_call(open, result);
        }
    }

    fn finish_viewer_call(&mut self, open: ViewerCall, result: ToolResult) {
        let machine_id = self.head.owner();
        self.tool_result(
            open.attempt,
            ToolReport { result, component: open.component, machine_id },
            self.now,
        );
    }
}
