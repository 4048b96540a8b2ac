//! Asking a person whether a turn that seems stuck should go on.

use outrigger_chat::{Progress, Purpose};
use outrigger_manifest::Budget;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Modal, ModalKind, ModalOption};
use outrigger_wire::{Code, Error, Operation};

use crate::runtime::Events;

const GO_ON: &str = "continue";

#[derive(Clone, Copy)]
pub(crate) enum StuckCheck {
    Repeats(u32),
    Steps(u32),
}

impl StuckCheck {
    /// Returns the check that is due, if any. A turn that may go on asks again at the same
    /// interval.
    pub(crate) fn due(progress: Progress, budget: &Budget) -> Option<Self> {
        let is_due = |count: u32, every| count > 0 && count.is_multiple_of(every);
        if is_due(progress.repeats, budget.ask_after_repeats()) {
            return Some(Self::Repeats(progress.repeats));
        }
        is_due(progress.steps, budget.ask_after_steps()).then_some(Self::Steps(progress.steps))
    }

    pub(super) async fn pass(self, events: &Events) -> Result<(), Error> {
        let (what, member) = match self {
            Self::Repeats(count) => (
                format!(
                    "The model has made the same call with the same result {count} times in a row"
                ),
                "ask-after-repeats",
            ),
            Self::Steps(count) => (format!("The turn has taken {count} steps"), "ask-after-steps"),
        };
        let options = [(GO_ON, "Go on"), ("stop", "Stop the turn")];
        let modal = Modal {
            kind: ModalKind::MultipleChoice.into(),
            prompt: format!("{what}. Go on?"),
            options: options
                .map(|(id, label)| ModalOption { id: id.into(), label: label.into() })
                .into(),
            ..Default::default()
        };
        if events.ask(modal, Purpose::StuckCheck).await == Answer::OptionId(GO_ON.into()) {
            return Ok(());
        }
        let message = format!(
            "{what}, and nobody said to go on, so it was stopped. Send a message to go on, or raise \
             `{member}` in the manifest's `metadata.budget`."
        );
        Err(Operation::Model.error(Code::LimitExceeded, message))
    }
}
