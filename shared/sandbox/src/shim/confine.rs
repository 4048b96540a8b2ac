//! Dropping capabilities, and applying Landlock and seccomp.

use std::io;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use outrigger_trust::Access;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::BpfProgram;

use super::{OWN_PROGRAM, syscalls};
use crate::backend::is_root;
use crate::backend::mounts::is_virtual;
use crate::control::Rules;
use crate::grant::{self, Grant};

/// The first that can keep signals inside the sandbox. Linux 6.12 has it.
const WANTED: ABI = ABI::V6;

/// A sandbox that is built, for a child to enter.
pub(super) struct Cage {
    ruleset: RulesetCreated,
    filters: [BpfProgram; 2],
}

impl Cage {
    pub(super) fn new(rules: &Rules, own_program: bool) -> io::Result<Self> {
        let Rules { grants, has_sockets, interior } = rules;
        // Under `mxc`, mounts and namespaces do what the later versions of Landlock add.
        let later = match interior {
            Some(_) => CompatLevel::BestEffort,
            None => CompatLevel::HardRequirement,
        };
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(ABI::V1))
            .and_then(|it| it.set_compatibility(later).handle_access(AccessFs::from_all(WANTED)))
            .and_then(|it| it.scope(Scope::from_all(WANTED)))
            .and_then(Ruleset::create)
            .map_err(io::Error::other)?;
        let own = interior.iter().flat_map(|it| &it.own).filter(|grant| grant.path.exists());
        // The host's `/proc` and `/dev` may have what the sandbox's lack.
        let is_there =
            |it: &&Grant| interior.is_none() || !is_virtual(&it.path) || it.path.exists();
        for Grant { path, access } in grants.iter().filter(is_there).chain(own) {
            allow(&mut ruleset, grant::open(path)?, *access)?;
        }
        if own_program {
            let file =
                rustix::fs::open(OWN_PROGRAM, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            allow(&mut ruleset, file, Access::ReadOnly)?;
        }
        // Read-only mounts keep root from the system's modes, and nothing else does.
        let guards_metadata = is_root() && interior.is_none();
        let refusals =
            syscalls::refusals(*has_sockets, guards_metadata).map_err(io::Error::other)?;
        Ok(Self { ruleset, filters: [syscalls::unknown(), refusals] })
    }

    /// Confines the calling process for good.
    pub(super) fn enter(self) -> io::Result<()> {
        // With this set, not even root regains a capability at `exec`.
        rustix::thread::set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        rustix::thread::set_capabilities(None, sets)?;
        let status = self.ruleset.restrict_self().map_err(io::Error::other)?;
        if status.ruleset == RulesetStatus::NotEnforced {
            return Err(rustix::io::Errno::NOTSUP.into());
        }
        for filter in &self.filters {
            seccompiler::apply_filter(filter).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

fn allow(ruleset: &mut RulesetCreated, file: OwnedFd, access: Access) -> io::Result<()> {
    let mut rights = match access {
        Access::ReadOnly => AccessFs::from_read(WANTED),
        Access::ReadWrite => {
            AccessFs::from_all(WANTED) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
        }
    };
    if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
        rights &= AccessFs::from_file(WANTED);
    }
    ruleset.add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
    Ok(())
}
