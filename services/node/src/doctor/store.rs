//! Whether the store can be used.

use std::io::Write;

use outrigger_store::Finding;
use outrigger_wire::chain;

use super::check::{Check, Status};
use crate::config::Config;
use crate::error::Result;
use crate::home::Home;
use crate::store::{database, examine, remedy};

const STORE: &str = "store";

/// Returns `None` for a home that has no store.
pub(super) async fn check(
    home: &Home,
    config: &Config,
    describe: fn(&Finding) -> String,
) -> Result<Option<Check>> {
    Ok(Some(match database(home, config.store.as_ref()) {
        Ok(Some(database)) => match database.probe().await {
            Ok(()) => Status::Ok.of(STORE, "The database answers, and this version can read it."),
            Err(error) => Status::Failed.of(STORE, chain(&error)).remedy(remedy(&error)),
        },
        Ok(None) if !home.store().exists() => return Ok(None),
        Ok(None) => embedded(home, describe).await?,
        Err(error) => Check::from_error(STORE, error)?,
    }))
}

async fn embedded(home: &Home, describe: fn(&Finding) -> String) -> Result<Check> {
    let findings = match examine(home, outrigger_store::inspect).await {
        Ok(findings) => findings,
        Err(error) => return Check::from_error(STORE, error),
    };
    if !findings.is_empty() {
        let lines = Vec::from_iter(findings.iter().map(describe));
        let remedy = "Check the disk. Then run `outrigger repair`, which saves all that can be read, or restore a backup.";
        return Ok(Status::Failed
            .of(STORE, format!("It is damaged.\n{}", lines.join("\n")))
            .remedy(remedy));
    }
    Ok(match has_room(home) {
        Ok(()) => Status::Ok.of(STORE, "It is embedded and whole, and its disk takes writes."),
        Err(error) => Status::Failed
            .of(STORE, error.to_string())
            .remedy(format!("Make room in {}, or fix its mode.", home.store().display())),
    })
}

fn has_room(home: &Home) -> std::io::Result<()> {
    let mut file = tempfile::tempfile_in(home.store())?;
    file.write_all(&[0; 1 << 20]).and_then(|()| file.sync_all())
}
