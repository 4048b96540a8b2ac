//! A model provider's own words. They never leave the machine that made the request, so a command
//! can show them only there, from the private log.

use outrigger_telemetry::log;
use outrigger_viewer::format::brief;
use outrigger_wire::{Operation, v1};

use crate::home::Home;

/// The cause of a model's error, if this machine's log has one.
pub(crate) fn of_model_error(error: &v1::Error) -> Option<String> {
    if error.operation != Operation::Model.as_str() || error.correlation_id.is_empty() {
        return None;
    }
    let entries = log::read(&Home::locate().ok()?.logs(), Some(&error.correlation_id)).ok()?;
    let causes = entries.iter().rev().filter_map(|entry| entry.get("cause")?.as_str());
    // The cause is put on one line, so that it cannot pass for the command's own output.
    causes.map(|cause| brief(cause, usize::MAX)).find(|cause| !cause.is_empty())
}
