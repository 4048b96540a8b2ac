//! The files that go with a message, and the `@path` by which a person names one.

use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{ContentPart, Media};

use crate::commands::Suggestion;
use crate::format::{self, escape};

/// Adds files to a command that sends a message.
pub fn attach(mut command: Command, files: Vec<Media>) -> Command {
    if let Command::EnqueueInput(input) = &mut command
        && !files.is_empty()
    {
        input.parts.retain(|part| part.as_text().is_none_or(|text| !text.trim().is_empty()));
        input.parts.extend(files.into_iter().map(|file| ContentPart::from(Part::Media(file))));
    }
    command
}

/// Such as `shot.png, 12.0 KiB`. It is escaped.
pub fn label(file: &Media) -> String {
    let name = if file.name.is_empty() { &file.media_type } else { &file.name };
    format!("{}, {}", escape(&format::brief(name, 120), &[]), format::bytes(file.data.len() as u64))
}

/// Each `@` that starts a word outside backticks, as its offset and all that follows it.
fn marks(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut is_code = false;
    text.match_indices(['`', '@']).filter_map(move |(at, mark)| {
        is_code ^= mark == "`";
        let starts_word =
            text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(');
        (mark == "@" && starts_word && !is_code).then(|| (at, &text[at + 1..]))
    })
}

/// The paths that a message names as `@path` or `@"a path"`. They may repeat, or be no files.
pub fn mentions(text: &str) -> impl Iterator<Item = &str> {
    marks(text).filter_map(|(_, rest)| {
        let path = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?.0,
            None => rest
                .split(char::is_whitespace)
                .next()?
                .trim_end_matches(['.', ',', ';', ':', '!', '?', ')']),
        };
        Some(path).filter(|path| !path.is_empty())
    })
}

/// An `@path` that is being typed at the end of a message.
#[derive(Debug, PartialEq)]
pub struct PartialMention<'a> {
    before: &'a str,
    pub path: &'a str,
}

impl<'a> PartialMention<'a> {
    pub fn of(text: &'a str) -> Option<Self> {
        let (at, rest) = marks(text).last()?;
        let path = match rest.strip_prefix('"') {
            Some(quoted) => Some(quoted).filter(|path| !path.contains(['"', '\n'])),
            None => Some(rest).filter(|path| !path.contains(char::is_whitespace)),
        };
        Some(Self { before: &text[..at], path: path? })
    }

    pub fn complete(&self, path: &str) -> Suggestion {
        let is_plain = mentions(&format!("@{path}")).eq([path]);
        let quote = if is_plain { "" } else { "\"" };
        Suggestion {
            text: format!("{}@{quote}{path}{quote} ", self.before),
            label: path.into(),
            description: String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_starts_a_word_outside_code() {
        let text = "@a.rs, (@b/é.py) me@c.org ` @d` @\"e f\" @ ```\n@g\n``` @h?";
        assert_eq!(Vec::from_iter(mentions(text)), ["a.rs", "b/é.py", "e f", "h"]);
    }

    #[test]
    fn a_completed_path_is_read_back_whole() {
        for path in ["src/a.rs", "my notes.md", "odd.", "é (1).png"] {
            for typed in ["see @", "see @s", "see @\"my n"] {
                let completed = PartialMention::of(typed).unwrap().complete(path).text;
                assert!(
                    completed.starts_with("see @") && mentions(&completed).eq([path]),
                    "{completed}"
                );
                assert_eq!(PartialMention::of(&completed), None);
            }
        }
    }
}
