//! One value of a foreign server, with its variables translated and its secrets taken out.

use std::collections::BTreeMap;
use std::path::Path;

use outrigger_access::variable;
use outrigger_manifest::keys::{Look, holds_secret, is_secret_name, look};
use outrigger_manifest::placeholder::{SECRET, escape};
use serde_json::{Map, Value};

use super::{Converting, Skip, Status, text};
use crate::values::{Part, SCHEMES, secret_name};

pub(super) const SECRET_IN_THE_OPEN: Skip = "Its arguments or its URL seem to hold a secret, which can be passed only in `env` or a header. Move it there and import again, or write the entry yourself.";

impl Converting<'_> {
    /// A part of a command line or a URL, where the launch host resolves nothing.
    pub(super) fn word(&mut self, written: &str) -> Result<String, Skip> {
        let mut word = String::new();
        for part in self.here.parts(written) {
            word += &match part {
                Part::Text(text) => text,
                Part::Workspace => self.workspace(),
                Part::Variable { name, .. } | Part::Input(name) if is_secret_name(&name) => {
                    return Err(SECRET_IN_THE_OPEN);
                }
                Part::Variable { name, default } => {
                    variable(&name).or(default).unwrap_or_else(|| self.unknown(&name))
                }
                Part::Input(id) => self.unknown(&id),
                Part::File(_) => return Err(SECRET_IN_THE_OPEN),
            };
        }
        if holds_secret(&word) {
            return Err(SECRET_IN_THE_OPEN);
        }
        // A contained process has a `HOME` of its own, so it cannot do this for itself.
        let below_home =
            Path::new(&word).strip_prefix("~").map(|rest| self.here.user_home.join(rest));
        Ok(below_home.map_or(word.clone(), |path| path.display().to_string()))
    }

    fn workspace(&mut self) -> String {
        self.done.cwd = Some("${workspaceFolder}".into());
        ".".into()
    }

    fn unknown(&mut self, name: &str) -> String {
        let stand_in = format!("<{name}>");
        self.flag(
            Status::NeedsPath,
            format!(
                "Put a value in place of {stand_in} in the entry, and grant it if it is a path."
            ),
        );
        stand_in
    }

    pub(super) fn settings<'n>(
        &mut self,
        written: &'n BTreeMap<String, Value>,
        more: impl Iterator<Item = (&'n str, String)>,
    ) -> Map<String, Value> {
        let given = written
            .iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| (name.as_str(), text(it)));
        given
            .chain(more)
            .map(|(name, value)| (name.into(), self.setting(name, &value).into()))
            .collect()
    }

    /// The value of a variable or a header, in which the launch host resolves placeholders.
    pub(super) fn setting(&mut self, name: &str, written: &str) -> String {
        let parts = self.here.parts(written);
        let is_whole = parts.len() == 1;
        let convert = |part| match part {
            Part::Text(text) if !is_whole && SCHEMES.contains(&text.as_str()) => text,
            Part::Text(text) => self.literal(name, text),
            Part::Workspace => self.workspace(),
            Part::Variable { name: from, default: Some(default) } if variable(&from).is_none() => {
                self.literal(name, default)
            }
            Part::Variable { name, .. } if name == "HOME" => {
                escape(&self.here.user_home.display().to_string())
            }
            // A file is not read: a project's configuration could name any of the user's.
            Part::File(path) => {
                self.flag(
                    Status::Ready,
                    format!("`{name}` came from the file {path}, which is not read."),
                );
                self.needed(&secret_name(&format!("{}-{name}", self.name)), SECRET)
            }
            Part::Variable { name, .. } => self.needed(&secret_name(&name), ""),
            Part::Input(id) => self.needed(&secret_name(&format!("{}-{id}", self.name)), SECRET),
        };
        parts.into_iter().map(convert).collect()
    }

    fn literal(&mut self, name: &str, value: String) -> String {
        // A doubtful value is taken for a secret, which costs nothing on the machine that has it.
        if look(name, &value) == Look::Setting {
            return escape(&value);
        }
        let wanted = secret_name(&format!("{}-{name}", self.name));
        let is_free = |secret: &String| {
            let planned =
                self.done.secrets.iter().find(|it| it.0 == *secret).map(|it| it.1.clone());
            planned.or(self.here.secrets.get(secret).ok().flatten()).is_none_or(|it| it == value)
        };
        let mut names =
            [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
        let secret = names.find(is_free).unwrap_or(wanted.clone());
        self.done.secrets.push((secret.clone(), value));
        self.flag(Status::Ready, format!("`{name}` is now this machine's secret `{secret}`."));
        self.needed(&secret, SECRET)
    }

    /// Gives the placeholder, and says what to do if the machine that will run the server lacks it.
    fn needed(&mut self, secret: &str, prefix: &str) -> String {
        let is_here = self.done.secrets.iter().any(|it| it.0 == secret)
            || self.here.secrets.get(secret).is_ok_and(|it| it.is_some());
        let place = self.here.elsewhere.as_ref().map(|machine| format!(" on `{machine}`"));
        if place.is_some() || !is_here {
            let or = if prefix.is_empty() { ", unless the node has that variable" } else { "" };
            self.flag(
                Status::NeedsSecret,
                format!("Run `outrigger secret set {secret}`{}{or}.", place.unwrap_or_default()),
            );
        }
        format!("${{{prefix}{secret}}}")
    }
}
