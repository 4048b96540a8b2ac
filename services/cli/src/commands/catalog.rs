//! `validate`, `apply`, `get` and `delete`.

use std::path::{Path, PathBuf};

use outrigger_fleet::Catalog;
use outrigger_manifest::{Entity, Problem, document, keys};
use outrigger_transport::Network;
use outrigger_wire::v1::{EntitySummary, MachineRole};
use outrigger_wire::{Error, Operation};
use serde_json::{Value, json};

use crate::args::{Apply, Kind, On};
use crate::background;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

struct Checked {
    text: String,
    entity: Entity,
    warnings: Vec<String>,
}

fn about(file: &Path) -> impl Fn(Problem) -> Error {
    |problem| problem.about(&file.display().to_string(), Operation::Catalog)
}

/// Reads and validates a file, and prints its warnings or its error.
fn check(file: &Path, output: Output) -> Result<Checked, Error> {
    let checked = outrigger_catalog::read_text(file).and_then(|text| {
        let entity = Entity::parse(&text)?;
        let warnings = outrigger_catalog::check(&entity)?.iter().map(ToString::to_string).collect();
        Ok(Checked { text, entity, warnings })
    });
    let checked = checked.map_err(about(file)).inspect_err(|error| output.error(error, false))?;
    for warning in &checked.warnings {
        output.note(&format!("warning: {}: {warning}.", file.display()));
    }
    Ok(checked)
}

pub(super) fn validate(files: &[PathBuf], output: Output) -> Outcome {
    let row = |file: &PathBuf| {
        let (kind, warnings, error) = match check(file, output) {
            Ok(Checked { entity, warnings, .. }) => (Some(entity.kind.name()), warnings, None),
            Err(error) => (None, Vec::new(), Some(error.members().message.clone())),
        };
        json!({"file": file.to_string_lossy(), "valid": error.is_none(), "kind": kind, "warnings": warnings, "error": error})
    };
    let rows: Vec<_> = files.iter().map(row).collect();
    let are_valid = rows.iter().all(|row| row["valid"] == true);
    output.table(rows, &[("FILE", "file"), ("KIND", "kind"), ("VALID", "valid")])?;
    if are_valid { Ok(()) } else { Err(Failure::Reported) }
}

/// Returns the catalog of the machine that `--on` names, or else of this one.
pub(super) async fn named(network: &Network, on: On) -> Outcome<Catalog> {
    Ok(Catalog::of(network, &super::mesh::named_or_own(network, on.machine.as_deref()).await?))
}

fn row(catalog: &Catalog, entity: EntitySummary) -> Value {
    let id = Some(entity.id).filter(|id| !id.is_empty());
    json!({"machine": catalog.machine.name, "kind": entity.kind, "name": entity.name, "id": id, "builtIn": entity.built_in})
}

/// Nothing is applied unless every file is valid. A machine that fails does not hold the others
/// back.
pub(super) async fn apply(apply: Apply, output: Output) -> Outcome {
    let checked: Vec<_> = apply.files.iter().map(|file| check(file, output)).collect();
    let checked =
        checked.into_iter().collect::<Result<Vec<_>, _>>().map_err(|_| Failure::Reported)?;
    let network = background::connect(output).await?;
    let catalogs: Vec<_> = if apply.all {
        let machines = network.machines().await?.into_iter();
        machines
            .filter(|machine| machine.user == network.me().user)
            .filter(|machine| !machine.revoked && machine.role() != MachineRole::Client)
            .map(|machine| Catalog::of(&network, &machine))
            .collect()
    } else {
        vec![named(&network, apply.on).await?]
    };
    if catalogs.iter().any(|catalog| catalog.machine.id != network.me().machine_id) {
        for (file, checked) in apply.files.iter().zip(&checked) {
            keys::check_none(&checked.entity.payload)
                .map_err(about(file))
                .map_err(Failure::Local)?;
        }
    }
    let mut rows = Vec::new();
    let mut outcome = Ok(());
    for catalog in catalogs {
        for (file, checked) in apply.files.iter().zip(&checked) {
            let name = file.file_stem().unwrap_or_default().to_string_lossy();
            match catalog.apply(&name, checked.text.clone()).await {
                Ok(applied) => {
                    let mut row = row(&catalog, applied.entity.unwrap_or_default());
                    row["replaced"] = applied.replaced.into();
                    rows.push(row);
                }
                Err(error) => {
                    output.note(&format!(
                        "{} was not applied on `{}`.",
                        file.display(),
                        catalog.machine.name
                    ));
                    output.error(&error, true);
                    outcome = Err(Failure::Reported);
                }
            }
        }
    }
    output
        .table(
            rows,
            &[("MACHINE", "machine"), ("KIND", "kind"), ("NAME", "name"), ("REPLACED", "replaced")],
        )
        .and(outcome)
}

pub(super) async fn list(kind: Kind, on: On, output: Output) -> Outcome {
    let catalog = named(&background::connect(output).await?, on).await?;
    let (entities, broken) = catalog.list(&kind.entity_type()).await?;
    let rows = entities.into_iter().map(|entity| row(&catalog, entity)).collect();
    if broken > 0 {
        output.note(&format!("warning: {broken} of the catalog's files cannot be read. `outrigger logs` on `{}` names them.", catalog.machine.name));
    }
    output.table(rows, &[("NAME", "name"), ("BUILT IN", "builtIn"), ("ID", "id")])
}

pub(super) async fn get(kind: Kind, name: String, on: On, output: Output) -> Outcome {
    let catalog = named(&background::connect(output).await?, on).await?;
    let text = catalog.get(&kind.entity_type(), &name).await?.text;
    if !output.json {
        return output.text(&text);
    }
    let parsed = document::parse(&text);
    output.value(&parsed.map_err(|problem| problem.about("The file", Operation::Catalog))?)
}

pub(super) async fn delete(kind: Kind, name: String, on: On, output: Output) -> Outcome {
    let catalog = named(&background::connect(output).await?, on).await?;
    let entity = catalog.delete(&kind.entity_type(), &name).await?;
    let plain = format!("Deleted `{}` on `{}`.", entity.name, catalog.machine.name);
    output.result(&row(&catalog, entity), &plain)
}
