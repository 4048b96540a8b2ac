//! Drops capabilities, and applies Landlock and seccomp.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use outrigger_trust::Access;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::BpfProgram;

use crate::broker::calls;
use crate::control::{self, OWN_PROGRAM, SandboxRules, SpawnSpec};
use crate::grant::{self, Grant};
use crate::seccomp;
use crate::system::{is_root, is_virtual};

/// The first version of Landlock that can keep signals inside the sandbox. Linux 6.12 has it.
const LANDLOCK_ABI: ABI = ABI::V6;

/// Landlock rules and seccomp filters that are ready for a child to apply to itself.
pub(super) struct Restrictions {
    ruleset: RulesetCreated,
    filters: [BpfProgram; 2],
    /// The filter that hands calls to the broker, under `mxc`.
    brokered: Option<BpfProgram>,
}

impl Restrictions {
    /// Returns `None` for an unconfined launch.
    pub(super) fn new(spec: &SpawnSpec, terminal: Option<&OwnedFd>) -> io::Result<Option<Self>> {
        let Some(SandboxRules { grants, has_sockets, interior }) = &spec.rules else {
            return Ok(None);
        };
        // Under `mxc`, mounts and namespaces do what the later versions of Landlock add.
        let later = match interior {
            Some(_) => CompatLevel::BestEffort,
            None => CompatLevel::HardRequirement,
        };
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(ABI::V1))
            .and_then(|ruleset| {
                ruleset.set_compatibility(later).handle_access(AccessFs::from_all(LANDLOCK_ABI))
            })
            .and_then(|ruleset| ruleset.scope(Scope::from_all(LANDLOCK_ABI)))
            .and_then(Ruleset::create)
            .map_err(io::Error::other)?;
        let own =
            interior.iter().flat_map(|interior| &interior.own).filter(|grant| grant.path.exists());
        // The host's `/proc` and `/dev` may have what the sandbox's lack, and `/etc` can change.
        let is_there = |grant: &&Grant| {
            !(is_virtual(&grant.path) || grant.path.starts_with("/etc")) || grant.path.exists()
        };
        let brokered = interior.as_ref().map_or(&[][..], |interior| &interior.broker.brokered);
        for Grant { path, access } in grants.iter().filter(is_there).chain(own) {
            let rights = match access {
                Access::ReadOnly => AccessFs::from_read(LANDLOCK_ABI),
                // A socket has no content, and `bind` cannot be done for another process.
                _ if brokered.iter().any(|(root, _)| root == path) => {
                    AccessFs::from_read(LANDLOCK_ABI) | AccessFs::MakeSock
                }
                Access::ReadWrite => all_rights(),
            };
            allow(&mut ruleset, grant::open(path)?, rights)?;
        }
        // Some programs list each folder above their own. Under `mxc` that shows only what is mounted.
        if interior.is_some() {
            allow(&mut ruleset, grant::open("/".as_ref())?, AccessFs::ReadDir.into())?;
        }
        if spec.program.is_none() {
            let file =
                rustix::fs::open(OWN_PROGRAM, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            allow(&mut ruleset, file, AccessFs::from_read(LANDLOCK_ABI))?;
        }
        if let Some(terminal) = terminal {
            allow(&mut ruleset, terminal, all_rights())?;
            allow(&mut ruleset, grant::open("/dev/tty".as_ref())?, all_rights())?;
        }
        let refused = seccomp::Denylist {
            has_sockets: *has_sockets,
            has_namespaces: interior.is_some(),
            is_root: is_root(),
            guards_affinity: !spec.bounds.processors.is_empty(),
        };
        let filters = [refused.unknown_calls(), refused.filter().map_err(io::Error::other)?];
        let brokered = interior.as_ref().map(|interior| calls::filter(&interior.broker));
        Ok(Some(Self {
            ruleset,
            filters,
            brokered: brokered.transpose().map_err(io::Error::other)?,
        }))
    }

    /// Confines the calling process for good.
    pub(super) fn enter(self, outer: Option<&UnixStream>) -> io::Result<()> {
        // With this set, not even root regains a capability at `exec`.
        rustix::thread::set_no_new_privs(true)?;
        drop_capabilities()?;
        let status = self.ruleset.restrict_self().map_err(io::Error::other)?;
        if status.ruleset == RulesetStatus::NotEnforced {
            return Err(rustix::io::Errno::NOTSUP.into());
        }
        for filter in &self.filters {
            seccompiler::apply_filter(filter).map_err(io::Error::other)?;
        }
        let Some(filter) = &self.brokered else { return Ok(()) };
        control::send_descriptors(
            outer.ok_or(io::ErrorKind::NotConnected)?,
            &[calls::install(filter)?],
        )
    }
}

/// Drops the capabilities of the calling thread only.
pub(super) fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

fn all_rights() -> BitFlags<AccessFs> {
    AccessFs::from_all(LANDLOCK_ABI) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
}

fn allow(
    ruleset: &mut RulesetCreated,
    file: impl AsFd,
    mut rights: BitFlags<AccessFs>,
) -> io::Result<()> {
    if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
        rights &= AccessFs::from_file(LANDLOCK_ABI);
    }
    ruleset.add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
    Ok(())
}
