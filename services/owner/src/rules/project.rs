//! The rules of projects. They are in the owner's home, which no sandbox can reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use outrigger_transport::files;
use outrigger_wire::{Code, Error, Operation, blocking};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::plan::{Plan, Site};

/// Where commands run, and how they are confined. A rule that was made under one profile says
/// nothing of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Project {
    pub(super) machine_id: String,
    pub(super) folder: String,
    pub(super) trust_profiles: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    project: Project,
    prefixes: Vec<String>,
}

/// The file `command-rules.json`. Cheap to clone.
#[derive(Clone)]
pub struct ProjectRules(Arc<Mutex<PathBuf>>);

impl Project {
    /// A session has a project if all of its shells run in one folder that outlives it.
    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        let at = |Site { placement, .. }: &Site| Self {
            machine_id: placement.machine_id.clone(),
            folder: if placement.copy_of.is_empty() {
                &placement.working_directory
            } else {
                &placement.copy_of
            }
            .clone(),
            trust_profiles: placement.trust.iter().map(|profile| profile.name.clone()).collect(),
        };
        let shells = plan.tools.iter().filter(|(tool, _)| tool.has_shell());
        let mut projects = shells.map(|(_, site)| at(site));
        projects
            .next()
            .filter(|first| !first.folder.is_empty() && projects.all(|other| other == *first))
    }

    /// Whether `other` is the same folder, under these profiles and perhaps more.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.machine_id == other.machine_id
            && self.folder == other.folder
            && self.trust_profiles.is_subset(&other.trust_profiles)
    }
}

fn unusable(cause: io::Error) -> Error {
    let message = "`command-rules.json` in the owner's home cannot be read or written. Mend it, or remove it.";
    Operation::Mutate.error(Code::InternalError, message).because(&cause)
}

fn read(file: &Path) -> io::Result<Vec<Entry>> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => Ok(serde_json::from_slice(&read?)?),
    }
}

impl ProjectRules {
    pub fn in_home(home: &Path) -> Self {
        Self(Arc::new(Mutex::new(home.join("command-rules.json"))))
    }

    pub(crate) async fn prefixes(&self, project: Project) -> Result<Vec<String>, Error> {
        let file = self.0.clone();
        let entries = blocking(move || read(&file.lock()).map_err(unusable)).await?;
        let own = entries.into_iter().filter(|entry| entry.project == project);
        Ok(own.flat_map(|entry| entry.prefixes).collect())
    }

    pub(crate) async fn change(
        &self,
        project: Project,
        change: impl FnOnce(&mut Vec<String>) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let file = self.0.clone();
        blocking(move || {
            let file = file.lock();
            let mut entries = read(&file).map_err(unusable)?;
            let own = entries.extract_if(.., |entry| entry.project == project);
            let mut prefixes = Vec::from_iter(own.flat_map(|entry| entry.prefixes));
            change(&mut prefixes)?;
            if !prefixes.is_empty() {
                entries.push(Entry { project, prefixes });
            }
            let json = serde_json::to_string_pretty(&entries).map_err(io::Error::from);
            json.and_then(|json| files::replace(&file, json + "\n")).map_err(unusable)
        })
        .await
    }
}
