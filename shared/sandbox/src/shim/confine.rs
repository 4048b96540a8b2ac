//! Dropping capabilities, and applying Landlock and seccomp.

use std::io;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use outrigger_trust::Access;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::BpfProgram;

use super::syscalls;
use crate::backend::OWN_PROGRAM;
use crate::grant::Grant;

/// The first that can keep signals inside the sandbox. Linux 6.12 has it.
const REQUIRED: ABI = ABI::V6;

/// A sandbox that is built, for a child to enter.
pub(super) struct Cage {
    ruleset: RulesetCreated,
    filters: [BpfProgram; 2],
}

impl Cage {
    pub(super) fn new(grants: &[Grant], network: bool, own_program: bool) -> io::Result<Self> {
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(REQUIRED))
            .and_then(|ruleset| ruleset.scope(Scope::from_all(REQUIRED)))
            .and_then(Ruleset::create)
            .map_err(io::Error::other)?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        for Grant { path, access } in grants {
            // The compiler resolved every link, so one that is here now was swapped in since.
            let file =
                rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
                    .map_err(|error| {
                        io::Error::other(format!("granting {}: {error}", path.display()))
                    })?;
            allow(&mut ruleset, file, *access)?;
        }
        if own_program {
            let file = rustix::fs::open(OWN_PROGRAM, flags, Mode::empty())?;
            allow(&mut ruleset, file, Access::ReadOnly)?;
        }
        let is_root = rustix::process::geteuid().is_root();
        let refusals = syscalls::refusals(network, is_root).map_err(io::Error::other)?;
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
        if status.ruleset != RulesetStatus::FullyEnforced {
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
        Access::ReadOnly => AccessFs::from_read(REQUIRED),
        Access::ReadWrite => {
            AccessFs::from_all(REQUIRED) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
        }
    };
    if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
        rights &= AccessFs::from_file(REQUIRED);
    }
    ruleset.add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
    Ok(())
}
