//! Access to a file, or to a folder and all below it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use outrigger_trust::Access;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::{Deserialize, Serialize};

/// `path` is absolute and holds no link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grant {
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
}

impl Grant {
    pub(crate) fn read(path: PathBuf) -> Self {
        Self { path, access: Access::ReadOnly }
    }

    pub(crate) fn write(path: PathBuf) -> Self {
        Self { path, access: Access::ReadWrite }
    }
}

/// Opens a granted path. The compiler resolved every link, so one that is there now was swapped in.
pub(crate) fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .map_err(|error| io::Error::other(format!("granting {}: {error}", path.display())))
}

/// Returns what both lists grant.
pub(crate) fn intersect(left: &[Grant], right: &[Grant]) -> Vec<Grant> {
    let mut both = Vec::new();
    for (a, b) in left.iter().flat_map(|a| right.iter().map(move |b| (a, b))) {
        let inner = match (a.path.starts_with(&b.path), b.path.starts_with(&a.path)) {
            (true, _) => a,
            (_, true) => b,
            _ => continue,
        };
        both.push(Grant { path: inner.path.clone(), access: a.access.min(b.access) });
    }
    both.sort_by(|a, b| (&a.path, b.access).cmp(&(&b.path, a.access)));
    both.dedup_by(|weaker, kept| weaker.path == kept.path);
    both
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn access(grants: &[Grant], path: &Path) -> Option<Access> {
        grants.iter().filter(|grant| path.starts_with(&grant.path)).map(|grant| grant.access).max()
    }

    fn path() -> impl Strategy<Value = PathBuf> {
        "(/(a|b|ab)){1,3}".prop_map(PathBuf::from)
    }

    fn grants() -> impl Strategy<Value = Vec<Grant>> {
        let grant = prop_oneof![path().prop_map(Grant::read), path().prop_map(Grant::write)];
        prop::collection::vec(grant, 0..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_intersection_gives_the_lesser_access(a in grants(), b in grants(), at in path()) {
            prop_assert_eq!(access(&intersect(&a, &b), &at), access(&a, &at).min(access(&b, &at)));
        }
    }
}
