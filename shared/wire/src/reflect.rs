//! The API's own descriptors.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use serde::ser::Error;
use serde_json::Value;

/// The encoded `FileDescriptorSet` of `outrigger.v1` and its imports.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// The descriptors without their comments, which would take most of a pool's memory.
const BARE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bare-descriptors.bin"));

#[expect(clippy::expect_used, reason = "the build made these bytes, and every test reads them")]
pub(crate) static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(BARE).expect("valid descriptors"));

/// The RPC of `outrigger.v1` that a request path (`/package.Service/Method`) names.
pub fn method(path: &str) -> Option<MethodDescriptor> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    POOL.get_service_by_name(service)?.methods().find(|candidate| candidate.name() == method)
}

/// A message of `outrigger.v1` in protobuf's JSON form.
pub fn to_json<M: prost::Name>(message: &M) -> serde_json::Result<Value> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic.transcode_from(message).map_err(Error::custom)?;
    serde_json::to_value(dynamic)
}

/// Reads protobuf's JSON form.
pub fn from_json<M: prost::Name + Default>(value: Value) -> serde_json::Result<M> {
    DynamicMessage::deserialize(descriptor::<M>()?, value)?.transcode_to().map_err(Error::custom)
}

fn descriptor<M: prost::Name>() -> serde_json::Result<MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name()).ok_or_else(|| Error::custom("not of this API"))
}
