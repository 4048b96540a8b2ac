//! A machine's home: where it is, and what is in it.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use outrigger_access::variable;
use outrigger_sandbox::Host;
use outrigger_transport::{IdentityFolder, Service};
use outrigger_wire::Code;

use crate::error::{self, Result, refuse};

pub const VARIABLE: &str = "OUTRIGGER_HOME";
const SYSTEM_HOME: &str = "/var/lib/outrigger";
const CATALOG: &str = "catalog";
const CONFIG: &str = "config.toml";
const LOGS: &str = "logs";
const RUN: &str = "run";
/// This folder holds files from an outside CA, so it may exist before the first start.
const TLS: &str = "tls";
const FALLBACK_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The absolute path of the folder that holds a machine's identity, settings and data.
#[derive(Clone, Debug)]
pub struct Home(pub PathBuf);

impl Home {
    pub fn locate() -> Result<Self> {
        let no_home = || format!("There is no home folder to use. Set `{VARIABLE}`.");
        if let Some(named) = std::env::var_os(VARIABLE).filter(|named| !named.is_empty()) {
            return std::path::absolute(named).map(Self).map_err(error::internal(no_home()));
        }
        let base = etcetera::choose_base_strategy().map_err(error::internal(no_home()))?;
        Self(base.data_dir().join("outrigger")).unless_installed(Path::new(SYSTEM_HOME))
    }

    /// A user who has no node must not get a second mesh beside the machine's.
    fn unless_installed(self, system_home: &Path) -> Result<Self> {
        if self.has_identity() || !system_home.exists() {
            return Ok(self);
        }
        let message = format!(
            "This machine has a system-wide node. Run the command as that node's user, with \
             `{VARIABLE}={}`; or set that variable to a folder for a node of your own.",
            system_home.display()
        );
        Err(refuse(Code::Conflict, message))
    }

    /// Makes the home and its folders, private to this user.
    pub fn create(self) -> Result<Self> {
        let fault = || error::internal(format!("The home {} cannot be set up.", self.0.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(fault())?;
        if fs::metadata(&self.0).map_err(fault())?.permissions().mode() & 0o077 != 0 {
            let mut entries = fs::read_dir(&self.0).map_err(fault())?.flatten();
            let is_ours = |name| [CATALOG, CONFIG, LOGS, RUN, TLS].iter().any(|ours| name == *ours);
            if !self.has_identity() && !entries.all(|entry| is_ours(entry.file_name())) {
                let message = format!(
                    "{} is not private, and has other files in it. Set `{VARIABLE}` to a new folder.",
                    self.0.display()
                );
                return Err(refuse(Code::InvalidRequest, message));
            }
            fs::set_permissions(&self.0, Permissions::from_mode(0o700)).map_err(fault())?;
        }
        for folder in [CATALOG, LOGS, RUN] {
            fs::create_dir_all(self.0.join(folder)).map_err(fault())?;
        }
        self.0.canonicalize().map(Self).map_err(fault())
    }

    pub fn has_identity(&self) -> bool {
        IdentityFolder::in_home(&self.0).0.exists()
    }

    /// Describes this machine to a sandbox in this process.
    pub fn host(&self) -> Host {
        Host {
            node_home: self.0.canonicalize().unwrap_or(self.0.clone()),
            user_home: std::env::home_dir().and_then(|home| home.canonicalize().ok()),
            search_path: variable("PATH").unwrap_or(FALLBACK_PATH.into()),
            variable,
        }
    }

    /// Resolves a path from `config.toml`: `~` is the user's home, and a relative path starts in
    /// this one.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(users)) => users.join(rest),
            _ => self.0.join(path),
        }
    }

    /// This file holds the URL of the running node's console, and is empty if it has none.
    pub fn console_url(&self) -> PathBuf {
        self.0.join(RUN).join("console.url")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join(CONFIG)
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join(LOGS)
    }

    pub fn start_log(&self, name: &str) -> Result {
        outrigger_telemetry::log::start(&self.logs(), name)
            .map_err(error::internal("The log cannot be opened."))
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// This file is locked by the process that runs `service`.
    pub fn service_lock(&self, service: Service) -> PathBuf {
        self.0.join(RUN).join(service.name()).with_extension("lock")
    }

    /// The record of which ports were picked by a node, and which were chosen by its user.
    pub(crate) fn ports(&self) -> PathBuf {
        self.0.join("ports")
    }

    /// Each command that uses the node holds this file's lock in shared mode.
    pub(crate) fn commands_lock(&self) -> PathBuf {
        self.0.join(RUN).join("commands.lock")
    }

    /// This file is locked while `config.toml` is rewritten.
    pub(crate) fn config_lock(&self) -> PathBuf {
        self.0.join(RUN).join("config.lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_wide_node_is_pointed_to_unless_the_user_has_their_own() {
        let folder = tempfile::tempdir().unwrap();
        let (own, system) = (Home(folder.path().join("own")), folder.path().join("system"));
        assert!(own.clone().unless_installed(&system).is_ok());
        fs::create_dir(&system).unwrap();
        assert!(format!("{:?}", own.clone().unless_installed(&system)).contains("system-wide"));
        fs::create_dir_all(own.0.join("identity")).unwrap();
        assert!(own.unless_installed(&system).is_ok());
    }
}
