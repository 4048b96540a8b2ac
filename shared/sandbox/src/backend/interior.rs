//! The layout of an `mxc` sandbox: its mounts, links and gateway ports, and its broker's settings.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use outrigger_trust::{Access, Destination};
use serde::{Deserialize, Serialize};

use super::mounts::{self, SYSTEM_ALIASES};

use crate::grant::{self, Grant};
use crate::{Policy, protection};

/// The proxy's port, which is above the range that Linux hands out. The services' ports follow it.
pub(crate) const PROXY_PORT: u16 = 61080;

pub(crate) const TMP: &str = "/tmp";
/// The first of the loopback addresses that stand for services' names.
const FIRST_ALIAS: u32 = Ipv4Addr::new(127, 61, 0, 1).to_bits();

/// The two layers of the root folder of a sandbox with an image, which is read-only.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Root {
    /// The upper one, which is made for the launch.
    pub(crate) skeleton: PathBuf,
    pub(crate) image: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MxcLayout {
    /// A mount comes before any that is below it.
    pub(crate) mounts: Vec<Mount>,
    /// The host's links that lead to grants from outside them, each with its target.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// These paths belong to the sandbox alone, and so can be granted freely.
    pub(crate) own: Vec<Grant>,
    /// The number of gateway ports that the launcher listens on.
    pub(crate) exits: u16,
    #[serde(rename = "duties")]
    pub(crate) broker: BrokerConfig,
    /// This takes the place of the root folder that MXC makes, so every mount is then late.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) root: Option<Root>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mount {
    pub(crate) path: PathBuf,
    /// With no source, the mount is empty and read-only.
    pub(crate) source: Option<Source>,
    /// Whether the outer shim adds this mount, because MXC cannot.
    pub(crate) is_late: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    /// The device and inode numbers that the path had when the launch was planned.
    pub(crate) identity: (u64, u64),
}

/// The settings of one launch's broker.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BrokerConfig {
    /// The folders that only the broker can change, each with its device and inode on the host.
    pub(crate) brokered: Vec<(PathBuf, Option<(u64, u64)>)>,
    /// Folders that the process changes by itself, even inside a brokered one.
    pub(crate) direct: Vec<PathBuf>,
    pub(crate) protection: protection::Rules,
    /// The denied paths inside grants, whether they exist or not.
    pub(crate) denied: Vec<PathBuf>,
    pub(crate) redirects: Vec<Redirect>,
}

/// An address inside the sandbox that stands for a service outside it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redirect {
    pub(crate) from: SocketAddr,
    /// The port of the sandbox's loopback on which the launcher listens.
    pub(crate) to_port: u16,
}

/// What a launch adds to its policy.
pub(crate) struct InteriorOptions<'a> {
    pub(crate) cwd: &'a Path,
    /// The host's folder that is `/tmp` inside.
    pub(crate) tmp: Option<&'a Path>,
    /// The node's own folders that the process may write.
    pub(crate) node_folders: Vec<PathBuf>,
    pub(crate) has_proxy: bool,
    pub(crate) reach: &'a [Destination],
    /// Where the sandbox's `/etc/hosts` can be written.
    pub(crate) hosts_file: PathBuf,
    /// Files to be read at another place: each place, with the file's real path.
    pub(crate) own_files: Vec<(PathBuf, PathBuf)>,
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

/// Whether MXC can make this mount. It mounts a path only at its own place, refuses some
/// characters, and refuses a writable mount of a folder that cannot be written.
fn mxc_can_mount(path: &Path, source: Option<&Source>) -> bool {
    let text = path.to_string_lossy();
    let is_plain = !text.contains(|c: char| c == '"' || c.is_control()) && text.trim_end() == text;
    let is_writable = || rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    is_plain
        && source.is_none_or(|source| {
            source.path == path && (source.access == Access::ReadOnly || is_writable())
        })
}

/// Returns `/tmp/NAME` for a path at or below it.
fn top_in_tmp(path: &Path) -> Option<PathBuf> {
    Some(Path::new(TMP).join(path.strip_prefix(TMP).ok()?.iter().next()?))
}

