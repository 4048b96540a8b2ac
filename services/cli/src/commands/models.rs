//! `models`. It needs no node: the command asks each endpoint itself, with this machine's keys.

use outrigger_manifest::{Api, Inputs};
use outrigger_node::setup::{LocalSetup, api_named};
use outrigger_viewer::setup::{ModelSetup, OfferedModel};
use outrigger_wire::{Code, Error};
use serde_json::{Value, json};

use crate::args::Models;
use crate::failure::{Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

const COLUMNS: [(&str, &str); 2] = [("MODEL", "model"), ("CONTEXT", "contextWindow")];

pub(super) async fn list(flags: Models, output: Output) -> Outcome {
    let setup = LocalSetup::new(Home::locate()?);
    let Some(name) = &flags.provider else { return list_all(&flags, &setup, output).await };
    let api = api_named(name).map_err(Failure::Local)?;
    output.table(rows(api, &flags, &setup).await.map_err(Failure::Local)?, &COLUMNS)
}

/// Asks each provider that has a key here, and each that needs none.
async fn list_all(flags: &Models, setup: &LocalSetup, output: Output) -> Outcome {
    let providers = setup.providers().map_err(Failure::Local)?;
    let usable = providers.iter().filter(|provider| !provider.needs_key);
    let apis = Vec::from_iter(usable.filter_map(|provider| api_named(provider.name).ok()));
    let lists = futures::future::join_all(apis.iter().map(|api| rows(api, flags, setup))).await;
    let mut all = Vec::new();
    let mut has_failure = false;
    for (api, list) in apis.iter().zip(lists) {
        match list {
            Ok(rows) => all.extend(rows),
            // A local server that does not run is no fault: most people have none.
            Err(error) if api.key_name.is_none() && error.code() == Code::Unavailable => {}
            Err(error) => {
                has_failure = true;
                if !output.json {
                    output.note(&format!("`{}` is left out:", api.name));
                }
                output.error(&error, false);
            }
        }
    }
    if all.is_empty() && !has_failure {
        let keys =
            Api::ALL.iter().filter(|api| api.endpoint.is_some()).filter_map(|api| api.key_name);
        let message = format!(
            "No provider has a key here, and Ollama has no model or does not run. Run `outrigger secret set NAME` with one of {}.",
            Vec::from_iter(keys).join(", ")
        );
        return Err(refuse(Code::NotFound, message));
    }
    output.table(all, &COLUMNS)?;
    if has_failure { Err(Failure::Reported) } else { Ok(()) }
}

async fn rows(api: &Api, flags: &Models, setup: &LocalSetup) -> Result<Vec<Value>, Error> {
    let (endpoint, key_secret) = (flags.endpoint.clone(), flags.key_secret.clone());
    let listed = setup.list(api, Inputs { endpoint, key_secret, ..Default::default() }).await?;
    let row = |listed: OfferedModel| json!({"model": format!("{}/{}", api.name, listed.id), "provider": api.name, "id": listed.id, "contextWindow": listed.context_window});
    Ok(listed.into_iter().map(row).collect())
}
