//! The `/NAME` commands of a session's agent, which are sent as ordinary messages.

use outrigger_wire::v1::{AgentCommand, Snapshot};

/// A message that completes what has been typed.
#[derive(Debug, PartialEq)]
pub struct Suggestion<'a> {
    pub text: String,
    pub description: &'a str,
}

pub fn all(state: &Snapshot) -> &[AgentCommand] {
    state.information.as_ref().map_or(&[], |information| &information.commands)
}

/// The commands that start as `typed` does, or the choices of the setting that it names.
pub fn suggestions<'a>(state: &'a Snapshot, typed: &str) -> Vec<Suggestion<'a>> {
    if !typed.starts_with('/') {
        return Vec::new();
    }
    let mut found = Vec::new();
    for command in all(state) {
        let text = format!("/{} ", command.name);
        if typed.starts_with(&text) {
            found.extend(command.choices.iter().map(|choice| Suggestion {
                text: format!("{text}{}", choice.id),
                description: if choice.id == command.current { "in use" } else { &choice.label },
            }));
        } else {
            found.push(Suggestion { text, description: &command.description });
        }
    }
    found.retain(|suggestion| suggestion.text.starts_with(typed));
    found
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::{Information, ModalOption};

    use super::*;

    #[test]
    fn a_name_is_completed_and_then_its_choices() {
        let choices = ["small", "large"].map(|id| ModalOption { id: id.into(), label: id.into() });
        let command = |name: &str| AgentCommand { name: name.into(), ..Default::default() };
        let commands =
            vec![command("mode"), AgentCommand { choices: choices.into(), ..command("model") }];
        let state = Snapshot {
            information: Some(Information { commands, ..Default::default() }),
            ..Default::default()
        };
        let texts =
            |typed| Vec::from_iter(suggestions(&state, typed).into_iter().map(|it| it.text));
        assert_eq!(texts("/mo"), ["/mode ", "/model "]);
        assert_eq!(texts("/model l"), ["/model large"]);
        assert!(texts("").is_empty() && texts("/usr/bin").is_empty());
    }
}
