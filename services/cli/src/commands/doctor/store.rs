//! Whether the store can be used.

use std::fs;
use std::io::Write;

use outrigger_wire::chain;
use serde_json::{Value, json};

use crate::config::Config;
use crate::failure::Failure;
use crate::home::Home;
use crate::node::store::{database, remedy};

/// `None` for a home that has no store. A status of `failed` must fail the command.
pub(super) async fn check(home: &Home) -> Option<Value> {
    let checked = match Config::read(home).and_then(|config| database(home, config.store.as_ref()))
    {
        Ok(Some(database)) => match database.probe().await {
            Ok(()) => Ok("The database answers, and this version can read it."),
            Err(error) => Err((chain(&error), remedy(&error))),
        },
        Ok(None) if !home.store().exists() => return None,
        // A node that is running has the store to itself.
        Ok(None) => match has_room(home) {
            Ok(()) => Ok("It is embedded, and its disk takes writes."),
            Err(error) => Err((
                error.to_string(),
                format!("Make room in {}, or mend its mode.", home.store().display()),
            )),
        },
        Err(Failure::Own { message, cause, .. }) => Err((cause.unwrap_or_default(), message)),
        Err(Failure::Local(error)) => {
            Err((error.cause().unwrap_or_default().into(), error.members().message.clone()))
        }
        Err(_) => return None,
    };
    Some(match checked {
        Ok(detail) => json!({"check": "store", "status": "ok", "detail": detail, "remedy": null}),
        Err((detail, remedy)) => {
            json!({"check": "store", "status": "failed", "detail": detail, "remedy": remedy})
        }
    })
}

fn has_room(home: &Home) -> std::io::Result<()> {
    fs::OpenOptions::new().write(true).open(home.store().join("db"))?;
    let mut file = tempfile::tempfile_in(home.store())?;
    file.write_all(&[0; 1 << 20]).and_then(|()| file.sync_all())
}
