//! The top-level `--help`, which lists the commands by task.

use clap::{Command, CommandFactory};

use super::Arguments;

/// Each heading with its commands, in the order in which they are shown.
const GROUPS: [(&str, &[&str]); 9] = [
    ("Everyday commands", &["run", "sessions", "attach", "send", "stop", "console", "acp"]),
    ("Project commands", &["diff", "undo", "pull", "push"]),
    (
        "Session commands",
        &[
            "interrupt",
            "approvals",
            "fork",
            "share",
            "forward",
            "takeover",
            "move",
            "repin",
            "export",
            "import",
        ],
    ),
    ("Sandbox commands", &["exec", "mcp", "explain", "ps", "kill"]),
    (
        "Setup commands",
        &["models", "config", "secret", "login", "get", "apply", "validate", "delete"],
    ),
    ("Node commands", &["up", "down", "drain", "serve", "service", "prune"]),
    ("Mesh commands", &["machines", "invite", "join", "revoke", "ca", "identity"]),
    ("Troubleshooting commands", &["doctor", "logs", "audit", "repair"]),
    ("Other commands", &["demo", "completions", "help"]),
];

/// Returns the command line's grammar, with [`GROUPS`] in place of clap's single list of commands.
pub(super) fn grouped_command() -> Command {
    let root = built_command();
    let style = root.get_styles().get_header();
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, names) in GROUPS {
        template += &format!("{style}{heading}:{style:#}\n  {}\n\n", list(&root, names).trim());
    }
    template += &format!("{style}Options:{style:#}\n{{options}}{{after-help}}");
    Arguments::command().help_template(template)
}

/// Building the grammar is what adds clap's own `help` command.
fn built_command() -> Command {
    let mut root = Arguments::command();
    root.build();
    root
}

/// Has clap lay out these commands of `root`, so that they are styled and wrapped like any other list.
fn list(root: &Command, names: &[&'static str]) -> String {
    let entries = names.iter().enumerate().filter_map(|(position, name)| {
        let about = root.find_subcommand(name)?.get_about()?.clone();
        Some(Command::new(name).about(about).display_order(position))
    });
    let group = Command::new("group").disable_help_subcommand(true).subcommands(entries);
    group.help_template("{subcommands}").render_help().ansi().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let root = built_command();
        let mut commands: Vec<_> = root.get_subcommands().map(Command::get_name).collect();
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands);
    }
}
