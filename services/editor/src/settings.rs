//! What an editor shows around the conversation: the approval mode, the commands and the usage.

use outrigger_viewer::format;
use outrigger_viewer::status::APPROVAL_CHOICES;
use outrigger_wire::v1::{AgentCommand, Approvals, Snapshot, Usage};

use crate::acp::{self, SessionUpdate};
use crate::errors::invalid;

pub(crate) fn parse_mode(id: &acp::SessionModeId) -> Result<Approvals, acp::Error> {
    let named = format::APPROVALS.iter().find(|(name, _)| *name == &*id.0);
    named
        .map(|(_, mode)| *mode)
        .ok_or_else(|| invalid("The modes are `ask`, `allow` and `refuse`."))
}

/// What the editor has been told, so that it hears only of changes.
#[derive(Default)]
pub(crate) struct Settings {
    mode: &'static str,
    commands: Vec<AgentCommand>,
    usage: Usage,
}

impl Settings {
    /// `own_turns` is the mode that the editor's input carries, which may be unspecified.
    pub(crate) fn new(state: &Snapshot, own_turns: Approvals) -> Self {
        let usage = state.usage.unwrap_or_default();
        Self { mode: mode_name(state, own_turns), commands: Vec::new(), usage }
    }

    pub(crate) fn modes(&self) -> acp::SessionModeState {
        let modes = APPROVAL_CHOICES.iter().map(|choice| {
            acp::SessionMode::new(format::approvals(choice.mode), choice.label)
                .description(choice.description)
        });
        acp::SessionModeState::new(self.mode, modes.collect())
    }

    /// Records a mode that the editor has set.
    pub(crate) fn set_mode(&mut self, mode: Approvals) {
        self.mode = format::approvals(mode);
    }

    pub(crate) fn mode_update(
        &mut self,
        state: &Snapshot,
        own_turns: Approvals,
    ) -> Option<SessionUpdate> {
        let mode = mode_name(state, own_turns);
        (std::mem::replace(&mut self.mode, mode) != mode)
            .then(|| SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode)))
    }

    pub(crate) fn commands_update(&mut self, state: &Snapshot) -> Option<SessionUpdate> {
        let commands = &state.information.as_ref()?.commands;
        if *commands == self.commands {
            return None;
        }
        self.commands.clone_from(commands);
        let offered = acp::AvailableCommandsUpdate::new(commands.iter().map(offer).collect());
        Some(SessionUpdate::AvailableCommandsUpdate(offered))
    }

    /// ACP cannot leave the size of the window out, so there is no update until that is known.
    pub(crate) fn usage_update(&mut self, state: &Snapshot) -> Option<SessionUpdate> {
        let total = state.usage?;
        if std::mem::replace(&mut self.usage, total) == total {
            return None;
        }
        let context = state.context.filter(|context| context.window_tokens > 0)?;
        let update = acp::UsageUpdate::new(context.used_tokens, context.window_tokens);
        let cost = total.cost_usd.map(|usd| acp::Cost::new(usd, "USD"));
        Some(SessionUpdate::UsageUpdate(update.cost(cost)))
    }
}

/// The mode that the editor's next message runs under.
fn mode_name(state: &Snapshot, own_turns: Approvals) -> &'static str {
    let mut modes = state.approvals.unwrap_or_default();
    modes.set_turn(own_turns);
    format::approvals(modes.in_effect())
}

fn offer(command: &AgentCommand) -> acp::AvailableCommand {
    let choices = Vec::from_iter(command.choices.iter().map(|choice| choice.id.as_str()));
    let hint = match command.current.as_str() {
        _ if choices.is_empty() => "arguments, if any".into(),
        "" => choices.join(" | "),
        current => format!("{} (now {current})", choices.join(" | ")),
    };
    let input = acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(hint));
    acp::AvailableCommand::new(command.name.trim_start_matches('/'), &command.description)
        .input(input)
}

/// A turn's usage, if its model reported both counts.
pub(crate) fn turn_usage(usage: Usage) -> Option<acp::Usage> {
    let total = usage.input_tokens().saturating_add(usage.output_tokens());
    let counts = acp::Usage::new(total, usage.input_tokens?, usage.output_tokens?)
        .thought_tokens(usage.reasoning_tokens)
        .cached_read_tokens(usage.cache_read_tokens)
        .cached_write_tokens(usage.cache_write_tokens);
    Some(counts)
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::{Information, ModalOption};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_agents_commands_are_offered_each_time_that_they_change() {
        let choice = |id: &str| ModalOption { id: id.into(), label: id.to_uppercase() };
        let model = AgentCommand {
            name: "model".into(),
            description: "Choose the model".into(),
            choices: vec![choice("small"), choice("large")],
            current: "small".into(),
        };
        let having = |commands| Snapshot {
            information: Some(Information { commands, ..Default::default() }),
            ..Default::default()
        };
        let mut settings = Settings::default();
        let mut offered = |commands| json!(settings.commands_update(&having(commands)));
        assert_eq!(offered(vec![]), json!(null));
        let input = json!({"hint": "small | large (now small)"});
        assert_eq!(
            offered(vec![model.clone()])["availableCommands"],
            json!([{"name": "model", "description": "Choose the model", "input": input}])
        );
        assert_eq!(offered(vec![model]), json!(null));
        assert_eq!(offered(vec![])["availableCommands"], json!([]));
    }
}
