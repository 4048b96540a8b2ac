//! Changes an agent's settings: when the user sends `/NAME`, and again at each start.

use std::collections::BTreeMap;

use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{HistoryItem, Modal, ModalKind, StepCompleted};
use outrigger_wire::{Code, Error};
use serde::{Deserialize, Serialize};

use super::{AgentConversation, Awaited};
use crate::controls::MODE;

/// The `provider_data` of the step that confirms a choice. So the history is its record too.
#[derive(Default, Serialize, Deserialize)]
struct Chosen {
    acp_settings: BTreeMap<String, String>,
}

/// A mode could stop the agent asking, so it does not outlast the agent's process.
pub(super) fn chosen_in(item: &HistoryItem) -> impl Iterator<Item = (String, String)> {
    let chosen: Chosen = serde_json::from_slice(&item.provider_data).unwrap_or_default();
    chosen.acp_settings.into_iter().filter(|(name, _)| name != MODE)
}

impl AgentConversation {
    /// Sends the next setting that differs from what is wanted. Returns false if there is none.
    pub(super) fn restore_setting(&mut self) -> Result<bool, Error> {
        while let Some((name, value)) = self.wanted.pop_first() {
            if self.controls.setting(&name).is_some_and(|setting| setting.current == value) {
                continue;
            }
            match self.controls.request(&name, &value) {
                Some((method, params)) => {
                    self.request(
                        method,
                        params,
                        Awaited::Setting { name, value, is_chosen: false },
                    );
                    return Ok(true);
                }
                None if name == MODE => return Err(self.cannot_be_made_to_ask("it has no modes")),
                None => {}
            }
        }
        Ok(false)
    }

    pub(super) fn cannot_be_made_to_ask(&self, cause: &str) -> Error {
        let what = "cannot be put in the mode in which it asks, which is `options.agent.mode` in its manifest. Check its version.";
        self.config.agent.error_with(Code::Unsupported, what, cause)
    }

    /// Handles `/NAME VALUE`. With no value it asks for one.
    pub(super) fn choose(&mut self, name: &str, value: &str) {
        let Some(setting) = self.controls.setting(name).cloned() else { return };
        if !self.controls.may_choose(name) {
            let what =
                "must stay in the mode in which it asks, since its trust profile has call rules.";
            self.ending = Some(Err(self.config.agent.error(Code::Unauthorized, what)));
            return;
        }
        if value.is_empty() {
            self.choosing = Some(name.into());
            return self.turn.respond(Response::Question(Modal {
                kind: ModalKind::MultipleChoice.into(),
                prompt: format!("The agent's {name} is {}. Change it to:", setting.current),
                options: setting.choices,
                ..Default::default()
            }));
        }
        let request = self.controls.request(name, value);
        match request.filter(|_| setting.choices.iter().any(|choice| choice.id == value)) {
            Some((method, params)) => {
                let awaited =
                    Awaited::Setting { name: name.into(), value: value.into(), is_chosen: true };
                self.request(method, params, awaited);
            }
            None => {
                let ids = Vec::from_iter(setting.choices.iter().map(|choice| choice.id.as_str()));
                self.say_and_end(
                    &format!("That is no {name} of this agent. It has: {}.", ids.join(", ")),
                    None,
                );
            }
        }
    }

    pub(super) fn answer_choice(&mut self, answer: Option<Answer>) {
        let Some(name) = self.choosing.take() else { return };
        match answer {
            Some(Answer::OptionId(value)) if !value.is_empty() => self.choose(&name, &value),
            _ => {
                let current = self.controls.setting(&name).map(|setting| setting.current.clone());
                self.say_and_end(
                    &format!("The {name} stays {}.", current.unwrap_or_default()),
                    None,
                );
            }
        }
    }

    pub(super) fn confirm_choice(&mut self, name: String, value: String) {
        let until = if name == MODE { ", until the agent starts again" } else { "" };
        self.say_and_end(&format!("The {name} is now {value}{until}."), Some((name, value)));
    }

    fn say_and_end(&mut self, text: &str, chosen: Option<(String, String)>) {
        self.turn.say(text, false);
        let chosen = chosen.map(|setting| Chosen { acp_settings: [setting].into() });
        let data = chosen.and_then(|chosen| serde_json::to_vec(&chosen).ok()).unwrap_or_default();
        self.ending = Some(Ok(StepCompleted { provider_data: data.into(), truncated: false }));
    }
}
