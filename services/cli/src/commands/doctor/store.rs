//! Whether the store can be used.

use serde_json::Value;

use crate::home::Home;

/// `None` for a home that has no store. A status of `failed` must fail the command.
pub(super) async fn check(_: &Home) -> Option<Value> {
    None
}
