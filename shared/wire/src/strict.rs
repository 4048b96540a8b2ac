//! Strict decoding: prost drops what it does not know, so requests are checked before it runs.

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{Kind, MessageDescriptor};

/// How deeply messages may nest.
const DEPTH: usize = 32;

/// Why a request is refused. Its text holds only numbers and names from our own descriptors.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("field {number} of {message} is unknown")]
    UnknownField { message: String, number: u32 },
    #[error("{number} is not a value of {name}")]
    UnknownValue { name: String, number: u64 },
    #[error("the message is malformed")]
    Malformed,
}

impl From<prost::DecodeError> for Violation {
    fn from(_: prost::DecodeError) -> Self {
        Self::Malformed
    }
}

/// Checks that `bytes` hold nothing that `message` does not declare, at any depth.
pub fn check(message: &MessageDescriptor, bytes: &[u8]) -> Result<(), Violation> {
    walk(message, bytes, DEPTH)
}

fn walk(message: &MessageDescriptor, mut bytes: &[u8], depth: usize) -> Result<(), Violation> {
    let depth = depth.checked_sub(1).ok_or(Violation::Malformed)?;
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes)?;
        let field = message.get_field(number).ok_or_else(|| Violation::UnknownField {
            message: message.full_name().into(),
            number,
        })?;
        let kind = field.kind();
        if wire_type == WireType::LengthDelimited && field.is_packed() {
            let mut values = delimited(&mut bytes)?;
            while !values.is_empty() {
                value(&kind, &mut values, depth)?;
            }
        } else if wire_type == kind.wire_type() {
            value(&kind, &mut bytes, depth)?;
        } else {
            return Err(Violation::Malformed);
        }
    }
    Ok(())
}

fn value(kind: &Kind, bytes: &mut &[u8], depth: usize) -> Result<(), Violation> {
    match (kind, kind.wire_type()) {
        (Kind::Message(inner), _) => walk(inner, delimited(bytes)?, depth),
        (Kind::String, _) => match str::from_utf8(delimited(bytes)?) {
            Ok(_) => Ok(()),
            Err(_) => Err(Violation::Malformed),
        },
        (Kind::Enum(values), _) => {
            let number = decode_varint(bytes)?;
            match i32::try_from(number).ok().and_then(|number| values.get_value(number)) {
                Some(_) => Ok(()),
                None => Err(Violation::UnknownValue { name: values.full_name().into(), number }),
            }
        }
        (_, WireType::Varint) => Ok(decode_varint(bytes).map(drop)?),
        (_, WireType::ThirtyTwoBit) => take(bytes, 4).map(drop),
        (_, WireType::SixtyFourBit) => take(bytes, 8).map(drop),
        _ => delimited(bytes).map(drop),
    }
}

fn delimited<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Violation> {
    let length = usize::try_from(decode_varint(bytes)?).map_err(|_| Violation::Malformed)?;
    take(bytes, length)
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Violation> {
    bytes.split_off(..length).ok_or(Violation::Malformed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::encoding::bytes::encode as encode_bytes;
    use prost::{Message, Name};

    use super::*;
    use crate::v1;

    fn checked<M: Name>(bytes: &[u8]) -> Result<(), Violation> {
        check(&crate::reflect::POOL.get_message_by_name(&M::full_name()).unwrap(), bytes)
    }

    fn field(number: u32, content: Vec<u8>) -> Vec<u8> {
        let mut out = Vec::new();
        encode_bytes(number, &content, &mut out);
        out
    }

    #[test]
    fn a_field_smuggled_into_a_nested_message_is_named() {
        let request = field(1, field(1, field(5, field(99, b"policy".to_vec()))));
        assert!(v1::LaunchRequest::decode(&*request).is_ok(), "prost alone lets it through");
        assert_eq!(
            checked::<v1::LaunchRequest>(&request),
            Err(Violation::UnknownField {
                message: "outrigger.v1.TrustReference".into(),
                number: 99
            })
        );
    }

    #[test]
    fn an_unknown_enum_value_is_refused() {
        let request = v1::AttachRequest { intent: 40, ..Default::default() }.encode_to_vec();
        assert!(matches!(
            checked::<v1::AttachRequest>(&request),
            Err(Violation::UnknownValue { number: 40, .. })
        ));
    }

    #[test]
    fn endless_nesting_is_refused() {
        let nested = (0..100).fold(Vec::new(), |inner, _| field(4, field(4, inner)));
        assert_eq!(checked::<v1::ContentPart>(&nested), Err(Violation::Malformed));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn what_prost_writes_passes(text: String, key: String, flag: bool, approvals in 0..4) {
            let request = v1::CreateSessionRequest {
                source: Some(v1::create_session_request::Source::Manifest(text.clone())),
                parameter_values: [(key, text)].into(),
                continue_in_background: flag,
                approvals,
                ..Default::default()
            };
            prop_assert_eq!(checked::<v1::CreateSessionRequest>(&request.encode_to_vec()), Ok(()));
        }

        #[test]
        fn what_passes_prost_can_read(bytes in prop::collection::vec(0u8..56, 0..8)) {
            if checked::<v1::MutateRequest>(&bytes).is_ok() {
                prop_assert!(v1::MutateRequest::decode(&*bytes).is_ok());
            }
        }
    }
}
