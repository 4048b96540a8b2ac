//! `logs` and `audit`.

use std::path::Path;

use outrigger_telemetry::log::{self, Entry};
use outrigger_transport::Directory;
use outrigger_wire::Code;
use serde_json::{Value, json};

use crate::failure::{self, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

/// The members of an audit entry, each with its name in the file.
const AUDITED: [(&str, &str); 17] = [
    ("machineId", "machine_id"),
    ("user", "user"),
    ("sessionId", "session_id"),
    ("component", "component"),
    ("guest", "guest"),
    ("right", "right"),
    ("image", "image"),
    ("trustProfiles", "profiles"),
    ("backend", "backend"),
    ("method", "method"),
    ("destination", "destination"),
    ("secret", "secret"),
    ("count", "count"),
    ("code", "code"),
    ("reason", "reason"),
    ("exit", "exit"),
    ("correlationId", "correlation_id"),
];

fn read(folder: &Path, correlation_id: Option<&str>) -> Outcome<Vec<Entry>> {
    match log::read(folder, correlation_id) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read
            .map_err(failure::internal(format!("The log in {} cannot be read.", folder.display()))),
    }
}

pub(super) fn show(correlation_id: Option<&str>, output: Output) -> Outcome {
    let entries = read(&Home::locate()?.logs(), correlation_id)?;
    if correlation_id.is_some() && entries.is_empty() {
        let message =
            "This machine's log has nothing under that id. Try the machine that the error names.";
        return Err(refuse(Code::NotFound, message));
    }
    entries.into_iter().try_for_each(|entry| {
        let plain = line(entry.clone());
        output.result(&entry.into(), &plain)
    })
}

pub(super) fn audit(output: Output) -> Outcome {
    let home = Home::locate()?;
    let machines = Directory::in_home(&home.0).machines().unwrap_or_default();
    let mut entries = read(&home.logs().join(log::AUDIT), None)?;
    // The executor and its relay both log one refusal. Keep the later entry, which names the real
    // caller.
    let mut refusals = std::collections::HashSet::new();
    entries.reverse();
    entries.retain(|entry| {
        entry.get("code").is_none() || refusals.insert(entry.get("correlation_id").cloned())
    });
    for entry in entries.into_iter().rev().map(Value::from) {
        let machine = machines.iter().find(|machine| entry["machine_id"] == machine.id);
        let mut row = json!({"time": entry["timestamp"], "event": entry["message"]});
        row["machine"] = machine.map(|machine| machine.name.as_str()).into();
        for (shown, logged) in AUDITED {
            row[shown] = entry[logged].clone();
        }
        let Value::Object(mut row) = row else { continue };
        row.retain(|_, value| !value.is_null());
        let plain = row.iter().filter(|(key, _)| *key != "machineId").map(|(key, value)| {
            let text = value.as_str().unwrap_or_default().replace('\n', " ");
            if ["time", "event"].contains(&key.as_str()) { text } else { format!("{key}={text}") }
        });
        let plain = plain.collect::<Vec<_>>().join("  ");
        output.result(&row.into(), &plain)?;
    }
    Ok(())
}

fn line(mut entry: Entry) -> String {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    entry.retain(|key, _| !["target", "spans"].contains(&key.as_str()));
    let lead = ["timestamp", "level", "message"]
        .map(|key| entry.shift_remove(key).map(text).unwrap_or_default());
    let rest = entry.into_iter().map(|(key, value)| format!("  {key}={}", text(value)));
    // What a child wrote must not pass for an entry of its own.
    (lead.join(" ") + &rest.collect::<String>()).replace('\n', "\n    ")
}
