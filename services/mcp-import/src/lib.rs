//! Imports the MCP servers in another client's configuration. Internal.
//!
//! Each server becomes a catalog entry, a trust profile and secrets. The client's file is edited to
//! start it through `outrigger mcp connect`, and keeps its comments and layout.

mod convert;
mod file;
mod foreign;
mod rewrite;
mod variables;

use outrigger_fleet::Catalog;
use outrigger_manifest::{EntityKind, document};
use outrigger_wire::{Code, Error};
use serde_json::Value;

pub use self::convert::Status;
use self::convert::{Converted, Tokens};
pub use self::file::ClientFile;
use self::file::ConnectCommand;
use self::foreign::{ForeignServer, Layout};
pub use self::rewrite::rewrite;
pub use self::variables::ImportContext;

pub struct Importer {
    /// The catalog of the machine that will run the servers.
    pub catalog: Catalog,
    pub context: ImportContext,
    /// The path of the `outrigger` binary, for the client to start.
    pub program: String,
    /// A variable that the client must set for that program, and its value.
    pub variable: Option<(&'static str, String)>,
}

/// How the import of one server went.
pub struct Imported {
    pub status: Status,
    /// What the user should know or do, in whole sentences.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub enum ImportError {
    /// A call to the catalog failed.
    Remote(Error),
    /// A secret could not be stored on this machine.
    Local(Error),
}

impl From<Error> for ImportError {
    fn from(error: Error) -> Self {
        Self::Remote(error)
    }
}

impl Importer {
    /// Adds the file's server `name` to the catalog, and makes the file's entry run `mcp connect`.
    /// A server that is [`Status::Skipped`] changes neither.
    pub async fn import(&self, file: &mut ClientFile, name: &str) -> Result<Imported, ImportError> {
        let Converted { status, notes, cwd, .. } = match file.server(name) {
            Ok(foreign) => self.add(name, &foreign).await?,
            Err(problem) => Converted::skipped(format!("{problem}.")),
        };
        if status != Status::Skipped {
            file.replace(name, self.connect_command(name, cwd));
        }
        Ok(Imported { status, notes })
    }

    /// Adds one server, which is written as in Claude's configuration.
    pub async fn add_written(&self, name: &str, written: &Value) -> Result<Imported, ImportError> {
        let Converted { status, notes, .. } = match ForeignServer::read(written, Layout::Common) {
            Ok(foreign) => self.add(name, &foreign).await?,
            Err(problem) => Converted::skipped(format!("{problem}.")),
        };
        Ok(Imported { status, notes })
    }

    fn connect_command(&self, name: &str, cwd: Option<String>) -> ConnectCommand {
        let mut args = vec!["mcp".into(), "connect".into()];
        if let Some(machine) = &self.context.remote_machine {
            args.extend(["--on".into(), machine.clone()]);
        }
        if let Some(cwd) = cwd {
            args.extend(["--cwd".into(), cwd]);
        }
        if name.starts_with('-') {
            args.push("--".into());
        }
        args.push(name.into());
        ConnectCommand { program: self.program.clone(), args, variable: self.variable.clone() }
    }

    /// Adds a server to the catalog. An existing entry or profile may have been edited, so it is
    /// never replaced.
    async fn add(&self, name: &str, foreign: &ForeignServer) -> Result<Converted, ImportError> {
        let mut converted = convert::convert(name, foreign, &self.context, Tokens::InProfile);
        if converted.status == Status::Skipped {
            return Ok(converted);
        }
        let profile = convert::profile_name(name);
        let kept_profile = self.text(EntityKind::TrustProfile, &profile).await?;
        // A profile that is there already stays, and may lack the credential.
        let has_credentials = |text: &String| {
            document::parse(text)
                .is_ok_and(|kept| kept["credentials"] == converted.profile["credentials"])
        };
        if !kept_profile.as_ref().is_none_or(has_credentials) {
            converted = convert::convert(name, foreign, &self.context, Tokens::InEntry);
        }
        let present = self.text(EntityKind::McpServer, name).await?;
        if present.as_ref().is_some_and(|text| !self.is_same(text, &converted)) {
            let note = format!(
                "The catalog has another server of that name. To use this one, run `outrigger delete mcp-server {name}` first."
            );
            return Ok(Converted::skipped(note));
        }
        for (secret, value) in &converted.secrets {
            self.context.secrets.set(secret, value).map_err(ImportError::Local)?;
        }
        if kept_profile.is_some() {
            converted
                .notes
                .push(format!("It uses the profile `{profile}` that was there already."));
        } else {
            self.apply(&profile, &converted.profile).await?;
        }
        if present.is_none() {
            self.apply(name, &converted.entry).await?;
        }
        Ok(converted)
    }

    /// Whether importing it again, as from a second client's file, would change nothing.
    fn is_same(&self, present: &str, converted: &Converted) -> bool {
        let is_stored = |(name, value): &(String, String)| {
            self.context.secrets.get(name).is_ok_and(|stored| stored.as_ref() == Some(value))
        };
        document::parse(present).is_ok_and(|entry| entry == converted.entry)
            && converted.secrets.iter().all(is_stored)
    }

    /// Returns the text of a catalog's entity, or `None` if it is missing or built in.
    async fn text(&self, kind: EntityKind, name: &str) -> Result<Option<String>, Error> {
        match self.catalog.get(kind.name(), name).await {
            Ok(found) => {
                Ok(found.entity.is_some_and(|entity| !entity.built_in).then_some(found.text))
            }
            Err(error) if error.code() == Code::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn apply(&self, name: &str, entity: &Value) -> Result<(), Error> {
        self.catalog.apply(name, format!("{entity:#}\n")).await.map(drop)
    }
}
