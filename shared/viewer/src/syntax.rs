//! Splits code into tokens, which each viewer colours in its own way.

use std::sync::LazyLock;

use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::call::{ChangeTag, Diff};

/// A longer line stays plain. This bounds what a lexer's look-ahead can cost.
const MAX_LINE_BYTES: usize = 1000;
/// The rest of a longer text stays plain.
const MAX_LINES: usize = 1000;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);
/// The first of these TextMate scopes that a piece's innermost such scope is below gives its token.
static TOKENS: LazyLock<Vec<(Scope, Token)>> = LazyLock::new(|| {
    let names = [
        (Token::Comment, "comment"),
        (Token::Plain, "keyword.operator meta.interpolation"),
        (Token::String, "string"),
        (Token::Number, "constant"),
        (Token::Keyword, "keyword storage entity.name.tag markup.heading variable.language"),
        (Token::Function, "entity.name.function support.function support.macro variable.function"),
        (Token::Type, "entity.name support.type support.class entity.other.inherited-class"),
        (Token::Property, "entity.other.attribute-name variable.annotation meta.diff"),
        (Token::Inserted, "markup.inserted"),
        (Token::Deleted, "markup.deleted"),
    ];
    let scopes = |(token, names): (Token, &'static str)| {
        names.split(' ').filter_map(move |name| Some((Scope::new(name).ok()?, token)))
    };
    names.into_iter().flat_map(scopes).collect()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    Plain,
    Keyword,
    Type,
    Function,
    String,
    /// A number or another constant.
    Number,
    Comment,
    /// A key, an attribute or a shell's variable.
    Property,
    /// A line that a patch adds.
    Inserted,
    /// A line that a patch removes.
    Deleted,
}

impl Token {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Keyword => "keyword",
            Self::Type => "type",
            Self::Function => "function",
            Self::String => "string",
            Self::Number => "number",
            Self::Comment => "comment",
            Self::Property => "property",
            Self::Inserted => "inserted",
            Self::Deleted => "deleted",
        }
    }

    fn of(scopes: &ScopeStack) -> Self {
        let of_scope = |scope: &Scope| TOKENS.iter().find(|(known, _)| known.is_prefix_of(*scope));
        scopes.scopes.iter().rev().find_map(of_scope).map_or(Self::Plain, |(_, token)| *token)
    }
}

/// The pieces of one line, which join to that line.
pub type Tokens<'a> = Vec<(Token, &'a str)>;

/// Reads the lines of one text, in order. In a language that it does not know, all is plain.
#[derive(Clone)]
pub struct Highlighter {
    parser: Option<(ParseState, ScopeStack)>,
    lines: usize,
}

impl Highlighter {
    /// `info` is what follows a Markdown fence, such as `rust,ignore` or `py title="a"`.
    pub fn for_language(info: &str) -> Self {
        // A language with no grammar of its own takes that of a close relative.
        let name = match info.split([' ', ',', ':', '{']).next().unwrap_or_default() {
            "ts" | "tsx" | "typescript" | "jsx" | "mjs" | "cjs" | "jsonc" => "js",
            "shell" | "console" => "sh",
            "kt" | "kotlin" => "scala",
            "csharp" => "cs",
            "toml" | "ini" => "properties",
            name => name,
        };
        let grammar = (!name.is_empty()).then(|| GRAMMARS.find_syntax_by_token(name)).flatten();
        Self {
            parser: grammar.map(|grammar| (ParseState::new(grammar), ScopeStack::new())),
            lines: 0,
        }
    }

    pub fn for_path(path: &str) -> Self {
        Self::for_language(path.rsplit(['/', '.']).next().unwrap_or_default())
    }

