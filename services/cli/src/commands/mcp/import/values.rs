//! Other clients' variables, and telling a secret from a setting.

use std::path::PathBuf;

use outrigger_catalog::Secrets;
use outrigger_manifest::placeholder::{Piece, pieces};
use outrigger_sandbox::Host;

/// The parts of a name that say that its value is a secret.
const SECRET_WORDS: [&str; 7] = ["key", "token", "secret", "passw", "credential", "auth", "cookie"];
/// How the keys of well-known services begin.
const SECRET_STARTS: [&str; 8] =
    ["sk-", "sk_", "ghp_", "gho_", "github_pat_", "glpat-", "xox", "bearer "];

/// The machine that imports.
pub(super) struct Here {
    pub(super) secrets: Secrets,
    pub(super) user_home: PathBuf,
    pub(super) host: Host,
    /// The machine that will run the servers, if that is another.
    pub(super) elsewhere: Option<String>,
}

/// A part of a value.
#[derive(Debug, PartialEq)]
pub(super) enum Part {
    Text(String),
    Workspace,
    Variable {
        name: String,
        default: Option<String>,
    },
    /// Something that the client would ask its user for.
    Input(String),
}

impl Here {
    pub(super) fn parts(&self, value: &str) -> Vec<Part> {
        let part = |piece| match piece {
            Piece::Text(text) => Part::Text(text.into()),
            Piece::Placeholder("workspaceFolder") => Part::Workspace,
            Piece::Placeholder("userHome") => Part::Text(self.user_home.display().to_string()),
            Piece::Placeholder("/" | "pathSeparator") => Part::Text("/".into()),
            Piece::Placeholder(inner) => {
                let variable = inner.strip_prefix("env:").unwrap_or(inner);
                match (inner.strip_prefix("input:"), variable.split_once(":-")) {
                    (Some(id), _) => Part::Input(id.into()),
                    (_, Some((name, default))) => {
                        Part::Variable { name: name.into(), default: Some(default.into()) }
                    }
                    _ => Part::Variable { name: variable.into(), default: None },
                }
            }
        };
        pieces(value).into_iter().map(part).collect()
    }
}

/// A name that the secret store takes.
pub(super) fn secret_name(wanted: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "_-.".contains(c) { c } else { '_' };
    wanted.trim_start_matches(['-', '.']).chars().map(safe).take(120).collect()
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || name.split(['_', '-']).any(|it| ["pat", "pwd", "pass"].contains(&it))
}

/// Whether the text looks like a key, or holds one as a URL or a header would.
pub(super) fn holds_secret(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let has_password = text
        .split_once("://")
        .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|it| it.contains('@')));
    let is_named = |pair: &str| {
        pair.split_once('=')
            .or(pair.split_once(": "))
            .is_some_and(|it| is_secret_name(it.0) && !is_path(it.1) && !it.1.is_empty())
    };
    let is_random = |word: &str| {
        word.len() >= 24
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(char::is_alphabetic)
    };
    has_password
        || SECRET_STARTS
            .iter()
            .any(|start| lower.split([':', '=']).any(|it| it.trim_start().starts_with(start)))
        || text.split(['?', '&', ';']).any(is_named)
        || (!is_path(text) && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random))
}

pub(super) fn is_path(text: &str) -> bool {
    [".", "..", "~"].contains(&text)
        || ["/", "./", "../", "~/"].iter().any(|it| text.starts_with(it))
}

/// When in doubt a value is taken for a secret, which costs nothing on the machine that has it.
pub(super) fn is_setting(name: &str, value: &str) -> bool {
    let is_word =
        value.len() <= 16 && value.chars().all(|c| c.is_ascii_alphabetic() || "-_/.".contains(c));
    let is_number = value.len() <= 6 && value.parse::<f64>().is_ok();
    let is_url =
        ["http://", "https://"].iter().any(|it| value.starts_with(it)) && !value.contains('?');
    let is_harmless = (is_word || is_number || is_url || is_path(value)) && !holds_secret(value);
    value.is_empty() || (is_harmless && !is_secret_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_in_arguments_and_ordinary_ones_are_left() {
        for secret in [
            "--api-key=abc",
            "postgresql://app:pw@db.test/app",
            "https://mcp.test/sse?token=abc",
            "https://mcp.test/s/Zm9vYmFyMDEyMzQ1Njc4OWFiY2RlZg/mcp",
            "Authorization:Bearer abc",
            "Server=db;Password=pw",
            "sk-abc",
        ] {
            assert!(holds_secret(secret) && !is_setting("URL", secret), "{secret}");
        }
        for plain in [
            "-y",
            "@scope/server-filesystem@2026.8.31",
            "/home/me/keys",
            "--key-file=/etc/k",
            "https://mcp.test/mcp",
        ] {
            assert!(!holds_secret(plain), "{plain}");
        }
        assert!(
            is_setting("LOG_LEVEL", "debug")
                && is_setting("PORT", "8080")
                && is_setting("TZ", "Europe/Oslo")
        );
        assert!(!is_setting("DB_PASS", "plain") && !is_setting("ACCOUNT", "a1b2c3"));
    }
}
