//! `config`. It needs no node.

use outrigger_wire::Code;
use serde_json::{Value, json};

use crate::args::ConfigAction;
use crate::config::Config;
use crate::failure::{Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

/// Commands and the node read these anew each time.
const READ_AT_EACH_USE: [&str; 5] =
    ["background", "default-model", "default-owner", "endpoints", "notify"];

pub(super) fn run(action: ConfigAction, output: Output) -> Outcome {
    let home = Home::locate()?;
    let key = match action {
        ConfigAction::Get { key } => return get(&home, key, output),
        ConfigAction::Set { key, value } => {
            Config::set(&home.create()?, &key, &value)?;
            key
        }
        ConfigAction::Unset { key } => {
            if !Config::unset(&home.create()?, &key)? {
                return Err(not_set(&key));
            }
            key
        }
    };
    let needs_restart = !READ_AT_EACH_USE.contains(&key.split('.').next().unwrap_or_default());
    let plain = if needs_restart {
        "Saved. It holds from the node's next start; `outrigger down` stops one that runs."
    } else {
        "Saved."
    };
    output.result(&json!({"key": key, "needsRestart": needs_restart}), plain)
}

fn get(home: &Home, key: Option<String>, output: Output) -> Outcome {
    let all = Config::written(home)?;
    let Some(key) = key else {
        return if output.json { output.value(&all) } else { output.text(&lines("", &all)) };
    };
    let value = key.split('.').try_fold(&all, |table, name| table.get(name));
    let value = value.ok_or_else(|| not_set(&key))?;
    output.result(value, &value.as_str().map_or_else(|| value.to_string(), Into::into))
}

fn lines(prefix: &str, table: &Value) -> String {
    let line = |(key, value): (&String, &Value)| match value {
        Value::Object(_) => lines(&format!("{prefix}{key}."), value),
        _ => format!("{prefix}{key} = {value}\n"),
    };
    table.as_object().into_iter().flatten().map(line).collect()
}

fn not_set(key: &str) -> Failure {
    refuse(Code::NotFound, format!("`{key}` is not set. `outrigger config get` lists what is."))
}
