//! The editor's prompts. Each is answered when the turn that took it has ended.

use std::collections::BTreeSet;

use outrigger_viewer::intent::Intent;
use outrigger_viewer::queue::{self, QueueEdit};
use outrigger_viewer::status::Header;
use outrigger_viewer::{attachment, transcript};
use outrigger_wire::v1::{Snapshot, TurnCompleted, TurnOutcome};
use outrigger_wire::{Code, Error};

use super::Session;
use crate::acp::{self, PromptResponse, RequestId, StopReason};
use crate::launcher::Launcher;
use crate::message::Message;
use crate::{errors, settings};

/// How often a cancel tries to remove an input while others keep changing the queues.
const REMOVAL_TRIES: usize = 3;

pub(super) struct WaitingPrompt {
    id: RequestId,
    /// This is `None` for the answer to a question, which is part of the running turn.
    input: Option<QueuedInput>,
    pub(super) is_cancelled: bool,
}

struct QueuedInput {
    id: String,
    /// A state of an earlier revision does not have the input yet.
    queue_revision: u64,
}

impl WaitingPrompt {
    /// Its input, unless a turn has taken that.
    fn untaken(&self, own_inputs: &BTreeSet<String>) -> Option<&QueuedInput> {
        self.input.as_ref().filter(|input| own_inputs.contains(&input.id))
    }

    fn has_input(&self, id: &str) -> bool {
        self.input.as_ref().is_some_and(|input| input.id == id)
    }
}

