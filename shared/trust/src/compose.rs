//! A profile with its bases, and the revision that names the result.

use std::collections::HashMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::profile::BASES;
use crate::{Profile, Trust};

const MAX_DEPTH: usize = 32;

/// A profile merged with all of its bases.
#[derive(Clone, Debug)]
pub struct Composed {
    /// `v1:` and a SHA-256, the same on every machine and for any spelling of the files.
    pub revision: String,
    pub trust: Trust,
}

/// Why a profile could not be composed.
#[derive(Debug, thiserror::Error)]
pub enum ComposeError<E> {
    #[error(transparent)]
    Lookup(E),
    #[error("the bases of `{0}` form a cycle, or are more than 32 deep")]
    Cycle(String),
    #[error("a member has no canonical form")]
    Canonical(#[from] serde_json::Error),
}

/// Composes the profile `name`, asking `lookup` once for it and for each base.
pub fn compose<E>(
    name: &str,
    lookup: impl Fn(&str) -> Result<Profile, E>,
) -> Result<Composed, ComposeError<E>> {
    Composer { lookup, done: HashMap::new() }.compose(name, MAX_DEPTH)
}

struct Composer<L> {
    lookup: L,
    /// `None` while a profile's bases are being composed.
    done: HashMap<String, Option<Composed>>,
}

impl<E, L: Fn(&str) -> Result<Profile, E>> Composer<L> {
    fn compose(&mut self, name: &str, depth: usize) -> Result<Composed, ComposeError<E>> {
        let cycle = || ComposeError::Cycle(name.into());
        if let Some(seen) = self.done.get(name) {
            return seen.clone().ok_or_else(cycle);
        }
        let depth = depth.checked_sub(1).ok_or_else(cycle)?;
        self.done.insert(name.into(), None);

        let Profile { mut written, bases, rules } =
            (self.lookup)(name).map_err(ComposeError::Lookup)?;
        let mut trust = Trust::default();
        let mut hashed_bases = Vec::new();
        for base in &bases {
            let base = self.compose(base, depth)?;
            hashed_bases
                .push(json!({"inheritance-mode": "restrictive", "revision": base.revision}));
            trust.restrict(base.trust);
        }
        if let Some(listed) = written.get_mut(BASES) {
            *listed = Value::from(hashed_bases);
        }
        let canonical = serde_json_canonicalizer::to_vec(&written)?;
        let revision = format!("v1:{}", hex::encode(Sha256::digest(canonical)));
        trust.layers.insert(revision.clone(), rules);

        let composed = Composed { revision, trust };
        self.done.insert(name.into(), Some(composed.clone()));
        Ok(composed)
    }
}
