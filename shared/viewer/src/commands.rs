//! `/NAME` commands: the viewer's own, and those of a session's agent, which are sent as messages.

use outrigger_wire::v1::{AgentCommand, Approvals, CommandRule, RuleScope, Snapshot};

use crate::format::{self, APPROVALS};

/// Each command of the viewer: its name, its argument, and what it does.
const OWN: [(&str, &str, &str); 8] = [
    ("model", "[PROVIDER/ID]", "Show the model, or go on with another"),
    ("diff", "", "Show what has changed in the project"),
    ("undo", "", "Take back the last turn's changes to files"),
    ("fork", "[TURN]", "Go on in a copy of this session"),
    ("compact", "", "Summarise the conversation, to free the context"),
    ("approvals", "[MODE | add PREFIX | remove PREFIX]", "Show or change what needs an approval"),
    ("rename", "TITLE", "Give the session a title"),
    ("help", "", "List the commands"),
];
/// An agent that has one of these does it itself.
const LEFT_TO_AGENTS: [&str; 2] = ["model", "compact"];
/// The `echo` model acts on these.
const OF_ECHO: [&str; 2] = ["tool", "ask"];

/// A command that the viewer carries out.
#[derive(Clone, Debug, PartialEq)]
pub enum Slash {
    ShowModel,
    SetModel(String),
    Diff,
    /// It must be confirmed if it would take back what no file tool wrote.
    Undo {
        is_confirmed: bool,
    },
    Fork(Option<u32>),
    Compact,
    ShowApprovals,
    SetApprovals(Approvals),
    AddRule(String),
    RemoveRule(String),
    Rename(String),
    Help,
}

/// What a person has entered.
#[derive(Debug, PartialEq)]
pub enum Typed {
    Message,
    Command(Slash),
    /// It names no command. The text says what to do.
    Unknown(String),
    /// A command has the wrong argument. The text says which it takes.
    Misused(String),
}

/// A text that completes what has been typed.
#[derive(Clone, Debug, PartialEq)]
pub struct Suggestion {
    pub text: String,
    pub label: String,
    pub description: String,
}

pub fn of_agent(state: &Snapshot) -> &[AgentCommand] {
    state.information.as_ref().map_or(&[], |information| &information.commands)
}

fn own(state: &Snapshot) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let is_agents = |name| of_agent(state).iter().any(|command| command.name == name);
    OWN.into_iter().filter(move |(name, ..)| !(LEFT_TO_AGENTS.contains(name) && is_agents(*name)))
}

/// A text that starts with a path, such as `/usr/bin`, or with a space is a message.
pub fn read(state: &Snapshot, text: &str) -> Typed {
    let Some(line) = text.strip_prefix('/') else { return Typed::Message };
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let argument = argument.trim();
    let Some((_, usage, _)) = own(state).find(|(known, ..)| *known == name) else {
        let is_echo =
            state.information.as_ref().is_some_and(|session| session.model_id() == "echo");
        let is_word = name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
        if !is_word
            || (is_echo && OF_ECHO.contains(&name))
            || of_agent(state).iter().any(|command| command.name == name)
        {
            return Typed::Message;
        }
        return Typed::Unknown(format!(
            "There is no command `/{name:.40}`, so nothing was sent. `/help` lists them. To send it as a message, start with a space."
        ));
    };
    let slash = match (name, argument) {
        ("model", "") => Some(Slash::ShowModel),
        ("model", id) => (!id.contains(char::is_whitespace)).then(|| Slash::SetModel(id.into())),
        ("diff", "") => Some(Slash::Diff),
        ("undo", "" | "yes") => Some(Slash::Undo { is_confirmed: argument == "yes" }),
        ("fork", "") => Some(Slash::Fork(None)),
        ("fork", turn) => {
            turn.parse().ok().filter(|turn| *turn > 0).map(|turn| Slash::Fork(Some(turn)))
        }
        ("compact", "") => Some(Slash::Compact),
        ("approvals", argument) => approvals(argument),
        ("rename", title) => (!title.is_empty()).then(|| Slash::Rename(title.into())),
        ("help", _) => Some(Slash::Help),
        _ => None,
    };
    let written = format!("/{name} {usage}");
    let modes =
        if name == "approvals" { " The modes are `ask`, `allow` and `refuse`." } else { "" };
    slash.map_or_else(
        || Typed::Misused(format!("Write `{}`.{modes}", written.trim_end())),
        Typed::Command,
    )
}

