//! `logs`.

use outrigger_telemetry::log::{self, Entry};
use outrigger_wire::Code;
use serde_json::Value;

use crate::failure::{self, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

pub(super) fn show(correlation_id: Option<&str>, output: Output) -> Outcome {
    let folder = Home::locate()?.logs();
    let entries = match log::read(&folder, correlation_id) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        read => read
            .map_err(failure::local(format!("The log in {} cannot be read.", folder.display())))?,
    };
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

fn line(mut entry: Entry) -> String {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    entry.retain(|key, _| !["target", "spans"].contains(&key.as_str()));
    let lead = ["timestamp", "level", "message"]
        .map(|key| entry.shift_remove(key).map(text).unwrap_or_default());
    let rest = entry.into_iter().map(|(key, value)| format!("  {key}={}", text(value)));
    // What a child wrote must not pass for an entry of its own.
    (lead.join(" ") + &rest.collect::<String>()).replace('\n', "\n    ")
}
