//! Opening the store that a home is set up for.

use outrigger_store::{SledStore, Store};
use outrigger_transport::Service;
use outrigger_wire::Code;

use crate::config::Config;
use crate::failure::{self, Outcome, refuse};
use crate::home::Home;

/// `None` for a process that has no owner in it.
pub(super) async fn for_node(
    home: &Home,
    config: &Config,
    wanted: &[Service],
    flag: &Option<String>,
) -> Outcome<Option<Box<dyn Store>>> {
    if flag.as_ref().or(config.store.as_ref()).is_some_and(|store| store != "embedded") {
        return Err(refuse(Code::Unsupported, "This version has only the `embedded` store."));
    }
    if !wanted.contains(&Service::Owner) {
        return Ok(None);
    }
    let unusable = format!("The store in {} cannot be opened.", home.store().display());
    Ok(Some(Box::new(SledStore::open(&home.store()).map_err(failure::local(unusable))?)))
}