    /// `line` has no line ending.
    pub fn line<'a>(&mut self, line: &'a str) -> Tokens<'a> {
        self.lines += 1;
        let is_wanted = line.len() <= MAX_LINE_BYTES && self.lines <= MAX_LINES;
        is_wanted.then(|| self.parse(line)).flatten().unwrap_or_else(|| vec![(Token::Plain, line)])
    }

    fn parse<'a>(&mut self, line: &'a str) -> Option<Tokens<'a>> {
        let (parser, scopes) = self.parser.as_mut()?;
        let changes = parser.parse_line(&format!("{line}\n"), &GRAMMARS).ok()?;
        let mut starts = vec![(Token::of(scopes), 0)];
        for (at, change) in changes {
            scopes.apply(&change).ok()?;
            starts.pop_if(|(_, start)| *start == at);
            starts.push((Token::of(scopes), at));
        }
        starts.retain(|(_, start)| *start < line.len().max(1));
        starts.dedup_by_key(|(token, _)| *token);
        let ends = starts.iter().skip(1).map(|(_, start)| *start).chain([line.len()]);
        starts
            .iter()
            .zip(ends)
            .map(|((token, start), end)| Some((*token, line.get(*start..end)?)))
            .collect()
    }
}

/// The tokens of each line of a diff. The old text and the new are read apart, and each hunk anew.
pub fn diff(diff: &Diff) -> Vec<(ChangeTag, Tokens<'_>)> {
    let fresh = Highlighter::for_path(&diff.path);
    let mut old = fresh.clone();
    let mut new = fresh.clone();
    let mut lines = Vec::new();
    for (change, line) in &diff.lines {
        let tokens = match change {
            ChangeTag::Equal if line.starts_with("@@ -") => {
                old.parser.clone_from(&fresh.parser);
                new.parser.clone_from(&fresh.parser);
                vec![(Token::Comment, line.as_str())]
            }
            ChangeTag::Equal => {
                old.line(line);
                new.line(line)
            }
            ChangeTag::Delete => old.line(line),
            ChangeTag::Insert => new.line(line),
        };
        lines.push((*change, tokens));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_is_found_by_a_fence_or_a_path_and_any_other_is_plain() {
        let first = |mut highlighter: Highlighter| highlighter.line("return 1")[0];
        for known in ["rust,ignore", "py title=a", "Go"].map(Highlighter::for_language) {
            assert_eq!(first(known), (Token::Keyword, "return"));
        }
        assert_eq!(first(Highlighter::for_path("src/a.b/main.ts")), (Token::Keyword, "return"));
        assert_eq!(first(Highlighter::for_path("notes")), (Token::Plain, "return 1"));
    }

    #[test]
    fn a_comment_that_only_the_old_text_opens_does_not_colour_the_new() {
        let lines = [
            (ChangeTag::Delete, "/* a"),
            (ChangeTag::Insert, "return 1;"),
            (ChangeTag::Delete, "return 1;"),
        ];
        let change =
            Diff { path: "a.c".into(), lines: lines.map(|(tag, line)| (tag, line.into())).into() };
        let tokens = Vec::from_iter(diff(&change).iter().map(|(_, tokens)| tokens[0].0));
        assert_eq!(tokens, [Token::Comment, Token::Keyword, Token::Comment]);
    }

    #[test]
    fn the_tokens_of_any_text_join_to_that_text() {
        let pieces = r##"a 0x 1. é 漢 🦀 " ' ` ``` """ r#" \ /* */ // # <!-- <script> </ < > << <<E ${ $( { } [ ] ( ) : - | @ & * _ ="##;
        let pieces = Vec::from_iter(pieces.split(' ').chain([" ", "\t", "\r", "\u{1b}"]));
        let languages = "rs ts tsx go c cpp java cs py sh sql json toml yaml html css md diff";
        for language in languages.split(' ') {
            for seed in 0..30 {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut highlighter = Highlighter::for_language(language);
                assert!(highlighter.parser.is_some(), "{language}");
                for _ in 0..8 {
                    let count = random.usize(..12);
                    let line: String =
                        (0..count).map(|_| pieces[random.usize(..pieces.len())]).collect();
                    let joined: String =
                        highlighter.line(&line).iter().map(|token| token.1).collect();
                    assert_eq!(joined, line, "{language}, seed {seed}");
                }
            }
        }
    }
}
