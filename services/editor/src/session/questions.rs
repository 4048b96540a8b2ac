//! Keeps the editor's permission requests in step with the session's open questions.

use outrigger_viewer::intent::Intent;
use outrigger_viewer::question::Question;
use outrigger_wire::{Code, Error, Operation};

use super::Session;
use crate::acp::{self, RequestId, SessionUpdate, ToolCallStatus, ToolCallUpdateFields};
use crate::errors;
use crate::launcher::Launcher;
use crate::permission::{self, Choice};

pub(super) struct AskedQuestion {
    question: Question,
    request_id: RequestId,
    card_id: acp::ToolCallId,
    /// The call whose card asks. Otherwise the question has a card of its own.
    call_id: Option<String>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Asked,
    /// The editor's next message is the answer.
    Typing,
    /// The owner has an answer, and the frame that closes the question is on its way.
    Answered,
    /// The editor's request ended with no answer. Its next prompt brings the question back.
    Dropped,
}

impl AskedQuestion {
    pub(super) fn is_on_call(&self, call_id: &str) -> bool {
        self.call_id.as_deref() == Some(call_id)
    }
}

impl<L: Launcher> Session<'_, L> {
    pub(super) async fn sync_questions(&mut self) {
        let Some(attachment) = &self.attachment else { return };
        let modals = &attachment.state().modals;
        let open_ids = Vec::from_iter(modals.iter().map(|modal| modal.id.clone()));
        let is_asked = |id: &str| self.questions.iter().any(|asked| asked.question.id == id);
        let new =
            Vec::from_iter(modals.iter().filter(|modal| !is_asked(&modal.id)).map(Question::from));
        self.withdraw_questions(|asked| !open_ids.contains(&asked.question.id)).await;
        for question in new {
            self.ask(question).await;
        }
    }

    async fn ask(&mut self, question: Question) {
        let Some(attachment) = &self.attachment else { return };
        let mut card = permission::card(&question, attachment.state());
        // A card holds one question at a time, and a subagent's calls have none.
        let call_id = (question.call.as_ref())
            .map(|call| call.call_id.clone())
            .filter(|_| question.session_id == *self.id.0)
            .filter(|id| !self.questions.iter().any(|asked| asked.is_on_call(id)))
            .filter(|id| self.feed.open_call(id).is_some());
        match call_id.as_ref().and_then(|id| self.feed.open_call(id)) {
            Some(call) => card.tool_call_id = call.tool_call_id.clone(),
            None => self.feed.updates.push(SessionUpdate::ToolCall(card.clone())),
        }
        self.flush().await;
        let card_id = card.tool_call_id.clone();
        let options = permission::options(&question);
        let request = acp::RequestPermissionRequest::new(self.id.clone(), card.into(), options);
        let request_id = self.context.editor.ask(request).await;
        self.questions.push(AskedQuestion {
            question,
            request_id,
            card_id,
            call_id,
            stage: Stage::Asked,
        });
    }

    /// Takes requests back. Their cards change too, for editors that cannot cancel a request.
    pub(super) async fn withdraw_questions(&mut self, is_over: impl Fn(&AskedQuestion) -> bool) {
        for asked in Vec::from_iter(self.questions.extract_if(.., |asked| is_over(asked))) {
            self.context.editor.withdraw(asked.request_id).await;
            let fields = match asked.call_id.map(|id| self.feed.open_call(&id)) {
                Some(Some(call)) => ToolCallUpdateFields::new()
                    .status(ToolCallStatus::InProgress)
                    .title(call.title.clone())
                    .kind(call.kind)
                    .content(call.content.clone()),
                // The call's result has settled its card.
                Some(None) => continue,
                None => ToolCallUpdateFields::new().status(ToolCallStatus::Completed),
            };
            self.feed.update_call(asked.card_id, fields);
        }
    }

    pub(super) async fn ask_again(&mut self) {
        self.questions.retain(|asked| asked.stage != Stage::Dropped);
        self.sync_questions().await;
    }

    pub(super) async fn answer(
        &mut self,
        id: &RequestId,
        outcome: Option<acp::RequestPermissionOutcome>,
    ) {
        let Some(index) = self.questions.iter().position(|asked| asked.request_id == *id) else {
            return;
        };
        let asked = &mut self.questions[index];
        let choice = match outcome {
            Some(acp::RequestPermissionOutcome::Selected(selected)) => {
                permission::choice(&asked.question, &selected.option_id.0)
            }
            _ => None,
        };
        asked.stage = Stage::Dropped;
        let answer = match choice {
            Some(Choice::Answer(answer)) => answer,
            Some(Choice::Type) => {
                asked.stage = Stage::Typing;
                self.feed.note(&format!(
                    "{}\n\nYour next message is the answer.",
                    asked.question.prompt
                ));
                // An editor takes no message while a prompt is open. The session's turn goes on.
                let ended = acp::PromptResponse::new(acp::StopReason::EndTurn);
                return self.finish_prompts(|_| true, Ok(ended)).await;
            }
            // An editor that waits for the turn and gives no answer would wait for ever.
            None if self.prompts.iter().any(|prompt| !prompt.is_cancelled) => {
                asked.question.decline()
            }
            // The question stays open for the other viewers.
            None => return,
        };
        if let Err(error) = self.send_answer(index, answer).await {
            self.feed.note(&format!("Your answer was not taken. {}", errors::describe(&error)));
            // The owner rejects an answer if another viewer's came first.
            if error.code() != Code::InvalidRequest {
                self.ask_again().await;
            }
        }
    }

    /// Answers a freeform question if one waits for text, and says whether one did.
    pub(super) async fn answer_with_text(&mut self, text: &str) -> Result<bool, Error> {
        let at_stage = |stage| {
            self.questions
                .iter()
                .position(|asked| asked.question.is_freeform && asked.stage == stage)
        };
        let Some(index) = at_stage(Stage::Typing).or_else(|| at_stage(Stage::Asked)) else {
            return Ok(false);
        };
        let answer = self.questions[index].question.answer(text.into());
        self.send_answer(index, answer).await.map(|()| true)
    }

    async fn send_answer(&mut self, index: usize, answer: Intent) -> Result<(), Error> {
        let stopped = || Operation::Mutate.error(Code::RuntimeChanged, "The session has stopped.");
        self.attachment.as_mut().ok_or_else(stopped)?.command(answer.into()).await?;
        self.questions[index].stage = Stage::Answered;
        Ok(())
    }
}