fn approvals(argument: &str) -> Option<Slash> {
    Some(match argument.split_once(' ') {
        None if argument.is_empty() => Slash::ShowApprovals,
        None => Slash::SetApprovals(APPROVALS.iter().find(|(name, _)| *name == argument)?.1),
        Some(("add", prefix)) => Slash::AddRule(prefix.into()),
        Some(("remove", prefix)) => Slash::RemoveRule(prefix.into()),
        Some(_) => return None,
    })
}

/// The commands that start as `typed` does, or the choices of the one that it names.
pub fn suggestions(state: &Snapshot, typed: &str) -> Vec<Suggestion> {
    if !typed.starts_with('/') {
        return Vec::new();
    }
    let suggestion = |text: String, description: &str| Suggestion {
        label: text.trim_end().into(),
        text,
        description: description.into(),
    };
    let mut found = Vec::new();
    for command in of_agent(state) {
        let text = format!("/{} ", command.name);
        if typed.starts_with(&text) {
            found.extend(command.choices.iter().map(|choice| {
                let description =
                    if choice.id == command.current { "in use" } else { &choice.label };
                suggestion(format!("{text}{}", choice.id), description)
            }));
        } else if own(state).all(|(name, ..)| name != command.name) {
            found.push(suggestion(text, &command.description));
        }
    }
    if typed.starts_with("/approvals ") {
        let modes = crate::status::APPROVAL_CHOICES
            .map(|choice| (format::approvals(choice.mode), choice.description));
        let rules =
            [("add ", "Always allow a command in this session"), ("remove ", "Take a rule back")];
        found.extend(
            modes
                .into_iter()
                .chain(rules)
                .map(|(word, what)| suggestion(format!("/approvals {word}"), what)),
        );
    }
    found.extend(own(state).map(|(name, _, what)| suggestion(format!("/{name} "), what)));
    found.retain(|suggestion| suggestion.text.starts_with(typed) && suggestion.text != typed);
    found
}

pub fn help() -> String {
    let lines = OWN.map(|(name, usage, what)| {
        format!("`{}`  {what}\n", format!("/{name} {usage}").trim_end())
    });
    lines.concat() + "`@PATH`  Attach a file of the project"
}

pub fn scope_name(rule: &CommandRule) -> &'static str {
    if rule.scope() == RuleScope::Project { "project" } else { "session" }
}

#[cfg(test)]
mod tests {
    use outrigger_wire::v1::{Information, ModalOption};

    use super::*;

    fn with_agent() -> Snapshot {
        let choices = ["small", "large"].map(|id| ModalOption { id: id.into(), label: id.into() });
        let command = |name: &str| AgentCommand { name: name.into(), ..Default::default() };
        let commands =
            vec![command("mode"), AgentCommand { choices: choices.into(), ..command("model") }];
        Snapshot {
            information: Some(Information { commands, ..Default::default() }),
            ..Default::default()
        }
    }

    #[test]
    fn a_name_is_completed_and_then_its_choices() {
        let texts =
            |typed| Vec::from_iter(suggestions(&with_agent(), typed).into_iter().map(|it| it.text));
        assert_eq!(texts("/mo"), ["/mode ", "/model "]);
        assert_eq!(texts("/model l"), ["/model large"]);
        assert_eq!(texts("/approvals re"), ["/approvals refuse", "/approvals remove "]);
        assert!(texts("").is_empty() && texts("/usr/bin").is_empty());
    }

    #[test]
    fn only_a_message_or_an_agents_own_command_is_sent() {
        let plain = Snapshot::default();
        for message in ["hello", " /model", "/usr/bin is full", "/* a */", "/a.txt"] {
            assert_eq!(read(&plain, message), Typed::Message, "{message}");
        }
        assert_eq!(read(&plain, "/model a/b\n"), Typed::Command(Slash::SetModel("a/b".into())));
        assert_eq!(read(&with_agent(), "/model large"), Typed::Message);
        assert_eq!(read(&with_agent(), "/diff"), Typed::Command(Slash::Diff));
        for unknown in ["/", "/mode", "/tool shell"] {
            assert!(matches!(read(&plain, unknown), Typed::Unknown(_)), "{unknown}");
        }
        for misused in ["/fork 0", "/fork x", "/rename", "/undo it", "/approvals never"] {
            assert!(matches!(read(&plain, misused), Typed::Misused(_)), "{misused}");
        }
    }
}
