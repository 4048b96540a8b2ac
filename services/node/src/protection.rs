//! Says which files of a project on this machine are protected, for a pull into it.

use std::path::Path;

use outrigger_catalog::Catalog;
use outrigger_manifest::ProfileRef;
use outrigger_project::Project;
use outrigger_sandbox::CompileContext;
use outrigger_wire::{Code, Error, Operation};

use crate::home::Home;

/// It applies to the whole project, whatever the session's own profiles are.
const USUAL_PROFILE: &str = "defaults/trust-profiles/protect-settings";

/// Answers for each path below the project's top. Those of `profiles` that this machine has apply too.
pub fn protected(
    home: &Home,
    project: &Project,
    profiles: &[String],
    paths: &[&Path],
) -> Result<Vec<bool>, Error> {
    let catalog = Catalog::in_home(&home.0, "");
    let host = home.host();
    let read = |name: &str| catalog.profile(&ProfileRef::Named(name.into()));
    let own = profiles
        .iter()
        .flat_map(|name| read(name))
        .map(|profile| (profile, project.working_directory()));
    let mut verdicts = vec![false; paths.len()];
    for (profile, directory) in own.chain([(read(USUAL_PROFILE)?, project.top.clone())]) {
        let context = CompileContext {
            host: &host,
            working_directory: &directory,
            kept_folder: None,
            roots: None,
        };
        let mut is_protected =
            context.protected_paths(&profile.trust, &project.top).map_err(|failure| {
                let message =
                    format!("The project's protected paths cannot be found. {}", failure.advice);
                Operation::Mutate.error(Code::UnsupportedPolicy, message).noting(failure.cause)
            })?;
        for (verdict, path) in verdicts.iter_mut().zip(paths) {
            *verdict = *verdict || is_protected(&project.top.join(path));
        }
    }
    Ok(verdicts)
}
