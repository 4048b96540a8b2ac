//! `join`.

use std::{fs, io};

use outrigger_mesh::Before;
use outrigger_transport::{Network, Service};
use outrigger_wire::v1::{Machine, MachineRole};

use crate::config::Config;
use crate::failure::{self, Failure, Outcome};
use crate::home::Home;
use crate::output::Output;
use crate::{background, node};

/// The folders of a home that hold one for each user.
const BY_USER: [&str; 3] = ["workspaces", "homes", "copilot"];

pub(crate) async fn join(token: &str, output: Output) -> Outcome {
    let home = Home::locate()?.create()?;
    let config = Config::read(&home)?;
    let enrolled =
        outrigger_mesh::enrol(&home.0, token, config.outside_files(&home).as_ref()).await;
    let enrolled = enrolled.map_err(Failure::Local)?;
    let hub = enrolled.hub_url.clone();
    let (former, _locks) = match &enrolled.before {
        Before::Alone(former) => {
            if background::stop(&home).await? {
                output.note("Stopped this machine's node, which served its old mesh.");
            }
            (Some(former.clone()), node::lock(&home, &Service::ALL)?)
        }
        Before::Nothing | Before::Member => (None, Vec::new()),
    };
    let is_back = matches!(enrolled.before, Before::Member);
    enrolled.install().map_err(Failure::Local)?;

    let network = home.identity()?;
    // A setting that names the machine goes on meaning it. One that a person made stays.
    let was_own =
        |named: &String| former.as_ref().is_some_and(|it| it.name.eq_ignore_ascii_case(named));
    let name = config.name.as_ref().map(|_| network.name().to_owned());
    let owner = config.default_owner.filter(was_own).map(|_| network.name().to_owned());
    let hub = hub.filter(|_| config.hub.is_none());
    Config::keep(&home, None, &[("name", &name), ("default-owner", &owner), ("hub", &hub)])?;
    if let Some(former) = former {
        move_over(&home, &former, &network, output)?;
    }
    let next = match (network.is_client(), is_back) {
        (true, _) => "It needs no node.",
        (false, true) => "`outrigger up` serves it, if its node is not running.",
        (false, false) => "`outrigger up` serves it.",
    };
    let plain = format!("Joined as `{}`. {next}", network.name());
    output.result(&super::identity::describe(&network, None), &plain)
}

/// Hands what was kept for the former user to the new one, and says what a person must look at.
fn move_over(home: &Home, former: &Machine, network: &Network, output: Output) -> Outcome {
    let (me, name) = (network.me(), network.name());
    output
        .note("This home has left its own mesh, and keeps its id, sessions, catalog and secrets.");
    if matches!(me.role, MachineRole::Worker | MachineRole::Client) {
        let role = outrigger_transport::role_name(me.role);
        output.note(&format!(
            "warning: a {role} owns no session, so those in its store stay unused."
        ));
    }
    if former.name != name {
        output.note(&format!(
            "warning: it was `{}`. A catalog file that calls it so must now say `{name}`.",
            former.name
        ));
    }
    if former.user == me.user {
        return Ok(());
    }
    output.note(&format!(
        "warning: all of it was `{}`'s, and is now `{}`'s. Change any file that names the user.",
        former.user, me.user
    ));
    for folder in BY_USER.map(|folder| home.0.join(folder)) {
        let (old, new) = (folder.join(&former.user), folder.join(&me.user));
        match fs::rename(&old, &new) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.map_err(failure::local(format!(
                "The home has joined, but {} is not yet {}. Move it by hand.",
                old.display(),
                new.display()
            )))?,
        }
    }
    Ok(())
}
