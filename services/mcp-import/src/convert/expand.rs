//! Translates the variables in a foreign server's values, and takes the secrets out of them.

use std::collections::BTreeMap;
use std::path::Path;

use outrigger_access::variable;
use outrigger_manifest::keys::{Look, holds_secret, is_secret_name, look};
use outrigger_manifest::placeholder::{SECRET, escape};
use serde_json::{Map, Value};

use super::{Converter, SkipReason, Status, text};
use crate::variables::{Part, SCHEMES, secret_name};

pub(super) const EXPOSED_SECRET: SkipReason = "Its arguments or its URL seem to hold a secret, which can be passed only in `env` or a header. Move it there and import again, or write the entry yourself.";

impl Converter<'_> {
    /// Expands an argument or a URL now, since the launch host resolves no placeholder in those.
    pub(super) fn expand_argument(&mut self, written: &str) -> Result<String, SkipReason> {
        let mut word = String::new();
        for part in self.context.parts(written) {
            word += &match part {
                Part::Text(text) => text,
                Part::Workspace => self.workspace(),
                Part::Variable { name, .. } | Part::Input(name) if is_secret_name(&name) => {
                    return Err(EXPOSED_SECRET);
                }
                Part::Variable { name, default } => {
                    variable(&name).or(default).unwrap_or_else(|| self.unknown(&name))
                }
                Part::Input(id) => self.unknown(&id),
                Part::File(_) => return Err(EXPOSED_SECRET),
            };
        }
        if holds_secret(&word) {
            return Err(EXPOSED_SECRET);
        }
        // A contained process has a `HOME` of its own, so it cannot do this for itself.
        let below_home =
            Path::new(&word).strip_prefix("~").map(|rest| self.context.user_home.join(rest));
        Ok(below_home.map_or(word.clone(), |path| path.display().to_string()))
    }

    fn workspace(&mut self) -> String {
        self.result.cwd = Some("${workspaceFolder}".into());
        ".".into()
    }

    fn unknown(&mut self, name: &str) -> String {
        let stand_in = format!("<{name}>");
        self.note(
            Status::NeedsPath,
            format!(
                "Put a value in place of {stand_in} in the entry, and grant it if it is a path."
            ),
        );
        stand_in
    }

    pub(super) fn expand_settings<'n>(
        &mut self,
        written: &'n BTreeMap<String, Value>,
        more: impl Iterator<Item = (&'n str, String)>,
    ) -> Map<String, Value> {
        let given = written
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.as_str(), text(value)));
        given
            .chain(more)
            .map(|(name, value)| (name.into(), self.expand_setting(name, &value).into()))
            .collect()
    }

    /// Converts the value of a variable or a header, in which the launch host resolves
    /// placeholders.
    pub(super) fn expand_setting(&mut self, name: &str, written: &str) -> String {
        let parts = self.context.parts(written);
        let is_whole = parts.len() == 1;
        let convert = |part| match part {
            Part::Text(text) if !is_whole && SCHEMES.contains(&text.as_str()) => text,
            Part::Text(text) => self.literal(name, text),
            Part::Workspace => self.workspace(),
            Part::Variable { name: from, default: Some(default) } if variable(&from).is_none() => {
                self.literal(name, default)
            }
            Part::Variable { name, .. } if name == "HOME" => {
                escape(&self.context.user_home.display().to_string())
            }
            // A file is not read: a project's configuration could name any of the user's.
            Part::File(path) => {
                self.note(
                    Status::Ready,
                    format!("`{name}` came from the file {path}, which is not read."),
                );
                self.secret_placeholder(&secret_name(&format!("{}-{name}", self.name)), SECRET)
            }
            Part::Variable { name, .. } => self.secret_placeholder(&secret_name(&name), ""),
            Part::Input(id) => {
                self.secret_placeholder(&secret_name(&format!("{}-{id}", self.name)), SECRET)
            }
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
            let planned = self
                .result
                .secrets
                .iter()
                .find(|planned| planned.0 == *secret)
                .map(|planned| planned.1.clone());
            planned
                .or(self.context.secrets.get(secret).ok().flatten())
                .is_none_or(|stored| stored == value)
        };
        let mut names =
            [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
        let secret = names.find(is_free).unwrap_or(wanted.clone());
        self.result.secrets.push((secret.clone(), value));
        self.note(Status::Ready, format!("`{name}` is now this machine's secret `{secret}`."));
        self.secret_placeholder(&secret, SECRET)
    }

    /// Returns the placeholder, and notes what to do if the machine that will run the server lacks
    /// it.
    fn secret_placeholder(&mut self, secret: &str, prefix: &str) -> String {
        let is_here = self.result.secrets.iter().any(|planned| planned.0 == secret)
            || self.context.secrets.get(secret).is_ok_and(|stored| stored.is_some());
        let place = self.context.remote_machine.as_ref().map(|machine| format!(" on `{machine}`"));
        if place.is_some() || !is_here {
            let or = if prefix.is_empty() { ", unless the node has that variable" } else { "" };
            self.note(
                Status::NeedsSecret,
                format!("Run `outrigger secret set {secret}`{}{or}.", place.unwrap_or_default()),
            );
        }
        format!("${{{prefix}{secret}}}")
    }
}
