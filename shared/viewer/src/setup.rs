//! The first run: choosing a provider, its key and a model, which the machine then remembers.

use std::fmt;

use async_trait::async_trait;
use outrigger_manifest::Inputs;
use outrigger_wire::Error;

/// A provider, and what this machine has for it.
#[derive(Clone, Debug, PartialEq)]
pub struct ProviderChoice {
    pub name: &'static str,
    /// The secret or variable that holds the key for the provider's own endpoint.
    pub key_name: Option<&'static str>,
    /// Whether there is a key here for `endpoint`.
    pub has_key: bool,
    /// Whether `endpoint` is known to need a key, and there is none here.
    pub needs_key: bool,
    /// The endpoint that was remembered, or else the provider's. With neither, it must be asked for.
    pub endpoint: Option<String>,
}

/// What a person has entered to reach a provider.
#[derive(Clone, Default)]
pub struct ProviderAccess {
    pub provider: String,
    /// If it is empty, the endpoint stays as it is.
    pub endpoint: String,
    /// If it is empty, the key that is stored for the endpoint is used, if there is one.
    pub key: String,
}

impl fmt::Debug for ProviderAccess {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut shown = formatter.debug_struct("ProviderAccess");
        shown.field("provider", &self.provider).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OfferedModel {
    pub id: String,
    /// In tokens, if the endpoint states it.
    pub context_window: Option<u32>,
}

/// A machine's keys and its choice of a model. The node implements it, and viewers call it.
#[async_trait]
pub trait ModelSetup: Send + Sync {
    fn providers(&self) -> Result<Vec<ProviderChoice>, Error>;

    /// Asks the endpoint for its models, and stores nothing. A refused key is `Unauthorized`.
    async fn models(&self, access: &ProviderAccess) -> Result<Vec<OfferedModel>, Error>;

    /// Stores the key, the endpoint and the default model, but only if the endpoint answers to the
    /// key. Returns `PROVIDER/ID`. The model need not be one that the endpoint lists.
    async fn remember(&self, access: &ProviderAccess, model_id: &str) -> Result<String, Error>;

    /// Adds what was remembered and is not given: the model, and its provider's endpoint and key.
    fn apply_defaults(&self, inputs: &mut Inputs) -> Result<(), Error>;
}
