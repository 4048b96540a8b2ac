//! Parses the variables in other clients' values.

use std::path::{Path, PathBuf};

use outrigger_catalog::Secrets;
use outrigger_manifest::placeholder::{Piece, pieces};
use outrigger_sandbox::Host;

/// What may stand before a key in a header.
pub(crate) const SCHEMES: [&str; 3] = ["Bearer ", "Basic ", "token "];

/// What the conversion needs to know about this machine and this import.
pub struct ImportContext {
    pub secrets: Secrets,
    pub user_home: PathBuf,
    pub host: Host,
    /// The client's file.
    pub file: PathBuf,
    /// The machine that will run the servers, if that is another.
    pub remote_machine: Option<String>,
}

/// A part of a value.
#[derive(Debug, PartialEq)]
pub(crate) enum Part {
    Text(String),
    Workspace,
    Variable {
        name: String,
        default: Option<String>,
    },
    /// Something that the client would ask its user for.
    Input(String),
    /// The content of the file at this path.
    File(String),
}

impl ImportContext {
    pub(crate) fn parts(&self, value: &str) -> Vec<Part> {
        // Gemini takes every `$NAME` for a variable. In other clients a dollar may be part of a
        // password or a script.
        let is_gemini = self.file.iter().any(|segment| segment == ".gemini");
        let value = with_braces(value, is_gemini);
        let part = |piece| match piece {
            Piece::Text(text) => Part::Text(text.into()),
            Piece::Placeholder(inner) if inner.starts_with("file:") => {
                Part::File(inner["file:".len()..].into())
            }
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
        pieces(&value).into_iter().map(part).collect()
    }

    /// Finds an existing `path`, looking in the file's project and then in the current folder.
    pub(crate) fn in_workspace(&self, path: &Path) -> Option<PathBuf> {
        let is_hidden = |folder: &&Path| {
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        let project = self.file.ancestors().skip(1).find(|folder| !is_hidden(folder));
        let project = project.filter(|folder| *folder != self.user_home).map(Path::to_owned);
        let folders = project.into_iter().chain(std::env::current_dir());
        folders.map(|folder| folder.join(path)).find(|path| path.exists())
    }
}

/// Spells `$NAME`, `{env:NAME}` and `{file:PATH}` as `${...}`.
fn with_braces(value: &str, expands_every_dollar: bool) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let without_scheme = SCHEMES.iter().fold(value, |rest, scheme| rest.trim_start_matches(scheme));
    let is_one_word = !without_scheme.contains(char::is_whitespace);
    let mut spelled = String::new();
    let mut rest = value;
    while let Some(at) = rest.find(['$', '{']) {
        spelled += &rest[..at];
        let (sign, after) = rest[at..].split_at(1);
        let name = after.split(|c| !is_name(c)).next().unwrap_or_default();
        let looks_like_variable =
            is_one_word && !spelled.ends_with(is_name) && !name.contains(char::is_lowercase);
        let is_unescaped = !spelled.ends_with('$');
        rest = after;
        if sign == "$"
            && is_unescaped
            && name.starts_with(|c: char| !c.is_ascii_digit())
            && (expands_every_dollar || looks_like_variable)
        {
            spelled += &format!("${{{name}}}");
            rest = &after[name.len()..];
        } else if sign == "{"
            && is_unescaped
            && ["env:", "file:"].iter().any(|prefix| after.starts_with(prefix))
        {
            spelled += "${";
        } else {
            spelled += sign;
        }
    }
    spelled + rest
}

/// Turns `wanted` into a name that the secret store accepts.
pub(crate) fn secret_name(wanted: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "_-.".contains(c) { c } else { '_' };
    wanted.trim_start_matches(['-', '.']).chars().map(safe).take(120).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dollar_is_a_variable_where_it_is_meant_as_one() {
        for (written, spelled) in [
            ("$MY_TOKEN", "${MY_TOKEN}"),
            ("Bearer $KEY", "Bearer ${KEY}"),
            ("db://app:$PASS@host/$DB", "db://app:${PASS}@host/${DB}"),
            ("{env:KEY}/{file:~/key}", "${env:KEY}/${file:~/key}"),
        ] {
            assert_eq!(with_braces(written, false), spelled);
        }
        for same in [
            "pa$SWORD",
            "$ecret",
            "$2b$10$abc",
            "echo $HOME",
            "${env:A}",
            "$${x}",
            "{\"a\": 1}",
            "é$",
        ] {
            assert_eq!(with_braces(same, false), same);
        }
        assert_eq!(with_braces("a$my_token b $1", true), "a${my_token} b $1");
    }
}
