//! What some lists of revocations say together.

use std::collections::BTreeMap;
use std::sync::Arc;

use outrigger_wire::v1::{Revocation, RevocationList, SignedRevocations};
use prost::{DecodeError, Message};
use sha2::{Digest, Sha256};

#[derive(Clone)]
struct List {
    number: u64,
    names: BTreeMap<String, String>,
    signed: SignedRevocations,
}

fn covers(all: &BTreeMap<String, String>, some: &BTreeMap<String, String>) -> bool {
    some.keys().all(|id| all.contains_key(id))
}

/// The union of some lists of revocations, whose signatures have been checked.
#[derive(Default)]
pub struct Revoked {
    /// The highest number of any list. It is 0 until a machine is revoked.
    pub number: u64,
    /// Each machine's name, by its id.
    pub names: BTreeMap<String, String>,
    /// A hash that is equal wherever the same machines are revoked.
    pub(crate) digest: u64,
    /// No list covers another. There are two only after the CA's machine was restored from a
    /// backup.
    lists: Vec<List>,
}

impl Revoked {
    /// Returns the bytes that the CA signs for an encoded list. No certificate has this prefix.
    pub fn signed_bytes(list: &[u8]) -> Vec<u8> {
        [b"outrigger revocations 1\n", list].concat()
    }

    pub(super) fn decode(lists: Vec<SignedRevocations>) -> Result<Self, DecodeError> {
        let decode = |signed: SignedRevocations| {
            let RevocationList { number, revocations } = Message::decode(signed.list.clone())?;
            let names =
                revocations.into_iter().map(|entry| (entry.machine_id, entry.name)).collect();
            Ok(List { number, names, signed })
        };
        lists.into_iter().map(decode).collect::<Result<_, _>>().map(Self::of)
    }

    fn of(mut lists: Vec<List>) -> Self {
        lists.sort_by_key(|list| (list.names.len(), list.number, list.signed.list.clone()));
        let mut all = Self::default();
        for list in lists.into_iter().rev() {
            if !all.lists.iter().any(|kept| covers(&kept.names, &list.names)) {
                all.number = all.number.max(list.number);
                all.names.extend(list.names.clone());
                all.lists.push(list);
            }
        }
        let hash =
            |id: &String| Sha256::digest(id).first_chunk().copied().map_or(0, u64::from_be_bytes);
        all.digest = all.names.keys().map(hash).fold(0, u64::wrapping_add);
        all
    }

    /// Returns the union with `others`, which is the same `Arc` if they add nothing. A list
    /// with the same entries and a higher number is from a new CA, and takes the old one's place.
    pub(super) fn with(self: &Arc<Self>, others: &Self) -> Arc<Self> {
        if covers(&self.names, &others.names)
            && (others.number <= self.number || others.names.len() < self.names.len())
        {
            return self.clone();
        }
        Arc::new(Self::of([&self.lists[..], &others.lists].concat()))
    }

    /// Returns the union of the lists that pass.
    pub(super) fn only(&self, passes: impl Fn(&SignedRevocations) -> bool) -> Arc<Self> {
        Arc::new(Self::of(self.lists.iter().filter(|list| passes(&list.signed)).cloned().collect()))
    }

    /// Returns the signed lists, to send to a peer.
    pub fn signed(&self) -> Vec<SignedRevocations> {
        self.lists.iter().map(|list| list.signed.clone()).collect()
    }

    /// Finds the entry of the machine with this id or name.
    pub fn find(&self, id_or_name: &str) -> Option<Revocation> {
        let is_it = |(id, name): &(&String, &String)| {
            id.eq_ignore_ascii_case(id_or_name) || name.eq_ignore_ascii_case(id_or_name)
        };
        let (id, name) = self.names.iter().find(is_it)?;
        Some(Revocation { machine_id: id.clone(), name: name.clone() })
    }
}
