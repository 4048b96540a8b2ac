//! Reads a shell command with Bash's grammar, if it is only plain words that are joined by `&&`,
//! `||`, `;`, `|` or line feeds.
//!
//! Bash runs the command, and another parser reads it here. So all is refused on which the two
//! might differ.

use tree_sitter::{Node, Parser};

const COMMAND_BYTES: usize = 16 << 10;
const OPERATORS: [&str; 4] = ["&&", "||", ";", "|"];
/// Outside quotes, these make a word stand for something else.
const EXPANDING: [char; 7] = ['*', '?', '[', ']', '{', '}', '~'];

#[derive(Debug, PartialEq)]
pub(super) struct SimpleCommand {
    /// The words before the first that the shell would expand, without their quotes.
    pub(super) literal_start: Vec<String>,
    /// There is no other word.
    pub(super) is_literal: bool,
}

#[derive(Default)]
struct Word {
    text: String,
    expands: bool,
}

pub(super) fn parse(source: &str) -> Option<Vec<SimpleCommand>> {
    let is_odd =
        |c: char| !" \t\n".contains(c) && (c.is_control() || c.is_whitespace() || c == '\u{feff}');
    if source.len() > COMMAND_BYTES || source.contains(is_odd) {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(source, None).filter(|tree| !tree.root_node().has_error())?;
    let mut commands = Vec::new();
    let mut end = 0;
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        match node.kind() {
            "program" | "list" | "pipeline" => {
                pending.extend(children(node).into_iter().rev());
                continue;
            }
            "command" => commands.push(simple_command(node, source)?),
            kind if OPERATORS.contains(&kind) => {}
            _ => return None,
        }
        source.get(end..node.start_byte()).filter(|gap| gap.trim().is_empty())?;
        end = node.end_byte();
    }
    Some(commands).filter(|commands| !commands.is_empty() && source[end..].trim().is_empty())
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

fn simple_command(node: Node, source: &str) -> Option<SimpleCommand> {
    let mut command = SimpleCommand { literal_start: Vec::new(), is_literal: true };
    let mut end = None;
    for child in children(node) {
        let is_blank = |gap: &str| !gap.is_empty() && gap.trim_matches([' ', '\t']).is_empty();
        let is_apart =
            end.is_none_or(|end| source.get(end..child.start_byte()).is_some_and(is_blank));
        let written = source.get(child.byte_range()).filter(|_| is_apart)?;
        let word = match child.kind() {
            "command_name" if !written.contains('=') => word(written)?,
            "word" | "number" | "string" | "raw_string" | "concatenation" => word(written)?,
            _ => return None,
        };
        command.is_literal &= !word.expands;
        if command.is_literal {
            command.literal_start.push(word.text);
        }
        end = Some(child.end_byte());
    }
    Some(command)
}

/// Removes a word's quotes. Returns `None` if it has a substitution or an escape, or is not one word.
fn word(written: &str) -> Option<Word> {
    let mut word = Word::default();
    let mut quote = None;
    for (at, c) in written.char_indices() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (Some('\''), _) => word.text.push(c),
            (_, '$' | '`' | '\\') => return None,
            (None, '#') if at == 0 => return None,
            (None, _) if c.is_whitespace() || "|&;<>()".contains(c) => return None,
            _ => {
                word.expands |= quote.is_none() && EXPANDING.contains(&c);
                word.text.push(c);
            }
        }
    }
    quote.is_none().then_some(word)
}

/// Writes words so that [`parse`] reads them back.
pub(super) fn quoted(words: &[String]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:,@+=".contains(c);
    let quote = |word: &String| {
        if !word.is_empty() && word.chars().all(is_plain) {
            return word.clone();
        }
        format!("'{}'", word.replace('\'', r#"'"'"'"#))
    };
    Vec::from_iter(words.iter().map(quote)).join(" ")
}
