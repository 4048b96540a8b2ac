//! Checks a machine's sandbox, files, mesh and store, and says how to mend what is wrong.

mod agents;
mod check;
mod copilot;
mod files;
mod mesh;
mod store;

use outrigger_sandbox::{Backend, Sandbox};
use outrigger_store::Finding;

pub use self::check::{Check, Status};
use crate::config::Config;
use crate::error::Result;
use crate::home::Home;

/// Runs every check. `describe` words a finding of damage in the store.
pub async fn checks(describe: fn(&Finding) -> String) -> Result<Vec<Check>> {
    // Every other check depends on the settings.
    let config = match Config::read(&Home::locate()?) {
        Ok(config) => config,
        Err(error) => return Ok(vec![Check::from_error("config", error)?]),
    };
    let home = Home::locate()?.create()?;
    let sandbox = home.open_sandbox("doctor").await?;
    let mut checks = Vec::from(backends(&home, &sandbox));
    checks.push(limits(&sandbox));
    checks.push(agents::check(&home, sandbox.host()));
    checks.extend([copilot::check(&sandbox).await, files::config(&home), files::catalog(&home)]);
    checks.extend(mesh::checks(&home, &config).await?);
    checks.extend(store::check(&home, &config, describe).await?);
    Ok(checks)
}

fn limits(sandbox: &Sandbox) -> Check {
    let limits = sandbox.default_limits();
    let uses_cgroups = [&limits.memory_enforced_by, &limits.processes_enforced_by]
        .iter()
        .all(|enforcer| *enforcer == "cgroup");
    let status = if uses_cgroups { Status::Ok } else { Status::Note };
    status.of("sandbox/limits", format!("A process tree may use {limits}.")).remedy(
        "A watchdog can be outrun for a moment. For cgroups, run the node in a systemd unit with `Delegate=yes`.",
    )
}

fn backends(home: &Home, sandbox: &Sandbox) -> [Check; 2] {
    // A client launches nothing.
    let is_enough =
        !sandbox.working().is_empty() || home.identity().is_ok_and(|network| network.is_client());
    let lacking = if is_enough { Status::Warning } else { Status::Failed };
    [Backend::Mxc, Backend::Landlock].map(|backend| {
        let name = format!("sandbox/{}", backend.name());
        match sandbox.broken().iter().find(|(broken, _)| *broken == backend) {
            _ if sandbox.working().contains(&backend) => {
                Status::Ok.of(&name, "It launched a confined process.")
            }
            Some((_, cause)) => lacking.of(&name, cause).remedy(backend.remedy()),
            None => lacking
                .of(&name, "It is switched off.")
                .remedy("Add it to `[sandbox] backends` in config.toml."),
        }
    })
}
