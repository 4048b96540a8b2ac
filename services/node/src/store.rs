//! Opening the store that a home is set up for.

use std::fs;
use std::path::Path;

use futures::TryStreamExt;
use outrigger_catalog::Secrets;
use outrigger_store::{Database, Finding, Place, Store, StoreError};
use outrigger_transport::{Peer, Service};
use outrigger_wire::{Code, chain};

use crate::config::Config;
use crate::error::{self, NodeError, Result, refuse};
use crate::home::Home;

const EMBEDDED: &str = "embedded";
const PASSWORD: &str = "store-password";

/// Parses the `store` setting. Returns `None` for the embedded store.
pub(crate) fn database(home: &Home, setting: Option<&String>) -> Result<Option<Database>> {
    let Some(url) = setting.filter(|setting| *setting != EMBEDDED) else { return Ok(None) };
    let password = Secrets::in_home(&home.0).get(PASSWORD).map_err(NodeError::Local)?;
    Database::parse(url, password).map(Some).map_err(|why| NodeError::Own {
        code: Code::InvalidRequest,
        message: "The store's URL cannot be used. Give `--store` another.".into(),
        cause: Some(chain(&*why)),
    })
}

/// Tells the user what to do about a database that could not be opened.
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

/// Opens the store, or returns `None` in a process with no owner. A flag is saved once it has
/// worked.
pub(crate) async fn for_node(
    home: &Home,
    config: &Config,
    wanted: &[Service],
    flag: Option<&String>,
) -> Result<Option<Store>> {
    if !wanted.contains(&Service::Owner) {
        let misplaced =
            || refuse(Code::InvalidRequest, "Only `up` and `serve owner` take `--store`.");
        return flag.map_or(Ok(None), |_| Err(misplaced()));
    }
    let Peer { mesh, user, machine_id, .. } = home.network()?.me().clone();
    let store = match database(home, flag.or(config.store.as_ref()))? {
        None => embedded(home, &machine_id).await?,
        Some(database) => {
            let opened = Store::postgres(&database, &format!("{mesh}/{user}"), &machine_id).await;
            opened.map_err(|error| NodeError::Own {
                code: Code::Unavailable,
                message: format!("The database cannot be opened. {}", remedy(&error)),
                cause: Some(chain(&error)),
            })?
        }
    };
    Config::save_values(home, None, &[("store", &flag.cloned())])?;
    if store.is_shared() && home.store().exists() {
        migrate_embedded(&store, home, &machine_id).await?;
    }
    Ok(Some(store))
}

async fn embedded(home: &Home, machine_id: &str) -> Result<Store> {
    let unusable = format!("The store in {} cannot be opened.", home.store().display());
    let (folder, machine_id) = (home.store(), machine_id.to_owned());
    let opened = tokio::task::spawn_blocking(move || Store::embedded(&folder, &machine_id)).await;
    opened.map_err(error::internal(&unusable))?.map_err(error::internal(&unusable))
}

/// Runs `outrigger_store::inspect` or `repair` on a home's embedded store, if it has one.
pub async fn examine(
    home: &Home,
    work: fn(&Path) -> Result<Vec<Finding>, StoreError>,
) -> Result<Vec<Finding>> {
    let folder = home.store();
    let unusable = format!("The store in {} cannot be read.", folder.display());
    let examine = move || if folder.exists() { work(&folder) } else { Ok(Vec::new()) };
    let done = tokio::task::spawn_blocking(examine).await;
    done.map_err(error::internal(&unusable))?.map_err(error::internal(&unusable))
}

/// Moves the embedded store's sessions to the database, and removes that store once it has none.
async fn migrate_embedded(database: &Store, home: &Home, machine_id: &str) -> Result {
    let fault = || {
        error::internal(
            "This home's sessions cannot be moved to the database. None is lost; try again.",
        )
    };
    let embedded = embedded(home, machine_id).await?;
    let mut is_empty = true;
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
        // Rename before deleting, since a half-deleted store could not be opened again.
        let spent = tempfile::tempdir_in(&home.0).map_err(error::unwritable_home)?;
        fs::rename(home.store(), spent.path()).map_err(error::unwritable_home)?;
    }
    Ok(())
}
