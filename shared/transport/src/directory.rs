//! What a home knows of the mesh's machines, and of its own services' addresses.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outrigger_wire::v1::Machine;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{IdentityFolder, files};

const FORMAT_VERSION: u32 = 1;

/// A service that has an address of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Owner,
    /// Also serves models and the mesh.
    Executor,
    Relay,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Owner, Self::Executor, Self::Relay];

    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Executor => "executor",
            Self::Relay => "relay",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|service| service.name() == name)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    format_version: u32,
    /// Each machine is in protobuf's JSON form.
    machines: Vec<Value>,
}

/// Files that every process of a home reads at each use. The executor's process keeps the list, or
/// each command in a client's home; each service writes its own address.
#[derive(Clone, Debug)]
pub struct Directory {
    machines: PathBuf,
    addresses: PathBuf,
    last_read: Arc<Mutex<Option<ParsedList>>>,
}

#[derive(Debug)]
struct ParsedList {
    machines: Arc<[Machine]>,
    stamp: Stamp,
    /// While it is open, no file that replaces it can have its inode.
    _file: File,
}

pub(crate) type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

impl Directory {
    pub fn in_home(home: &Path) -> Self {
        Self {
            machines: IdentityFolder::in_home(home).machines_file(),
            addresses: home.join("run"),
            last_read: Arc::default(),
        }
    }

    pub fn machines(&self) -> io::Result<Vec<Machine>> {
        self.current().map(|machines| machines.to_vec())
    }

    /// Returns a value that changes whenever the list's file does.
    pub(crate) fn stamp(&self) -> io::Result<Stamp> {
        fs::metadata(&self.machines).map(|file| stamp(&file))
    }

    /// Parses the list only if its file has changed.
    pub(crate) fn current(&self) -> io::Result<Arc<[Machine]>> {
        let mut file = File::open(&self.machines)?;
        let (stamp, mut last_read) = (stamp(&file.metadata()?), self.last_read.lock());
        if let Some(same) = last_read.as_ref().filter(|last| last.stamp == stamp) {
            return Ok(same.machines.clone());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let stored: Stored = serde_json::from_slice(&bytes)?;
        if stored.format_version > FORMAT_VERSION {
            return Err(io::Error::other(
                "a newer version of Outrigger wrote the list of machines",
            ));
        }
        let machines = stored.machines.into_iter().map(outrigger_wire::from_json);
        let machines = machines.collect::<Result<_, _>>()?;
        Ok(last_read.insert(ParsedList { machines, stamp, _file: file }).machines.clone())
    }

    /// Finds the machine with this id or name.
    pub fn find(&self, id_or_name: &str) -> io::Result<Option<Machine>> {
        Ok(Self::find_among(&self.current()?, id_or_name).cloned())
    }

    /// Finds the machine with this id or name in a list that has been read already.
    pub fn find_among<'a>(machines: &'a [Machine], id_or_name: &str) -> Option<&'a Machine> {
        machines.iter().find(|machine| Self::is_named(machine, id_or_name))
    }

    pub(crate) fn is_named(machine: &Machine, id_or_name: &str) -> bool {
        [&machine.id, &machine.name].iter().any(|key| key.eq_ignore_ascii_case(id_or_name))
    }

    pub fn save(&self, machines: &[Machine]) -> io::Result<()> {
        Self::write(&self.machines, machines)
    }

    /// Writes a list to a file that is not in its place yet.
    pub fn write(path: &Path, machines: &[Machine]) -> io::Result<()> {
        let machines = machines.iter().map(outrigger_wire::to_json).collect::<Result<_, _>>()?;
        let stored = Stored { format_version: FORMAT_VERSION, machines };
        files::replace(path, serde_json::to_vec_pretty(&stored)?)
    }

    /// Where this machine's own processes dial one of its services.
    pub fn local_address(&self, service: Service) -> io::Result<String> {
        fs::read_to_string(self.address_file(service))
    }

    pub fn set_local_address(&self, service: Service, address: &str) -> io::Result<()> {
        files::replace_without_sync(&self.address_file(service), address)
    }

    /// Removes the address of a service that is starting, and does not answer yet.
    pub fn clear_local_address(&self, service: Service) -> io::Result<()> {
        match fs::remove_file(self.address_file(service)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn address_file(&self, service: Service) -> PathBuf {
        self.addresses.join(service.name()).with_extension("address")
    }
}
