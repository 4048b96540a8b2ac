//! `models`. It needs no node: the command asks each endpoint itself, with this machine's keys.

use outrigger_access::Resolver;
use outrigger_catalog::Secrets;
use outrigger_manifest::{Api, Inputs, Model, Provider};
use outrigger_models::Host;
use outrigger_wire::{Code, Error, Operation};
use serde_json::{Value, json};

use crate::args::Models;
use crate::failure::{Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

const COLUMNS: [(&str, &str); 2] = [("MODEL", "model"), ("CONTEXT", "contextWindow")];

pub(super) async fn list(flags: Models, output: Output) -> Outcome {
    let home = Home::locate()?;
    let machine =
        home.network().map_or_else(|_| "this machine".into(), |network| network.name().to_owned());
    let resolver = Resolver::unrestricted(Secrets::in_home(&home.0), &machine, Operation::Model);
    let host = Host { name: machine, variables: Box::new(move |name| resolver.resolve(name)) };
    let Some(name) = &flags.provider else { return list_all(&flags, &host, output).await };
    let provider = Provider::named(name)
        .map_err(|problem| Failure::Local(problem.about("The call", Operation::Model)))?;
    let Provider::Api(api) = provider else {
        let message = format!("`{name}` has no endpoint that lists models. Name another provider.");
        return Err(refuse(Code::Unsupported, message));
    };
    output.table(rows(api, &flags, &host).await.map_err(Failure::Local)?, &COLUMNS)
}

/// Asks each provider that has a key here, and each that needs none.
async fn list_all(flags: &Models, host: &Host, output: Output) -> Outcome {
    let has_key = |api: &&Api| api.key_name.is_none_or(|name| (host.variables)(name).is_ok());
    let apis = Vec::from_iter(Api::ALL.iter().filter(|api| api.endpoint.is_some()).filter(has_key));
    let lists = futures::future::join_all(apis.iter().map(|api| rows(api, flags, host))).await;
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

async fn rows(api: &Api, flags: &Models, host: &Host) -> Result<Vec<Value>, Error> {
    let (endpoint, key_secret) = (flags.endpoint.clone(), flags.key_secret.clone());
    let mut written = json!({"id": "any", "provider": api.name});
    let (model, _) = Inputs { endpoint, key_secret, ..Default::default() }
        .replace_model(&mut written)
        .and_then(|()| Model::read(&written))
        .map_err(|problem| problem.about("The call", Operation::Model))?;
    let mut listed = outrigger_models::list(&model, host).await?;
    listed.sort_by(|a, b| a.id.cmp(&b.id));
    let row = |listed: outrigger_models::ModelInfo| json!({"model": format!("{}/{}", api.name, listed.id), "provider": api.name, "id": listed.id, "contextWindow": listed.context_window});
    Ok(listed.into_iter().map(row).collect())
}
