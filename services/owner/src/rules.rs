//! Command rules: the first words of the shell commands that need no approval.

mod project;
mod shell;

use outrigger_wire::v1::ToolCall;
use outrigger_wire::{Code, Error, Operation};
use serde_json::{Map, Value};

pub(crate) use self::project::Project;
pub use self::project::ProjectRules;
use self::shell::{SimpleCommand, parse, quoted};

const MAX_RULES: usize = 256;
const PREFIX_BYTES: usize = 256;
/// A rule is offered only if a person can read it at a glance.
const MAX_OFFERED: usize = 3;
/// The arguments of our shell and of agents' that do not change what runs. A call with any other,
/// such as an environment, matches no rule.
const HARMLESS_ARGUMENTS: &str = "background command cwd description initial_wait mode run_in_background timeout timeout_seconds workdir";
/// No rule is offered for these, which destroy things or run whatever they are given.
const NEVER_OFFERED: &str = ". awk bash builtin chmod chown command coproc dash dd doas env eval exec find fish nice \
    nohup rm sed setsid sh source ssh stdbuf su sudo time timeout trap watch xargs zsh";
/// For these, the rule that is offered includes the word that says what to do, such as `git status`.
const WITH_SUBCOMMAND: &str = "bun bundle cargo composer deno docker dotnet gh git go gradle gradlew helm just kubectl \
    make mvn node npm npx perl php pip pip3 pnpm podman poetry python python3 ruby terraform uv uvx yarn";
/// After one of these, the next word is included too, as in `npm run test` and `python -m pytest`.
const RUNNERS: &str = "-m dlx exec run x";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// The simple commands that a call of a shell would run.
pub(crate) struct CommandChain(Vec<SimpleCommand>);

impl CommandChain {
    /// Returns `None` if no rule can match the call.
    pub(crate) fn of(call: &ToolCall) -> Option<Self> {
        let arguments: Map<String, Value> = serde_json::from_str(&call.arguments_json).ok()?;
        let is_plain = arguments.keys().all(|name| is_among(HARMLESS_ARGUMENTS, name));
        parse(arguments.get("command")?.as_str().filter(|_| is_plain)?).map(Self)
    }

    /// Removes each command that starts as one of the rules does.
    pub(crate) fn remove_allowed(&mut self, prefixes: &[String]) {
        for words in prefixes.iter().filter_map(|prefix| words_of(prefix)) {
            self.0.retain(|command| !command.literal_start.starts_with(&words));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rules to offer, which together allow all of it. There are none unless each part has one.
    pub(crate) fn offered_prefixes(&self) -> Vec<String> {
        let mut prefixes = Vec::new();
        for command in &self.0 {
            match offered_prefix(&command.literal_start) {
                Some(prefix) if prefixes.contains(&prefix) => {}
                Some(prefix) if prefixes.len() < MAX_OFFERED => prefixes.push(prefix),
                _ => return Vec::new(),
            }
        }
        prefixes
    }
}

fn offered_prefix(words: &[String]) -> Option<String> {
    let program = words.first()?.rsplit('/').next()?;
    // This makes `python` of `python3.12`.
    let family = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let length = match words.get(1) {
        _ if is_among(NEVER_OFFERED, program) => return None,
        _ if !is_among(WITH_SUBCOMMAND, family) => 1,
        Some(second) if is_among(RUNNERS, second) => 3,
        _ => 2,
    };
    let start = words.get(..length)?;
    let last = start.last()?;
    let is_open_ended = length > 1 && (last.starts_with('-') || is_among(NEVER_OFFERED, last));
    let is_interpreter = length == 3 && is_among(WITH_SUBCOMMAND, last);
    Some(quoted(start))
        .filter(|text| !is_open_ended && !is_interpreter && text.len() <= PREFIX_BYTES)
}

fn words_of(prefix: &str) -> Option<Vec<String>> {
    let [command] = <[_; 1]>::try_from(parse(prefix)?).ok()?;
    command.is_literal.then_some(command.literal_start)
}

/// Returns a prefix in the one spelling under which it is kept.
pub(crate) fn normalized(prefix: &str) -> Result<String, Error> {
    let words = Some(prefix).filter(|prefix| prefix.len() <= PREFIX_BYTES).and_then(words_of);
    words.map(|words| quoted(&words)).ok_or_else(|| {
        let message = "A rule is the first words of one command, such as `cargo test`, in at most 256 bytes. \
            It has no wildcard, variable, assignment or redirection.";
        Operation::Mutate.error(Code::InvalidRequest, message)
    })
}

/// Adds a prefix to a list of them, unless that has it.
pub(crate) fn add(prefixes: &mut Vec<String>, prefix: &str) -> Result<(), Error> {
    let prefix = normalized(prefix)?;
    if prefixes.contains(&prefix) {
        return Ok(());
    }
    if prefixes.len() >= MAX_RULES {
        let message = "A session or a project may have 256 rules. Remove one first.";
        return Err(Operation::Mutate.error(Code::LimitExceeded, message));
    }
    prefixes.push(prefix);
    Ok(())
}

pub(crate) fn remove(prefixes: &mut Vec<String>, prefix: &str) -> Result<(), Error> {
    let prefix = normalized(prefix)?;
    let missing = || Operation::Mutate.error(Code::NotFound, "There is no such rule.");
    let at = prefixes.iter().position(|known| *known == prefix).ok_or_else(missing)?;
    prefixes.remove(at);
    Ok(())
}

#[cfg(test)]
mod tests;
