//! All that an `mxc` sandbox holds: its mounts, its links, its exits and its broker's duties.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use outrigger_trust::{Access, Destination, Network};
use serde::{Deserialize, Serialize};

use super::mounts::{self, SYSTEM_ALIASES};
use crate::broker::{Duties, Redirect};
use crate::grant::{self, Grant};
use crate::{Policy, gateway};

pub(crate) const TMP: &str = "/tmp";
/// The first of the loopback addresses that stand for services' names.
const FIRST_ALIAS: u32 = Ipv4Addr::new(127, 61, 0, 1).to_bits();

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Interior {
    /// Each comes before those below it.
    pub(crate) mounts: Vec<Mount>,
    /// The host's links that lead to grants from outside them, each with its target.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// What belongs to the sandbox alone, and so can be granted freely.
    pub(crate) own: Vec<Grant>,
    /// How many ports the launcher listens on.
    pub(crate) exits: u16,
    pub(crate) duties: Duties,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mount {
    pub(crate) path: PathBuf,
    /// `None`: it is empty, and read-only.
    pub(crate) source: Option<Source>,
    /// The keeper adds it, since MXC cannot.
    pub(crate) is_late: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    /// Its device and inode.
    pub(crate) identity: (u64, u64),
}

/// What a launch adds to its policy.
pub(crate) struct Fittings<'a> {
    pub(crate) cwd: &'a Path,
    /// The host's folder that is `/tmp` inside.
    pub(crate) tmp: Option<&'a Path>,
    /// The node's own folders that the process may write.
    pub(crate) own_folders: Vec<PathBuf>,
    pub(crate) reach: &'a [Destination],
    /// Where the sandbox's `/etc/hosts` can be written.
    pub(crate) hosts_file: PathBuf,
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    let found = rustix::fs::fstat(grant::open(path)?)?;
    Ok((found.st_dev, found.st_ino))
}

impl Source {
    fn new(path: &Path, access: Access) -> io::Result<Self> {
        Ok(Self { path: path.into(), access, identity: identity(path)? })
    }
}

/// MXC mounts a path only at its own place, refuses some characters, and refuses to mount a folder
/// for writing that cannot be written.
fn suits_mxc(path: &Path, source: Option<&Source>) -> bool {
    let text = path.to_string_lossy();
    let is_plain =
        !text.contains(|it: char| it == '"' || it.is_control()) && text.trim_end() == text;
    let is_writable = || rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    is_plain
        && source
            .is_none_or(|it| it.path == path && (it.access == Access::ReadOnly || is_writable()))
}

/// `/tmp/NAME`, for a path in or below that.
fn top_in_tmp(path: &Path) -> Option<PathBuf> {
    Some(Path::new(TMP).join(path.strip_prefix(TMP).ok()?.iter().next()?))
}

/// The redirects for services, and the lines of `/etc/hosts` that give their names addresses.
fn routes(reach: &[Destination]) -> (Vec<Redirect>, String) {
    let (mut redirects, mut hosts) = (Vec::new(), String::new());
    for (to_port, service) in (gateway::PORT + 1..).zip(reach) {
        let addresses = match service.address() {
            _ if !service.on_own_loopback().is_empty() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Some(address) => vec![address.to_canonical()],
            None => {
                let first = reach.iter().take_while(|it| it.host != service.host).count();
                let alias = Ipv4Addr::from_bits(FIRST_ALIAS + first as u32);
                hosts += &format!("{alias} {}\n", service.host);
                vec![IpAddr::V4(alias)]
            }
        };
        redirects.extend(
            addresses.into_iter().map(|it| Redirect { from: (it, service.port).into(), to_port }),
        );
    }
    (redirects, hosts)
}

impl Interior {
    /// Blocks on the disk.
    pub(crate) fn new(policy: &Policy, fittings: Fittings<'_>) -> io::Result<Self> {
        let mut sources = BTreeMap::new();
        for (path, access) in mounts::table(policy) {
            let source = access.map(|access| Source::new(&path, access)).transpose()?;
            sources.insert(path, source);
        }
        let outside = policy.links.iter().filter(|link| !policy.is_granted(link));
        let links: Vec<_> =
            outside.filter_map(|it| Some((it.clone(), it.read_link().ok()?))).collect();

        let readable = SYSTEM_ALIASES.iter().chain(&["/proc"]).map(|at| Grant::read(at.into()));
        let writable = ["/dev/shm", "/dev/pts", "/dev/tty"].map(|at| Grant::write(at.into()));
        let mut own: Vec<_> = readable.chain(writable).collect();
        let mut brokered = Vec::new();
        for root in policy.brokered() {
            brokered.push((root.clone(), Some(identity(root)?)));
        }
        if let Some(tmp) = fittings.tmp {
            // The way to a grant below `/tmp` is not a part of the scratch space.
            let ways = sources.keys().map(PathBuf::as_path).chain([fittings.cwd]);
            let ways = ways.chain(links.iter().filter_map(|(link, _)| link.parent()));
            for top in Vec::from_iter(ways.filter_map(top_in_tmp)) {
                sources.entry(top).or_insert(None);
            }
            sources.insert(TMP.into(), Some(Source::new(tmp, Access::ReadWrite)?));
            own.push(Grant::write(TMP.into()));
            // Landlock's rights reach all that is below a folder, across mounts too.
            if brokered.iter().any(|(root, _)| root.starts_with(TMP)) {
                brokered.push((TMP.into(), None));
            }
        }
        let (redirects, hosts) = routes(fittings.reach);
        if !hosts.is_empty() {
            let file = Path::new("/etc/hosts").canonicalize()?;
            std::fs::write(
                &fittings.hosts_file,
                [hosts.into_bytes(), std::fs::read(&file)?].concat(),
            )?;
            sources.insert(file, Some(Source::new(&fittings.hosts_file, Access::ReadOnly)?));
        }

        let mut mounts: Vec<Mount> = Vec::new();
        for (path, source) in sources {
            let is_below_late = mounts.iter().any(|it| it.is_late && path.starts_with(&it.path));
            let is_late = is_below_late || !suits_mxc(&path, source.as_ref());
            mounts.push(Mount { path, source, is_late });
        }
        let duties = Duties {
            brokered,
            direct: fittings.own_folders,
            protection: policy.protection.clone(),
            denied: policy.denied_in_grants().map(Path::to_owned).collect(),
            redirects,
        };
        let exits =
            if policy.network == Network::None { 0 } else { 1 + fittings.reach.len() as u16 };
        Ok(Self { mounts, links, own, exits, duties })
    }
}
