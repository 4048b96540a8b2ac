//! The files that a person edits: the settings and the catalog.

use outrigger_catalog::Catalog;

use super::check::{Check, Status};
use crate::home::Home;

/// Reports on `config.toml`, which the caller has already read without an error.
pub(super) fn config(home: &Home) -> Check {
    let path = home.config();
    let state = if path.exists() { "is valid" } else { "does not exist, so the defaults apply" };
    Status::Ok.of("config", format!("{} {state}.", path.display()))
}

pub(super) fn catalog(home: &Home) -> Check {
    let faults = Catalog::in_home(&home.0, "this machine").faults();
    if faults.is_empty() {
        return Status::Ok.of("catalog", "No file in it has a fault.");
    }
    Status::Warning
        .of("catalog", faults.join("\n"))
        .remedy("Mend or remove each such file. No restart is needed.")
}
