//! Which of the catalog's ACP agents are installed.

use outrigger_catalog::Catalog;
use outrigger_manifest::ResolvedManifest;
use outrigger_sandbox::Host;

use super::check::{Check, Status};
use crate::home::Home;

/// The status is never `failed`, since only its own manifest needs an agent.
pub(super) fn check(home: &Home, host: &Host) -> Check {
    let catalog = Catalog::in_home(&home.0, "");
    let mut installed = Vec::new();
    let mut advice = Vec::new();
    for entity in catalog.agents() {
        let Ok(resolved) = ResolvedManifest::resolve(&entity, None) else { continue };
        let name = resolved.definition.name;
        let Some(agent) = resolved.definition.model.acp else { continue };
        match host.find(&agent.command.command, "/".as_ref()) {
            Ok(path) => installed.push(format!("`{name}` is {}.", path.display())),
            Err(_) => advice.extend(
                agent.options.install.map(|install| format!("For `{name}`, run `{install}`.")),
            ),
        }
    }
    if installed.is_empty() {
        return Status::Note.of("agents", "No ACP agent is on PATH.").remedy(advice.join(" "));
    }
    Status::Ok.of("agents", installed.join("\n"))
}
