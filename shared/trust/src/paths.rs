//! How a profile writes paths.

use std::path::{Component, Path};

use outrigger_manifest::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const WORKING_DIRECTORY: &str = "${working-directory}";
/// The work tree of the git repository that the working directory is in, if there is one.
pub const REPOSITORY: &str = "${repository}";
/// The folder in which git keeps that repository.
pub const GIT_DIRECTORY: &str = "${git-directory}";
/// In `protected-paths`: the hooks, configuration and pointers of each repository in a writable grant.
pub const GIT_CONTROL_FILES: &str = "${git-control-files}";
/// In `protected-paths`: any number of folders.
pub const ANY_DEPTH: &str = "/**/";

/// An entry of `filesystem-paths`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct PathRule {
    /// Starts with `/`, `~` or `${working-directory}`, or is `${repository}` or `${git-directory}`.
    pub source_path: String,
    pub access_mode: Access,
    /// Skip the entry if the path does not exist.
    #[serde(default)]
    pub optional: bool,
    /// If given, the same as `source-path`.
    pub(crate) target_path: Option<String>,
}

/// What a grant allows. The greater includes the lesser.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

pub(crate) fn check(path: &str, member: &str) -> Result<(), Problem> {
    if ["/", "~", WORKING_DIRECTORY].iter().any(|start| Path::new(path).starts_with(start)) {
        return Ok(());
    }
    Err(Problem::invalid(member, "must start with `/`, `~/` or `${working-directory}`"))
}

pub(crate) fn check_granted(path: &str, member: &str) -> Result<(), Problem> {
    if [REPOSITORY, GIT_DIRECTORY].contains(&path) { Ok(()) } else { check(path, member) }
}

pub(crate) fn check_protected(path: &str) -> Result<(), Problem> {
    const MEMBER: &str = "protected-paths";
    if path == GIT_CONTROL_FILES {
        return Ok(());
    }
    check(path, MEMBER)?;
    let (base, name) = path.split_once(ANY_DEPTH).unwrap_or((path, "name"));
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if base.contains('*') || name.contains('*') || name.is_empty() || !is_plain {
        return Err(Problem::invalid(
            MEMBER,
            "may have no `*` but one `/**/` before a name; a folder covers all that is in it",
        ));
    }
    Ok(())
}
