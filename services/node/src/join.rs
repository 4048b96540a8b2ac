//! Enrolling a home in another mesh.

use std::{fs, io};

use outrigger_mesh::PreviousIdentity;
use outrigger_transport::{Network, Service};
use outrigger_wire::v1::{Machine, MachineRole};

use crate::config::Config;
use crate::error::{self, NodeError, Result};
use crate::home::Home;
use crate::kept::PER_USER_FOLDERS;
use crate::{background, process};

pub struct Joined {
    pub network: Network,
    /// Whether the home was a member of this mesh before.
    pub is_rejoin: bool,
}

/// Enrols `home` with an invitation. A home that was alone in a mesh of its own keeps its data.
pub async fn join(home: &Home, token: &str, notify: impl Fn(&str)) -> Result<Joined> {
    let config = Config::read(home)?;
    // A worker's start-up script runs again at each restart.
    if outrigger_mesh::has_joined_with(&home.0, token)
        && let Ok(network) = home.network()
        && !network.pool().is_empty()
    {
        return Ok(Joined { network, is_rejoin: true });
    }
    let name = config.name.clone().unwrap_or_else(process::host_name);
    let enrolled =
        outrigger_mesh::enrol(&home.0, token, &name, config.outside_files(home).as_ref()).await;
    let enrolled = enrolled.map_err(NodeError::Local)?;
    let hub = enrolled.hub_url.clone();
    let (former, _locks) = match &enrolled.before {
        PreviousIdentity::Alone(former) => {
            if background::stop(home).await? {
                notify("Stopped this machine's node, which served its old mesh.");
            }
            (Some(former.clone()), process::lock(home, &Service::ALL)?)
        }
        PreviousIdentity::Nothing | PreviousIdentity::Member => (None, Vec::new()),
    };
    let is_rejoin = matches!(enrolled.before, PreviousIdentity::Member);
    enrolled.install().map_err(NodeError::Local)?;

    let network = home.identity()?;
    background::renew_client(&network, &notify).await;
    // Settings that name this machine follow its new name. A hub that the user set is kept.
    let was_own = |named: &String| {
        former.as_ref().is_some_and(|former| former.name.eq_ignore_ascii_case(named))
    };
    let name = config.name.as_ref().map(|_| network.name().to_owned());
    let owner = config.default_owner.filter(was_own).map(|_| network.name().to_owned());
    let hub = hub.filter(|_| config.hub.is_none());
    Config::save_values(home, None, &[("name", &name), ("default-owner", &owner), ("hub", &hub)])?;
    if let Some(former) = former {
        migrate_user(home, &former, &network, notify)?;
    }
    Ok(Joined { network, is_rejoin })
}

/// Moves the former user's folders to the new user, and reports what must be changed by hand.
fn migrate_user(home: &Home, former: &Machine, network: &Network, notify: impl Fn(&str)) -> Result {
    let (me, name) = (network.me(), network.name());
    notify("This home has left its own mesh, and keeps its id, sessions, catalog and secrets.");
    if matches!(me.role, MachineRole::Worker | MachineRole::Client) {
        let role = outrigger_transport::role_name(me.role);
        notify(&format!("warning: a {role} owns no session, so those in its store stay unused."));
    }
    if former.name != name {
        notify(&format!(
            "warning: it was `{}`. A catalog file that calls it so must now say `{name}`.",
            former.name
        ));
    }
    if former.user == me.user {
        return Ok(());
    }
    notify(&format!(
        "warning: all of it was `{}`'s, and is now `{}`'s. Change any file that names the user.",
        former.user, me.user
    ));
    for folder in PER_USER_FOLDERS.map(|(_, folder, _)| home.0.join(folder)) {
        let (old, new) = (folder.join(&former.user), folder.join(&me.user));
        match fs::rename(&old, &new) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.map_err(error::internal(format!(
                "The home has joined, but {} is not yet {}. Move it by hand.",
                old.display(),
                new.display()
            )))?,
        }
    }
    Ok(())
}
