//! Whether the store can be used.

use std::fs;
use std::io::Write;

use outrigger_wire::chain;

use super::check::{Check, Status};
use crate::config::Config;
use crate::failure::Outcome;
use crate::home::Home;
use crate::node::store::{database, remedy};

const STORE: &str = "store";

/// `None` for a home that has no store.
pub(super) async fn check(home: &Home, config: &Config) -> Outcome<Option<Check>> {
    Ok(Some(match database(home, config.store.as_ref()) {
        Ok(Some(database)) => match database.probe().await {
            Ok(()) => Status::Ok.of(STORE, "The database answers, and this version can read it."),
            Err(error) => Status::Failed.of(STORE, chain(&error)).remedy(remedy(&error)),
        },
        Ok(None) if !home.store().exists() => return Ok(None),
        // A node that is running has the store to itself.
        Ok(None) => match has_room(home) {
            Ok(()) => Status::Ok.of(STORE, "It is embedded, and its disk takes writes."),
            Err(error) => Status::Failed
                .of(STORE, error.to_string())
                .remedy(format!("Make room in {}, or mend its mode.", home.store().display())),
        },
        Err(failure) => Check::of_failure(STORE, failure)?,
    }))
}

fn has_room(home: &Home) -> std::io::Result<()> {
    fs::OpenOptions::new().write(true).open(home.store().join("db"))?;
    let mut file = tempfile::tempfile_in(home.store())?;
    file.write_all(&[0; 1 << 20]).and_then(|()| file.sync_all())
}
