//! Budgets. Each covers a session and all below it, and is checked before every step and call.

use outrigger_chat::Effect;
use outrigger_wire::v1::Usage;
use outrigger_wire::{Code, Operation};

use super::Driver;

impl Driver {
    /// Returns whether the effect would exceed a budget. If it would, the turn is failed.
    pub(super) fn is_over_budget(&mut self, index: usize, effect: &Effect) -> bool {
        let (Effect::Generate { attempt, .. } | Effect::Call { attempt, .. }) = *effect else {
            return false;
        };
        let is_call = matches!(effect, Effect::Call { .. });
        let Some((top, member)) =
            self.ancestry(index).find_map(|top| Some((top, self.spent(top, is_call)?)))
        else {
            return false;
        };
        if self.nodes[index].chat.is_current(attempt) {
            let message = format!(
                "The turn was stopped: `{}` has reached the `{member}` of its budget. Start a new session to go on.",
                self.nodes[top].plan.information.name
            );
            let error = Operation::Model.error(Code::LimitExceeded, message).publish();
            let now = self.now();
            self.nodes[index].chat.fail_before_sending(attempt, error, now);
        }
        true
    }

    /// Returns the name of the limit that a session's budget has reached, if any.
    fn spent(&self, top: usize, is_call: bool) -> Option<&'static str> {
        let mut usage = Usage::default();
        let mut calls = 0;
        for head in self.subtree(top).map(|index| self.nodes[index].chat.head()) {
            usage.add(head.usage.unwrap_or_default());
            calls += head.tool_calls;
        }
        let budget = &self.nodes[top].plan.definition.budget;
        budget.spent_by(&usage).or(budget.passed_by(calls).filter(|_| is_call))
    }
}
