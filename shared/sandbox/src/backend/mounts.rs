//! Translates a policy into the mounts of an `mxc` sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use outrigger_trust::Access;

use crate::Policy;
use crate::grant::Grant;
use crate::system::{self, is_virtual};

/// `mxc` mounts these by itself, each as a folder even where the host has a link into `/usr`.
pub(crate) const SYSTEM_ALIASES: [&str; 6] =
    ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// Maps each mount point to its access. `None` hides the path.
pub(crate) type Table = BTreeMap<PathBuf, Option<Access>>;

pub(super) fn unsupported_reason(policy: &Policy) -> Option<&'static str> {
    let is_unmountable = |Grant { path, .. }: &Grant| {
        path.parent().is_none() || (is_virtual(path) && !system::is_listed(path))
    };
    let has_two_names = |hidden: &Path| {
        SYSTEM_ALIASES.iter().flat_map(std::fs::canonicalize).any(|real| hidden.starts_with(real))
    };
    if policy.grants.iter().any(is_unmountable) {
        Some("`mxc` cannot grant `/` itself, a device or a part of `/proc`.")
    } else if policy.denied_in_grants().any(|path| is_virtual(path) || has_two_names(path)) {
        Some("`mxc` cannot deny one of the system's programs or libraries.")
    } else {
        None
    }
}

pub(crate) fn table(policy: &Policy) -> Table {
    let hidden: Vec<_> = policy.hidden().collect();
    // A grant does not reach below what is hidden inside it.
    let reaches = |grant: &Grant, path: &Path| {
        let is_cut_off = |at: &&Path| path.starts_with(at) && at.starts_with(&grant.path);
        path.starts_with(&grant.path) && !hidden.iter().any(is_cut_off)
    };
    let mut table = Table::new();
    for Grant { path, access } in &policy.grants {
        // MXC mounts all of `/etc` to be read, and Landlock says how much of it may be.
        let is_there = is_virtual(path)
            || (!policy.has_image && path.starts_with("/etc") && *access == Access::ReadOnly);
        // A deeper mount would override a wider grant, where Landlock takes their union.
        let covers =
            |wider: &Grant| wider.path != *path && wider.access >= *access && reaches(wider, path);
        if !is_there && !policy.grants.iter().any(covers) {
            let mounted = table.entry(path.clone()).or_default();
            *mounted = Some(*access).max(*mounted);
        }
    }
    let is_writable = |folder: &&Path| {
        policy
            .grants
            .iter()
            .any(|grant| grant.access == Access::ReadWrite && reaches(grant, folder))
    };
    for path in &hidden {
        // A mount cannot be renamed, so what is hidden cannot be moved to where it would not be.
        let movable = path.ancestors().skip(1).filter(is_writable);
        table.extend(movable.map(|folder| (folder.to_owned(), Some(Access::ReadWrite))));
        table.insert(path.to_path_buf(), None);
    }
    table
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn path() -> impl Strategy<Value = PathBuf> {
        "(/(a|b)){1,4}".prop_map(PathBuf::from)
    }

    #[test]
    fn a_denial_in_a_kept_folder_shows_no_more_of_the_nodes_home() {
        let denied = vec!["/u/node/kept/a/.env".into()];
        let mut policy = Policy { denied, ..Policy::closed("/u/node".into()) };
        policy.grant(["/u", "/u/node/kept/a"].map(|path| Grant::write(path.into())));
        let writable = Some(Access::ReadWrite);
        let expected = [
            ("/u", writable),
            ("/u/node", None),
            ("/u/node/kept/a", writable),
            ("/u/node/kept/a/.env", None),
        ];
        assert_eq!(
            table(&policy),
            Table::from(expected.map(|(path, access)| (path.into(), access)))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            cases: 2000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_deepest_mount_gives_what_the_policy_does_and_nothing_hidden_can_be_moved(
            grants in prop::collection::vec((path(), any::<bool>()), 0..5),
            denied in prop::collection::vec(path(), 0..3),
            at in path(),
        ) {
            let grant = |(path, writes)| if writes { Grant::write(path) } else { Grant::read(path) };
            let mut policy = Policy { denied, ..Policy::closed("/home".into()) };
            policy.grant(grants.iter().cloned().map(grant));
            let table = table(&policy);

            let is_denied = policy.denied.iter().any(|denied| at.starts_with(denied));
            let above = grants.into_iter().map(grant).filter(|grant| at.starts_with(&grant.path));
            let expected = above.map(|grant| grant.access).max().filter(|_| !is_denied);
            let seen = |at: &Path| at.ancestors().find_map(|at| table.get(at)).copied().flatten();
            prop_assert_eq!(seen(&at), expected);

            let holds_denied = policy.denied.iter().any(|denied| denied.starts_with(&at));
            let can_move = at.parent().and_then(seen) == Some(Access::ReadWrite);
            prop_assert!(!holds_denied || !can_move || table.contains_key(&at));
        }
    }
}
