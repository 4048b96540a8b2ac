//! `mcp import`.

use std::path::Path;

use outrigger_access::variable;
use outrigger_catalog::Secrets;
use outrigger_manifest::Problem;
use outrigger_mcp_import::{ClientFile, Here, ImportError, Imported, Importer, Status, rewrite};
use outrigger_wire::Operation;
use serde_json::json;

use crate::args::On;
use crate::background;
use crate::commands::catalog;
use crate::failure::{self, Failure, Outcome};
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
    let catalog = catalog::named(&network, On { machine: on }).await?;
    let here = Here {
        secrets: Secrets::in_home(&home.0),
        user_home: std::env::home_dir().unwrap_or_default(),
        host: home.host(),
        file: std::path::absolute(path).unwrap_or_default(),
        elsewhere: (catalog.machine.id != network.me().machine_id)
            .then(|| catalog.machine.name.clone()),
    };
    let program =
        std::env::current_exe().map_err(failure::local("This program cannot be found."))?;
    let importer = Importer {
        catalog,
        here,
        program: program.display().to_string(),
        // A client passes few of its own variables on to its servers.
        variable: variable(home::VARIABLE).map(|_| (home::VARIABLE, home.0.display().to_string())),
    };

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
