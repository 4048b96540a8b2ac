//! An agent's settings, such as its mode and its model, and its commands. The user has both as
//! `/NAME`.

use agent_client_protocol::v1::schema::{
    AvailableCommand, SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory,
    SessionConfigSelectOptions, SessionModeState,
};
use outrigger_wire::limits::{NAME_BYTES, clipped};
use outrigger_wire::v1::{AgentCommand, ModalOption};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) const MODE: &str = "mode";
const MODEL: &str = "model";
const MAX_SETTINGS: usize = 16;
const MAX_CHOICES: usize = 200;
const MAX_COMMANDS: usize = 200;
const DESCRIPTION_BYTES: usize = 200;

/// The part of an answer that describes the settings.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Described {
    config_options: Vec<SessionConfigOption>,
    modes: Option<SessionModeState>,
    /// Agents listed their models so before the protocol had configuration options.
    models: Option<Models>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Models {
    current_model_id: String,
    available_models: Vec<ListedModel>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedModel {
    model_id: String,
    name: String,
}

/// The request that changes a setting.
#[derive(Clone)]
enum Setter {
    Option(String),
    Mode,
    Model,
}

pub(crate) struct Controls {
    settings: Vec<(AgentCommand, Setter)>,
    commands: Vec<AgentCommand>,
    hidden_modes: Vec<String>,
    /// The user may not leave the mode in which the agent asks.
    is_mode_fixed: bool,
}

fn command(name: &str, description: &str) -> AgentCommand {
    let name = clipped(name, NAME_BYTES).into();
    AgentCommand {
        name,
        description: clipped(description, DESCRIPTION_BYTES).into(),
        ..Default::default()
    }
}

impl Controls {
    pub(crate) fn new(hidden_modes: Vec<String>, is_mode_fixed: bool) -> Self {
        Self { settings: Vec::new(), commands: Vec::new(), hidden_modes, is_mode_fixed }
    }

    /// Takes the settings that an answer describes, if it describes any.
    pub(crate) fn read(&mut self, answer: Value) {
        let Described { config_options, modes, models } =
            serde_json::from_value(answer).unwrap_or_default();
        if let Some(modes) = modes {
            let choices = modes.available_modes.iter().map(|mode| (&*mode.id.0, &*mode.name));
            self.put(MODE, Setter::Mode, &modes.current_mode_id.0, choices.collect());
        }
        if let Some(models) = models {
            let choices =
                models.available_models.iter().map(|model| (&*model.model_id, &*model.name));
            self.put(MODEL, Setter::Model, &models.current_model_id, choices.collect());
        }
        self.set_options(&config_options);
    }

    pub(crate) fn set_options(&mut self, options: &[SessionConfigOption]) {
        for option in options {
            let SessionConfigKind::Select(select) = &option.kind else { continue };
            let choices = match &select.options {
                SessionConfigSelectOptions::Ungrouped(choices) => Vec::from_iter(choices),
                SessionConfigSelectOptions::Grouped(groups) => {
                    groups.iter().flat_map(|group| &group.options).collect()
                }
                _ => continue,
            };
            let choices = choices.into_iter().map(|choice| (&*choice.value.0, &*choice.name));
            let name = match option.category {
                Some(SessionConfigOptionCategory::Mode) => MODE,
                Some(SessionConfigOptionCategory::Model) => MODEL,
                _ => &option.id.0,
            };
            let setter = Setter::Option(option.id.0.to_string());
            self.put(name, setter, &select.current_value.0, choices.collect());
        }
    }

    fn put(&mut self, name: &str, setter: Setter, current: &str, choices: Vec<(&str, &str)>) {
        let is_offered = |id: &str| {
            id.len() <= NAME_BYTES
                && (name != MODE || self.hidden_modes.iter().all(|hidden| hidden != id))
        };
        let choices = choices.into_iter().filter(|(id, _)| is_offered(id)).take(MAX_CHOICES);
        let choice = |(id, label): (&str, &str)| ModalOption {
            id: id.into(),
            label: clipped(label, NAME_BYTES).into(),
        };
        let setting = AgentCommand {
            choices: choices.map(choice).collect(),
            current: clipped(current, NAME_BYTES).into(),
            ..command(name, &format!("Choose the agent's {name}"))
        };
        match self.settings.iter().position(|(known, _)| known.name == setting.name) {
            Some(place) => self.settings[place] = (setting, setter),
            None if self.settings.len() < MAX_SETTINGS => self.settings.push((setting, setter)),
            None => {}
        }
    }

    pub(crate) fn set_commands(&mut self, commands: &[AvailableCommand]) {
        let commands = commands.iter().take(MAX_COMMANDS);
        self.commands = commands.map(|listed| command(&listed.name, &listed.description)).collect();
    }

    pub(crate) fn set_current(&mut self, name: &str, value: &str) {
        if let Some((setting, _)) = self.settings.iter_mut().find(|(known, _)| known.name == name) {
            setting.current = clipped(value, NAME_BYTES).into();
        }
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&AgentCommand> {
        self.settings.iter().map(|(setting, _)| setting).find(|setting| setting.name == name)
    }

    pub(crate) fn may_choose(&self, name: &str) -> bool {
        name != MODE || !self.is_mode_fixed
    }

    pub(crate) fn has_command(&self, name: &str) -> bool {
        self.commands.iter().any(|command| command.name == name)
    }

    /// Returns the method and the parameters, without the session, that change a setting.
    pub(crate) fn request(&self, name: &str, value: &str) -> Option<(&'static str, Value)> {
        let (_, setter) = self.settings.iter().find(|(setting, _)| setting.name == name)?;
        Some(match setter {
            Setter::Option(id) => {
                ("session/set_config_option", json!({"configId": id, "value": value}))
            }
            Setter::Mode => ("session/set_mode", json!({"modeId": value})),
            Setter::Model => ("session/set_model", json!({"modelId": value})),
        })
    }

    /// The settings come first, and take the place of the agent's commands of the same name.
    pub(crate) fn offered(&self) -> Vec<AgentCommand> {
        let settings = self.settings.iter().map(|(setting, _)| setting);
        let settings =
            settings.filter(|setting| setting.choices.len() > 1 && self.may_choose(&setting.name));
        let commands = self.commands.iter().filter(|command| self.setting(&command.name).is_none());
        settings.chain(commands).cloned().collect()
    }
}
