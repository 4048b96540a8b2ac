//! Opening the store that a home is set up for.

use std::fs;

use futures::TryStreamExt;
use outrigger_catalog::Secrets;
use outrigger_store::{Database, Place, Store, StoreError};
use outrigger_transport::{Peer, Service};
use outrigger_wire::{Code, chain};

use crate::config::Config;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::Home;

const EMBEDDED: &str = "embedded";
const PASSWORD: &str = "store-password";

/// `None` for the embedded store.
pub(crate) fn database(home: &Home, setting: Option<&String>) -> Outcome<Option<Database>> {
    let Some(url) = setting.filter(|setting| *setting != EMBEDDED) else { return Ok(None) };
    let password = Secrets::in_home(&home.0).get(PASSWORD).map_err(Failure::Local)?;
    Database::parse(url, password).map(Some).map_err(|why| Failure::Own {
        code: Code::InvalidRequest,
        message: "The store's URL cannot be used. Give `--store` another.".into(),
        cause: Some(chain(&*why)),
    })
}

/// What to do about a database that could not be opened.
pub(crate) fn remedy(error: &StoreError) -> String {
    match error {
        StoreError::NewerFormat(_) => "Upgrade Outrigger on this machine.".into(),
        StoreError::Unreachable(_) => {
            "Check that it is up, and that its certificate is for its name and from a CA of this system or of `sslrootcert`.".into()
        }
        _ => format!(
            "Check the URL, the password (`outrigger secret set {PASSWORD}`), that the user may make tables, and that the server has TLS."
        ),
    }
}

/// `None` for a process that has no owner in it. A flag is kept once it has worked.
pub(super) async fn for_node(
    home: &Home,
    config: &Config,
    wanted: &[Service],
    flag: &Option<String>,
) -> Outcome<Option<Store>> {
    if !wanted.contains(&Service::Owner) {
        let misplaced =
            || refuse(Code::InvalidRequest, "Only `up` and `serve owner` take `--store`.");
        return flag.as_ref().map_or(Ok(None), |_| Err(misplaced()));
    }
    let Peer { mesh, user, machine_id, .. } = home.network()?.me().clone();
    let store = match database(home, flag.as_ref().or(config.store.as_ref()))? {
        None => embedded(home, &machine_id).await?,
        Some(database) => {
            let opened = Store::postgres(&database, &format!("{mesh}/{user}"), &machine_id).await;
            opened.map_err(|error| Failure::Own {
                code: Code::Unavailable,
                message: format!("The database cannot be opened. {}", remedy(&error)),
                cause: Some(chain(&error)),
            })?
        }
    };
    Config::keep(home, None, &[("store", flag)])?;
    if store.is_shared() && home.store().exists() {
        empty_into(&store, home, &machine_id).await?;
    }
    Ok(Some(store))
}

async fn embedded(home: &Home, machine_id: &str) -> Outcome<Store> {
    let unusable = format!("The store in {} cannot be opened.", home.store().display());
    let (folder, machine_id) = (home.store(), machine_id.to_owned());
    let opened = tokio::task::spawn_blocking(move || Store::embedded(&folder, &machine_id)).await;
    opened.map_err(failure::local(&unusable))?.map_err(failure::local(&unusable))
}

/// Moves the embedded store's sessions to the database, and removes that store once it has none.
async fn empty_into(database: &Store, home: &Home, machine_id: &str) -> Outcome {
    let fault = || {
        failure::local(
            "This home's sessions cannot be moved to the database. None is lost; try again.",
        )
    };
    let (embedded, mut is_empty) = (embedded(home, machine_id).await?, true);
    for (custody, _) in embedded.roots().try_collect::<Vec<_>>().await.map_err(fault())? {
        let is_superseded = custody.place == Place::Here
            && database.has_had(custody.claim().next()).await.map_err(fault())?;
        if custody.owner == machine_id && !is_superseded {
            embedded.pass_to(database, &custody).await.map_err(fault())?;
            tracing::info!(session = %custody.root, "moved a session to the database");
        } else {
            tracing::warn!(session = %custody.root, "a copy of a session that has moved on stays in the embedded store");
            is_empty = false;
        }
    }
    drop(embedded);
    if is_empty && !outrigger_store::keeps_damaged(&home.store()) {
        // Half of a store could not be opened again.
        let spent =
            tempfile::tempdir_in(&home.0).map_err(failure::local("The home cannot be written."))?;
        fs::rename(home.store(), spent.path())
            .map_err(failure::local("The home cannot be written."))?;
    }
    Ok(())
}