impl<L: Launcher> Session<'_, L> {
    /// Sends text, which steers a running turn or answers an open freeform question.
    pub(super) async fn prompt(&mut self, id: RequestId, message: Message) {
        let input = match self.send(message).await {
            Ok(input) => input,
            Err(error) => return self.context.editor.refuse(id, errors::to_acp(&error)).await,
        };
        let is_busy = self.attachment.as_ref().is_some_and(|attachment| attachment.state().busy);
        if input.is_none() && !is_busy {
            // A subagent asked, and this session has no turn to wait for.
            return self
                .context
                .editor
                .respond(id, Ok(PromptResponse::new(StopReason::EndTurn)))
                .await;
        }
        self.prompts.push(WaitingPrompt { id, input, is_cancelled: false });
        self.ask_again().await;
    }

    async fn send(
        &mut self,
        Message { text, pictures }: Message,
    ) -> Result<Option<QueuedInput>, Error> {
        if self.attachment.is_none() {
            self.restart().await?;
        }
        if pictures.is_empty() && self.answer_with_text(&text).await? {
            return Ok(None);
        }
        let command = attachment::attach(Intent::Send { text }.into(), pictures);
        let applied = match &mut self.attachment {
            Some(attachment) => attachment.command(command).await?,
            None => self.client.command(&self.client.status(&self.id.0).await?, command).await?,
        };
        self.feed.own_inputs.insert(applied.created_id.clone());
        Ok(Some(QueuedInput { id: applied.created_id, queue_revision: applied.queue_revision }))
    }

    /// Interrupts the turn, whoever started it. The frames that follow answer the prompts.
    pub(super) async fn cancel(&mut self) {
        if let Err(error) = self.interrupt().await {
            self.feed.note(&format!("The turn may still be running. {}", errors::describe(&error)));
            self.finish_prompts(|_| true, Err(errors::to_acp(&error))).await;
            return;
        }
        for prompt in &mut self.prompts {
            prompt.is_cancelled = true;
        }
    }

    async fn interrupt(&mut self) -> Result<(), Error> {
        let Some(attachment) = &self.attachment else { return Ok(()) };
        // An input that stayed in its queue would start another turn at once.
        for input in self.prompts.iter().filter_map(|prompt| prompt.untaken(&self.feed.own_inputs))
        {
            self.remove_input(&input.id, attachment.state()).await?;
        }
        let status = self.client.status(&self.id.0).await?;
        if status.busy {
            self.client.command(&status, Intent::Interrupt.into()).await?;
        }
        Ok(())
    }

    async fn remove_input(&self, id: &str, state: &Snapshot) -> Result<(), Error> {
        let Some(command) = QueueEdit::Remove { item: id.into() }.command(state) else {
            return Ok(());
        };
        let mut tries = 1;
        loop {
            let status = self.client.status(&self.id.0).await?;
            match self.client.command(&status, command.clone()).await {
                Err(error) if error.code() == Code::Conflict && tries < REMOVAL_TRIES => tries += 1,
                // A turn has taken it, which the interrupt ends.
                Err(error) if error.code() == Code::InvalidRequest => return Ok(()),
                outcome => return outcome.map(drop),
            }
        }
    }

    pub(super) async fn finish_turn(&mut self, turn: TurnCompleted) {
        let usage = turn.usage.and_then(settings::turn_usage);
        let last_item =
            self.attachment.as_ref().and_then(|attachment| attachment.state().history.last());
        let stop_reason = match turn.outcome() {
            TurnOutcome::Completed if last_item.is_some_and(|item| item.incomplete) => {
                Ok(StopReason::MaxTokens)
            }
            TurnOutcome::Completed => Ok(StopReason::EndTurn),
            TurnOutcome::Interrupted => Ok(StopReason::Cancelled),
            TurnOutcome::Failed | TurnOutcome::Unspecified => Err(self.turn_error(&turn)),
        };
        let result = stop_reason.map(|reason| PromptResponse::new(reason).usage(usage));
        let own_inputs = self.feed.own_inputs.clone();
        self.finish_prompts(|prompt| prompt.untaken(&own_inputs).is_none(), result).await;
    }

    fn turn_error(&self, turn: &TurnCompleted) -> acp::Error {
        let Some(members) = &turn.error else { return errors::failure("The turn failed.") };
        let error = Error::from(members.clone());
        errors::to_acp(&match self.context.launcher.find_cause(members) {
            Some(cause) => error.noting(cause),
            None => error,
        })
    }

    pub(super) async fn finish_removed_prompt(&mut self, input_id: &str) {
        if self.feed.own_inputs.remove(input_id) {
            let removed = errors::failure("The message was removed from its queue.");
            self.finish_prompts(|prompt| prompt.has_input(input_id), Err(removed)).await;
        }
    }

    /// A snapshot may stand for frames that removed an input or ended a turn.
    pub(super) async fn finish_missed_prompts(&mut self) {
        let Some(attachment) = &self.attachment else { return };
        let state = attachment.state();
        let own_inputs = self.feed.own_inputs.clone();
        let removed: Vec<_> = (self.prompts.iter())
            .filter_map(|prompt| prompt.untaken(&own_inputs))
            .filter(|input| input.queue_revision <= state.queue_revision)
            .filter(|input| queue::find_item(state, &input.id).is_none())
            .map(|input| input.id.clone())
            .collect();
        // With no viewer counted the session has stopped, and the next frame says why.
        if !state.busy && Header::of(state).viewer_count > 0 {
            let result = if state.history.last().is_some_and(transcript::is_final_answer) {
                Ok(PromptResponse::new(StopReason::EndTurn))
            } else {
                Err(errors::failure("The turn did not finish."))
            };
            self.finish_prompts(|prompt| prompt.untaken(&own_inputs).is_none(), result).await;
        }
        for id in removed {
            self.finish_removed_prompt(&id).await;
        }
    }

    /// Answers prompts, after the updates that led to it. ACP wants `cancelled` after any cancel.
    pub(super) async fn finish_prompts(
        &mut self,
        is_over: impl Fn(&WaitingPrompt) -> bool,
        result: Result<PromptResponse, acp::Error>,
    ) {
        self.flush().await;
        for prompt in Vec::from_iter(self.prompts.extract_if(.., |prompt| is_over(prompt))) {
            let mut result = result.clone();
            if prompt.is_cancelled {
                let usage = result.ok().and_then(|response| response.usage);
                result = Ok(PromptResponse::new(StopReason::Cancelled).usage(usage));
            }
            self.context.editor.respond(prompt.id, result).await;
        }
    }
}
