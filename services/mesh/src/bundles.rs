//! The chain of trust bundles, by which a machine learns of a new CA.
//!
//! Each bundle names the key that signs the next. Only the CA's machine has that key, which is not the
//! CA's own, and is replaced at each use. So neither a CA's key nor an old backup can extend the chain.

use std::{fs, io};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use bytes::Bytes;
use outrigger_transport::{IdentityFolder, files};
use outrigger_wire::v1::{SignedBundle, TrustBundle};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::authority::NewCa;

/// There is one for each renewal of the CA's machine, so whoever is further behind has expired.
const KEPT_BUNDLES: usize = 64;

/// The seed of an Ed25519 key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Seed(#[serde(with = "hex")] [u8; 32]);

impl Seed {
    pub(crate) fn generate() -> io::Result<Self> {
        aws_lc_rs::rand::generate(&aws_lc_rs::rand::SystemRandom::new())
            .map(|random| Self(random.expose()))
            .map_err(io::Error::other)
    }

    fn pair(&self) -> io::Result<Ed25519KeyPair> {
        Ed25519KeyPair::from_seed_unchecked(&self.0).map_err(io::Error::other)
    }

    pub(crate) fn public_key(&self) -> io::Result<Bytes> {
        Ok(Bytes::copy_from_slice(self.pair()?.public_key().as_ref()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredBundle {
    #[serde(with = "hex")]
    bundle: Vec<u8>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl StoredBundle {
    /// A link is decoded before it is kept.
    fn bundle(&self) -> TrustBundle {
        TrustBundle::decode(&*self.bundle).unwrap_or_default()
    }
}

/// `trust-bundles.json`. Each step of a rotation is one write of it, from which the other files follow.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Chain {
    links: Vec<StoredBundle>,
    /// The key that signs the next bundle, on the machine that holds the CA or is about to.
    pub(crate) seed: Option<Seed>,
    /// The CA that this machine has made, until its key is in its place.
    pub(crate) next_ca: Option<NewCa>,
}

impl Chain {
    /// A home has no bundle until it has first asked the CA's machine.
    pub(crate) fn read(folder: &IdentityFolder) -> io::Result<Self> {
        match fs::read(folder.bundles_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => Ok(serde_json::from_slice(&read?)?),
        }
    }

    pub(crate) fn write(&mut self, folder: &IdentityFolder) -> io::Result<()> {
        self.links.drain(..self.links.len().saturating_sub(KEPT_BUNDLES));
        files::replace(&folder.bundles_file(), serde_json::to_vec(self)?)
    }

    pub(crate) fn newest(&self) -> Option<TrustBundle> {
        self.links.last().map(StoredBundle::bundle)
    }

    /// Signs the next bundle. Unless that names another machine's key, it gets a new one of ours.
    pub(crate) fn append(
        &mut self,
        mut bundle: TrustBundle,
        others_key: Option<Bytes>,
    ) -> io::Result<()> {
        let signer = self.seed.take();
        bundle.next_key = match others_key {
            Some(key) => key,
            None => self.seed.insert(Seed::generate()?).public_key()?,
        };
        let bundle = bundle.encode_to_vec();
        let signature = match signer {
            Some(seed) => seed.pair()?.sign(&bundle).as_ref().to_vec(),
            None if self.links.is_empty() => Vec::new(),
            None => return Err(io::Error::other("this machine has no key for the next bundle")),
        };
        self.links.push(StoredBundle { bundle, signature });
        Ok(())
    }

    /// Returns the bundle that names this key, and those after it. For no key, the latter start at the
    /// last bundle with one CA.
    pub(crate) fn after(&self, key: &[u8]) -> (Option<TrustBundle>, Vec<SignedBundle>) {
        let known = self.links.iter().rposition(|link| link.bundle().next_key == key);
        let start = match known {
            None if key.is_empty() => {
                self.links.iter().rposition(|link| link.bundle().ca_pems.len() == 1)
            }
            _ => known.map(|index| index + 1),
        };
        let signed = |link: &StoredBundle| SignedBundle {
            bundle: link.bundle.clone().into(),
            signature: link.signature.clone().into(),
        };
        let later = &self.links[start.unwrap_or(self.links.len())..];
        (known.map(|index| self.links[index].bundle()), later.iter().map(signed).collect())
    }

    /// Adds a bundle that follows the newest. A first one may name only `trusted`, the home's own CA.
    pub(crate) fn accept(&mut self, signed: SignedBundle, trusted: &str) -> io::Result<()> {
        let bundle = TrustBundle::decode(signed.bundle.clone())?;
        let follows = match self.newest() {
            Some(newest) => UnparsedPublicKey::new(&ED25519, newest.next_key)
                .verify(&signed.bundle, &signed.signature)
                .is_ok(),
            None => bundle.ca_pems == [trusted],
        };
        if !follows {
            return Err(io::Error::other("the bundle is not signed by the key on record"));
        }
        self.links.push(StoredBundle {
            bundle: signed.bundle.into(),
            signature: signed.signature.into(),
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(chain: &mut Chain, cas: &[&str]) {
        let ca_pems = cas.iter().map(ToString::to_string).collect();
        chain.append(TrustBundle { ca_pems, ..Default::default() }, None).unwrap();
    }

    fn follow(member: &mut Chain, holder: &Chain) -> io::Result<()> {
        let (_, later) = holder.after(&member.newest().unwrap_or_default().next_key);
        later.into_iter().try_for_each(|bundle| member.accept(bundle, "old"))
    }

    #[test]
    fn a_stored_chain_is_read_whole_and_can_be_followed() {
        let stored = include_str!("../../../tests/fixtures/trust-bundles-1.json").trim_end();
        let chain: Chain = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&chain).unwrap(), stored);
        let (mut member, ca) = (Chain::default(), chain.links[0].bundle().ca_pems.concat());
        for link in &chain.links {
            let signed = SignedBundle {
                bundle: link.bundle.clone().into(),
                signature: link.signature.clone().into(),
            };
            member.accept(signed, &ca).unwrap();
        }
        assert_eq!((chain.links.len(), member.newest().unwrap().ca_pems.len()), (5, 1));
    }

    #[test]
    fn a_member_follows_the_holder_and_neither_a_stranger_nor_a_backup() {
        let [mut holder, mut member, mut stranger] = [(); 3].map(|()| Chain::default());
        append(&mut holder, &["old"]);
        let mut backup: Chain =
            serde_json::from_slice(&serde_json::to_vec(&holder).unwrap()).unwrap();
        append(&mut holder, &["old"]);
        follow(&mut member, &holder).unwrap();

        append(&mut stranger, &["theirs"]);
        append(&mut backup, &["theirs"]);
        for forger in [&stranger, &backup] {
            let forged = forger.after(&[]).1.remove(0);
            assert!(member.accept(forged.clone(), "old").is_err());
            assert!(Chain::default().accept(forged, "old").is_err());
        }

        append(&mut holder, &["old", "new"]);
        append(&mut holder, &["new", "old"]);
        for chain in [&mut member, &mut Chain::default()] {
            follow(chain, &holder).unwrap();
            assert_eq!(chain.newest().unwrap().ca_pems, ["new", "old"]);
        }
        let replayed = holder.after(&[]).1.remove(1);
        assert!(member.accept(replayed, "old").is_err());
    }
}
