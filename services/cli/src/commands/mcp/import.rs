//! `mcp import`.

mod convert;
mod file;
mod foreign;
mod rewrite;
mod values;

use std::path::Path;

use outrigger_access::variable;
use outrigger_catalog::Secrets;
use outrigger_fleet::Catalog;
use outrigger_manifest::{EntityKind, Problem, document};
use outrigger_wire::{Code, Operation};
use serde_json::{Value, json};

use self::convert::{Converted, Status};
use self::file::{ClientFile, Connect};
use self::foreign::Foreign;
use self::values::Here;
use crate::args::On;
use crate::background;
use crate::commands::catalog;
use crate::failure::{self, Failure, Outcome};
use crate::home::{self, Home};
use crate::output::Output;

struct Importer {
    remote: Catalog,
    here: Here,
}

pub(super) async fn import(
    path: &Path,
    on: Option<String>,
    write: bool,
    output: Output,
) -> Outcome {
    let about =
        |it: Problem| Failure::Local(it.about(&path.display().to_string(), Operation::Catalog));
    let text = outrigger_catalog::read_text(path).map_err(about)?;
    let mut file = ClientFile::parse(&text).map_err(about)?;
    file.warnings().for_each(|warning| output.note(&format!("warning: {warning}")));
    let (network, home) = (background::connect(output).await?, Home::locate()?);
    let remote = catalog::named(&network, On { machine: on }).await?;
    let here = Here {
        secrets: Secrets::in_home(&home.0),
        user_home: std::env::home_dir().unwrap_or_default(),
        host: home.host(),
        file: std::path::absolute(path).unwrap_or_default(),
        elsewhere: (remote.machine.id != network.me().machine_id)
            .then(|| remote.machine.name.clone()),
    };
    let mut importer = Importer { remote, here };
    let program =
        std::env::current_exe().map_err(failure::local("This program cannot be found."))?;
    // A client starts its servers with few of its own variables.
    let env = variable(home::VARIABLE).map(|_| (home::VARIABLE, home.0.display().to_string()));

    let (mut rows, mut is_changed) = (Vec::new(), false);
    for (name, foreign) in file.servers() {
        let converted = match foreign {
            Ok(foreign) => importer.add(&name, &foreign).await?,
            Err(problem) => Converted::skipped(format!("{problem}.")),
        };
        let Converted { status, notes, cwd, .. } = converted;
        if status != Status::Skipped {
            let flags = [("--on", importer.here.elsewhere.clone()), ("--cwd", cwd)];
            let flags =
                flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
            let args = ["mcp".into(), "connect".into()].into_iter().chain(flags);
            let args = args.chain(name.starts_with('-').then(|| "--".into())).chain([name.clone()]);
            let program = program.display().to_string();
            file.replace(&name, Connect { program, args: args.collect(), variable: env.clone() });
            is_changed = true;
        }
        if !output.json {
            let notes: String = notes.iter().map(|note| format!("\n  {note}")).collect();
            output.note(&format!("{name}: {}{notes}", status.name().replace('-', " ")));
        }
        rows.push(json!({"name": name, "status": status.name(), "notes": notes}));
    }
    let backup = (write && is_changed).then(|| rewrite::rewrite(path, &text, &file.to_string()));
    let unwritten =
        failure::local(format!("{} could not be replaced, and is as it was.", path.display()));
    let (backup, configuration) = (backup.transpose().map_err(unwritten)?, file.plain());
    let said = match &backup {
        Some(backup) => format!(
            "Replaced {}. Restart its client. The old file, with any keys that were in it, is {}.",
            path.display(),
            backup.display()
        ),
        None if write => format!("Nothing was imported, so {} is as it was.", path.display()),
        None => configuration.trim_end().into(),
    };
    let mut result = json!({"servers": rows, "configuration": configuration});
    backup.into_iter().for_each(|it| result["backup"] = it.display().to_string().into());
    output.result(&result, &said)
}

impl Importer {
    /// What the catalog has already may have been edited, and is never replaced.
    async fn add(&mut self, name: &str, foreign: &Foreign) -> Outcome<Converted> {
        let mut converted = convert::convert(name, foreign, &self.here);
        if converted.status == Status::Skipped {
            return Ok(converted);
        }
        let present = self.text(EntityKind::McpServer, name).await?;
        if present.as_ref().is_some_and(|text| !self.is_same(text, &converted)) {
            let note = format!(
                "The catalog has another server of that name. To import this one, run `outrigger delete mcp-server {name}` first."
            );
            return Ok(Converted::skipped(note));
        }
        for (secret, value) in &converted.secrets {
            self.here.secrets.set(secret, value).map_err(Failure::Local)?;
        }
        let profile = convert::profile_name(name);
        if self.text(EntityKind::TrustProfile, &profile).await?.is_some() {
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
            self.here.secrets.get(name).is_ok_and(|stored| stored.as_ref() == Some(value))
        };
        document::parse(present).is_ok_and(|entry| entry == converted.entry)
            && converted.secrets.iter().all(is_stored)
    }

    /// `None` if the catalog has no such file but a built-in one.
    async fn text(&mut self, kind: EntityKind, name: &str) -> Outcome<Option<String>> {
        match self.remote.get(kind.name(), name).await {
            Ok(found) => Ok(found.entity.is_some_and(|it| !it.built_in).then_some(found.text)),
            Err(error) if error.code() == Code::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn apply(&mut self, name: &str, entity: &Value) -> Outcome {
        Ok(self.remote.apply(name, format!("{entity:#}\n")).await.map(drop)?)
    }
}
