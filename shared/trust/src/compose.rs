//! Merges a profile with its bases, and computes the revision that names the result.

use std::collections::HashMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::profile::BASES;
use crate::{Profile, Trust};

const MAX_DEPTH: usize = 32;
/// A base counts each time that it is reached, since each call is checked against it so often.
const MAX_PARTS: usize = 256;

/// A profile merged with all of its bases.
#[derive(Clone, Debug)]
pub struct Composed {
    /// `v1:` and a SHA-256, the same on every machine and for any spelling of the files.
    pub revision: String,
    pub trust: Trust,
    parts: usize,
}

/// Why a profile could not be composed.
#[derive(Debug, thiserror::Error)]
pub enum ComposeError<E> {
    #[error(transparent)]
    Lookup(E),
    #[error("the bases of `{0}` form a cycle, are more than 32 deep, or are more than 256 in all")]
    Cycle(String),
    #[error("a member has no canonical form")]
    Canonical(#[from] serde_json::Error),
}

/// Composes the profile `name`, asking `lookup` once for it and for each base. The bases are
/// merged in, one after another, in the order in which they are listed.
pub fn compose<E>(
    name: &str,
    lookup: impl Fn(&str) -> Result<Profile, E>,
) -> Result<Composed, ComposeError<E>> {
    Composer { lookup, done: HashMap::new() }.compose(name, MAX_DEPTH)
}

struct Composer<L> {
    lookup: L,
    /// An entry is `None` while that profile's bases are being composed.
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

        let Profile { mut written, bases, own: mut trust, .. } =
            (self.lookup)(name).map_err(ComposeError::Lookup)?;
        let mut hashed_bases = Vec::new();
        let mut parts = 1;
        for (base, mode) in bases {
            let base = self.compose(&base, depth)?;
            parts += base.parts;
            if parts > MAX_PARTS {
                return Err(cycle());
            }
            hashed_bases.push(json!({"inheritance-mode": mode, "revision": base.revision}));
            trust.merge(mode, base.trust);
        }
        if let Some(listed) = written.get_mut(BASES) {
            *listed = Value::from(hashed_bases);
        }
        let canonical = serde_json_canonicalizer::to_vec(&written)?;
        let revision = format!("v1:{}", hex::encode(Sha256::digest(canonical)));

        let composed = Composed { revision, trust, parts };
        self.done.insert(name.into(), Some(composed.clone()));
        Ok(composed)
    }
}