/// Returns the redirects for services, and the `/etc/hosts` lines that give their names addresses.
fn routes(reach: &[Destination]) -> (Vec<Redirect>, String) {
    let mut redirects = Vec::new();
    let mut hosts = String::new();
    for (to_port, service) in (PROXY_PORT + 1..).zip(reach) {
        let addresses = match service.address() {
            _ if !service.loopback_addresses().is_empty() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Some(address) => vec![address.to_canonical()],
            None => {
                let first = reach.iter().take_while(|other| other.host != service.host).count();
                let alias = Ipv4Addr::from_bits(FIRST_ALIAS + first as u32);
                hosts += &format!("{alias} {}\n", service.host);
                vec![IpAddr::V4(alias)]
            }
        };
        redirects.extend(
            addresses.into_iter().map(|ip| Redirect { from: (ip, service.port).into(), to_port }),
        );
    }
    (redirects, hosts)
}

impl MxcLayout {
    /// Blocks on the disk.
    pub(crate) fn new(policy: &Policy, options: InteriorOptions<'_>) -> io::Result<Self> {
        let mut sources = BTreeMap::new();
        for (path, access) in mounts::table(policy) {
            let source = access.map(|access| Source::new(&path, access)).transpose()?;
            sources.insert(path, source);
        }
        let outside = policy.links.iter().filter(|link| !policy.is_granted(link));
        let links: Vec<_> =
            outside.filter_map(|link| Some((link.clone(), link.read_link().ok()?))).collect();

        for (place, file) in &options.own_files {
            sources.insert(place.clone(), Some(Source::new(file, Access::ReadOnly)?));
        }

        // In an image, nothing of the machine is there but what is granted.
        let system = if policy.has_image { &["/"][..] } else { &SYSTEM_ALIASES };
        let readable = system.iter().chain(&["/proc"]).map(|at| Grant::read(at.into()));
        let writable = ["/dev/shm", "/dev/pts", "/dev/tty"].map(|at| Grant::write(at.into()));
        let mut own: Vec<_> = readable.chain(writable).collect();
        let mut brokered = Vec::new();
        for root in policy.brokered() {
            brokered.push((root.clone(), Some(identity(root)?)));
        }
        if let Some(tmp) = options.tmp {
            // The way to a grant below `/tmp` is not a part of the scratch space.
            let ways = sources.keys().map(PathBuf::as_path).chain([options.cwd]);
            let ways = ways.chain(links.iter().filter_map(|(link, _)| link.parent()));
            for top in ways.filter_map(top_in_tmp).collect::<Vec<_>>() {
                sources.entry(top).or_insert(None);
            }
            sources.insert(TMP.into(), Some(Source::new(tmp, Access::ReadWrite)?));
            own.push(Grant::write(TMP.into()));
            // Landlock's rights reach all that is below a folder, across mounts too.
            if brokered.iter().any(|(root, _)| root.starts_with(TMP)) {
                brokered.push((TMP.into(), None));
            }
        }
        let (redirects, hosts) = routes(options.reach);
        if !hosts.is_empty() {
            let file = Path::new("/etc/hosts").canonicalize()?;
            std::fs::write(
                &options.hosts_file,
                [hosts.into_bytes(), std::fs::read(&file)?].concat(),
            )?;
            let place = if policy.has_image { "/etc/hosts".into() } else { file };
            sources.insert(place, Some(Source::new(&options.hosts_file, Access::ReadOnly)?));
        }

        let mut mounts: Vec<Mount> = Vec::new();
        for (path, source) in sources {
            let is_below_late =
                mounts.iter().any(|above| above.is_late && path.starts_with(&above.path));
            let is_late =
                policy.has_image || is_below_late || !mxc_can_mount(&path, source.as_ref());
            mounts.push(Mount { path, source, is_late });
        }
        let broker = BrokerConfig {
            brokered,
            direct: options.node_folders,
            protection: policy.protection.clone(),
            denied: policy.denied_in_grants().map(Path::to_owned).collect(),
            redirects,
        };
        let exits = u16::from(options.has_proxy) + options.reach.len() as u16;
        Ok(Self { mounts, links, own, exits, broker, root: None })
    }
}
