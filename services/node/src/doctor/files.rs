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
    let invalid_files = Catalog::in_home(&home.0, "this machine").invalid_files();
    if invalid_files.is_empty() {
        return Status::Ok.of("catalog", "No file in it has a fault.");
    }
    Status::Warning
        .of("catalog", invalid_files.join("\n"))
        .remedy("Fix or remove each such file. No restart is needed.")
}
