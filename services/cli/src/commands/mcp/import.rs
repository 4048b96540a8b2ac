//! `mcp import` and `mcp add`.

use std::collections::BTreeMap;
use std::path::Path;

use outrigger_access::variable;
use outrigger_catalog::Secrets;
use outrigger_manifest::Problem;
use outrigger_mcp_import::{
    ClientFile, ImportContext, ImportError, Imported, Importer, Status, rewrite,
};
use outrigger_wire::{Code, Operation};
use serde_json::json;

use crate::args::{Add, On};
use crate::background;
use crate::commands::catalog;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::{self, Home};
use crate::output::Output;

impl From<ImportError> for Failure {
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Remote(error) => Self::Error(error),
            ImportError::Local(error) => Self::Local(error),
        }
    }
}

/// `path` is the file whose relative paths are meant.
async fn importer(path: &Path, on: Option<String>, output: Output) -> Outcome<Importer> {
    let network = background::connect(output).await?;
    let home = Home::locate()?;
    let catalog = catalog::named(&network, On { machine: on }).await?;
    let context = ImportContext {
        secrets: Secrets::in_home(&home.0),
        user_home: std::env::home_dir().unwrap_or_default(),
        host: home.host(),
        file: std::path::absolute(path).unwrap_or_default(),
        remote_machine: (catalog.machine.id != network.me().machine_id)
            .then(|| catalog.machine.name.clone()),
    };
    let program =
        std::env::current_exe().map_err(failure::internal("This program cannot be found."))?;
    Ok(Importer {
        catalog,
        context,
        program: program.display().to_string(),
        // A client passes few of its own variables on to its servers.
        variable: variable(home::VARIABLE).map(|_| (home::VARIABLE, home.0.display().to_string())),
    })
}

pub(super) async fn add(
    Add { name, url, env, headers, on, command }: Add,
    output: Output,
) -> Outcome {
    let written = match command.split_first() {
        Some((program, args)) => {
            json!({"command": program, "args": args, "env": BTreeMap::from_iter(env)})
        }
        None => json!({"url": url, "headers": BTreeMap::from_iter(headers)}),
    };
    let importer = importer("mcp.json".as_ref(), on, output).await?;
    let Imported { mut status, mut notes } = importer.add_written(&name, &written).await?;
    if status == Status::Skipped {
        return Err(refuse(
            Code::InvalidRequest,
            format!("`{name}` was not added. {}", notes.join(" ")),
        ));
    }
    if url.is_some() {
        status = status.max(Status::CannotBeContained);
        notes.push("It is not contained: its server gets all that the model sends it.".into());
    }
    let lines: String = notes.iter().map(|note| format!("\n  {note}")).collect();
    let plain = format!(
        "{name}: {}{lines}\n`outrigger run --mcp {name}` gives it to a session.",
        status.name().replace('-', " ")
    );
    output.result(&json!({"name": name, "status": status.name(), "notes": notes}), &plain)
}

pub(super) async fn import(
    path: &Path,
    on: Option<String>,
    write: bool,
    output: Output,
) -> Outcome {
    let about = |problem: Problem| {
        Failure::Local(problem.about(&path.display().to_string(), Operation::Catalog))
    };
    let text = outrigger_catalog::read_text(path).map_err(about)?;
    let mut file = ClientFile::parse(&text).map_err(about)?;
    for warning in file.warnings() {
        output.note(&format!("warning: {warning}"));
    }
    let importer = importer(path, on, output).await?;

    let mut rows = Vec::new();
    let mut is_changed = false;
    for name in file.server_names() {
        let Imported { status, notes } = importer.import(&mut file, &name).await?;
        is_changed |= status != Status::Skipped;
        if !output.json {
            let notes: String = notes.iter().map(|note| format!("\n  {note}")).collect();
            output.note(&format!("{name}: {}{notes}", status.name().replace('-', " ")));
        }
        rows.push(json!({"name": name, "status": status.name(), "notes": notes}));
    }
    let backup = (write && is_changed).then(|| rewrite(path, &text, &file.to_string()));
    let unwritten =
        failure::internal(format!("{} could not be replaced, and is unchanged.", path.display()));
    let backup = backup.transpose().map_err(unwritten)?;
    let configuration = file.plain();
    let plain = match &backup {
        Some(backup) => format!(
            "Replaced {}. Restart its client. The old file, with any keys that were in it, is {}.",
            path.display(),
            backup.display()
        ),
        None if write => format!("Nothing was imported, so {} is unchanged.", path.display()),
        None => configuration.trim_end().into(),
    };
    let mut result = json!({"servers": rows, "configuration": configuration});
    if let Some(backup) = backup {
        result["backup"] = backup.display().to_string().into();
    }
    output.result(&result, &plain)
}
