//! What a provider wants back with a step: thinking, signatures, encrypted reasoning, and where each
//! stood among the text and the calls. It is stored as the item's `provider_data`, so its JSON form
//! is a file format. Data in any other form is left out of requests.

use outrigger_manifest::{Model, Provider, Wire};
use outrigger_wire::v1::HistoryItem;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// Members that the provider attached to a text or a call, and that are replayed with it.
pub(super) type Extra = Map<String, Value>;

#[derive(Serialize, Deserialize)]
pub(super) struct Replay {
    /// A digest of the provider, the endpoint and the model. The data is sent to no other origin.
    pub(super) origin: String,
    pub(super) wire: Wire,
    /// A digest of the request that the step answered, where its thinking is bound to that.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) prefix: String,
    pub(super) slots: Vec<Slot>,
}

/// One part of the answer, in the provider's order.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Slot {
    /// A value that is replayed unchanged.
    Opaque(Value),
    /// A byte range of the item's text.
    Text {
        start: usize,
        end: usize,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        extra: Extra,
    },
    /// The item's next call.
    Call(Extra),
}

impl Replay {
    /// The item's replay, if it is from this origin.
    pub(super) fn of(item: &HistoryItem, origin: &str) -> Option<Self> {
        serde_json::from_slice::<Self>(&item.provider_data)
            .ok()
            .filter(|replay| replay.origin == origin)
    }
}

pub(super) fn origin(model: &Model) -> String {
    let provider = match model.provider {
        Ok(Provider::Api(api)) => api.name,
        _ => "",
    };
    let endpoint = model.endpoint.as_deref().unwrap_or_default();
    digest(Sha256::new_with_prefix([provider, endpoint, &model.wire_name].join("\n")))
}

pub(super) fn digest(hasher: Sha256) -> String {
    hex::encode(&hasher.finalize()[..16])
}
