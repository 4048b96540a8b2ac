//! The text that `invite` prints and `join` reads.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use outrigger_wire::{Code, Error, Operation};
use prost::Message;
use sha2::{Digest, Sha256};

const PREFIX: &str = "outrigger1-";
/// The checksum distinguishes a truncated or mistyped token from one that is refused.
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct Token {
    /// The address of the CA's machine. It is empty if only a hub reaches that machine.
    #[prost(string, tag = 1)]
    pub(crate) address: String,
    /// The id of the CA's machine.
    #[prost(string, tag = 2)]
    pub(crate) machine_id: String,
    #[prost(bytes, tag = 3)]
    pub(crate) ca_fingerprint: Vec<u8>,
    /// The seed of the key that signs the enrolment request.
    #[prost(bytes, tag = 4)]
    pub(crate) seed: Vec<u8>,
    /// The hubs at which the CA's machine listens.
    #[prost(string, repeated, tag = 5)]
    pub(crate) founder_hub_urls: Vec<String>,
    /// The hub at which the new machine should listen. It may be empty.
    #[prost(string, tag = 6)]
    pub(crate) hub_url: String,
    #[prost(bool, tag = 7)]
    pub(crate) has_outside_ca: bool,
    /// The mesh's id, in a token with which a machine rejoins. Its CA may have changed since.
    #[prost(string, tag = 8)]
    pub(crate) rejoined_mesh: String,
    #[prost(bool, tag = 9)]
    pub(crate) is_for_pool: bool,
}

impl Token {
    pub(crate) fn print(&self) -> String {
        let mut bytes = self.encode_to_vec();
        bytes.extend_from_slice(&Sha256::digest(&bytes)[..CHECKSUM_BYTES]);
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }

    /// White space is skipped, since mail and terminals wrap long lines.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let read = || {
            let text: String = text.split_whitespace().collect();
            let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
            let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
            Sha256::digest(body).starts_with(checksum).then(|| Self::decode(body).ok())?
        };
        read().ok_or_else(malformed)
    }
}

pub(crate) fn malformed() -> Error {
    let message = "That is not a whole invitation. Copy all that `outrigger invite` printed.";
    Operation::Mesh.error(Code::InvalidRequest, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_wrapped_token_is_read_and_a_cut_one_is_not(
            address: String,
            seed: Vec<u8>,
            cut: prop::sample::Index,
        ) {
            let token = Token { address, seed, ..Default::default() };
            let text = token.print();
            let (start, end) = text.split_at(cut.index(text.len()));
            let wrapped = format!(" {start}\r\n{end}\n");
            prop_assert!(Token::parse(&wrapped).unwrap() == token);
            prop_assert!(Token::parse(start).is_err());
        }
    }
}
