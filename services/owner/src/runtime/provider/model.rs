//! What the owner does for a model: it asks for one step, and fits the history to the window.
//!
//! An agent's turn is read as a series of steps too. No window is configured for an agent, so its
//! history is cut or summarised only if it reports a window or refuses the history as too long.

use outrigger_chat::ModelEvent;
use outrigger_manifest::ProviderKind;
use outrigger_wire::{Code, Error};

use super::summary::Summariser;
use super::synced::StepOutcome;
use super::window::Window;
use super::{ProviderLink, StepTask};

impl ProviderLink {
    /// Runs a step and returns its last event. Each retry makes the prompt smaller.
    pub(super) async fn run_step(&mut self, step: &StepTask) -> Result<ModelEvent, Error> {
        let plan = &step.scope.plan;
        if self.model_json != plan.model_json {
            self.close().await;
            self.window = Window::new(plan.definition.model.context_window);
            self.model_json.clone_from(&plan.model_json);
        }
        if step.is_compacting {
            self.summarise(step, self.window.bytes().unwrap_or(usize::MAX)).await?;
            return Ok(ModelEvent::Completed(Default::default()));
        }
        if let Some(stuck_check) = step.stuck_check
            && let Err(error) = stuck_check.pass(&self.events).await
        {
            return Ok(ModelEvent::Failed(error.publish()));
        }
        // The size is only an estimate, so it triggers at most one summary. After that the provider
        // decides.
        let mut may_guess = true;
        let mut may_restart = self.open.is_some() && step.scope.plan.definition.model.acp.is_some();
        loop {
            let result_bytes = self.window.result_bytes();
            if self.open.as_mut().is_some_and(|synced| !synced.try_reuse(&step.offer, result_bytes))
            {
                self.close().await;
            }
            let Some(synced) = &mut self.open else {
                self.open = Some(self.open(&step.scope, &step.offer).await?);
                continue;
            };
            synced.sync_history(step.history_length).await?;
            synced.offer(&step.offer).await?;
            // A model's calls wait for the turn's checkpoint. An agent may act without asking.
            if step.scope.plan.provider_kind == ProviderKind::Agent {
                step.checkpoints.clone().await;
            }
            let mut overflow = None;
            if !(may_guess && self.window.is_nearly_full(synced.prompt_bytes())) {
                let outcome =
                    match synced.generate(step.attempt, &mut self.window, &self.events).await {
                        // An agent did not stop its last turn, and was ended before it began this one.
                        Err(error)
                            if error.code() == Code::Cancelled
                                && std::mem::take(&mut may_restart) =>
                        {
                            error.log();
                            self.close().await;
                            continue;
                        }
                        other => other?,
                    };
                match outcome {
                    StepOutcome::TooLong(refusal)
                        if step.scope.plan.provider_subagent_id.is_none() =>
                    {
                        overflow = Some(refusal);
                    }
                    StepOutcome::TooLong(last) | StepOutcome::Finished(last) => return Ok(last),
                }
            }
            let largest_result = synced.largest_result;
            if largest_result.min(result_bytes) > self.window.result_bytes() {
                // The window has just been learned, and cutting a result to its share may be enough.
                continue;
            }
            may_guess = false;
            let room = synced.history_bytes.min(self.window.bytes().unwrap_or(usize::MAX));
            if !self.summarise(step, room).await?
                && let Some(refusal) = overflow
                && !self.window.squeeze(largest_result)
            {
                self.window.relax();
                return Ok(refusal);
            }
        }
    }

    /// Returns false if there was nothing more to summarise.
    async fn summarise(&mut self, step: &StepTask, room: usize) -> Result<bool, Error> {
        // If this is cancelled the summary may be ahead of the conversation, which must then be
        // reopened.
        let synced = self.open.take();
        let before = self.summary.end;
        Summariser { step, events: &self.events, room }.extend(&mut self.summary).await?;
        self.open = synced;
        if self.summary.end == before {
            return Ok(false);
        }
        self.window.relax();
        self.close().await;
        Ok(true)
    }
}
