//! What a client has set up in its session, remembered so that a new session can be given the same.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::message::{self, INITIALIZE, Members};

pub(super) const INITIALIZED: &str = "notifications/initialized";
/// The lists whose changes a server may announce.
pub(super) const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
const SET_LEVEL: &str = "logging/setLevel";
const SUBSCRIBE: &str = "resources/subscribe";
const UNSUBSCRIBE: &str = "resources/unsubscribe";
/// Further subscriptions, and those to longer URIs, are not restored.
const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_URI_BYTES: usize = 8192;

#[derive(Default)]
pub(super) struct SessionSetup {
    /// The client's `initialize`, changed to ask for the revision that was agreed.
    initialize: Option<String>,
    /// The client's `notifications/initialized`.
    pub(super) initialized: Option<Bytes>,
    /// The lists for which the server declared `listChanged` to the client.
    changing_lists: Vec<&'static str>,
    log_level: Option<String>,
    subscriptions: BTreeSet<String>,
}

impl SessionSetup {
    pub(super) fn has_handshake(&self) -> bool {
        self.initialize.is_some()
    }

    /// Whether requests of this method set anything up.
    pub(super) fn is_changed_by(method: &str) -> bool {
        matches!(method, INITIALIZE | SET_LEVEL | SUBSCRIBE | UNSUBSCRIBE)
    }

    /// Records a request that has succeeded.
    pub(super) fn record(&mut self, request: &str, result: &Members<'_>) {
        let members = Members::of(request);
        let params = members.inner("params");
        match (members.text("method").unwrap_or_default().as_str(), params.text("uri")) {
            (INITIALIZE, _) => {
                let revision = params.raw("protocolVersion").zip(result.raw("protocolVersion"));
                self.initialize = Some(message::splice(request, revision));
                let capabilities = result.inner("capabilities");
                let may_change =
                    |list: &&str| capabilities.inner(list).raw("listChanged") == Some("true");
                self.changing_lists = LISTS.into_iter().filter(may_change).collect();
            }
            (SET_LEVEL, _) => self.log_level = params.text("level"),
            (SUBSCRIBE, Some(uri)) => {
                if self.subscriptions.len() < MAX_SUBSCRIPTIONS && uri.len() <= MAX_URI_BYTES {
                    self.subscriptions.insert(uri);
                } else {
                    tracing::warn!("a subscription will not be restored if its session is lost");
                }
            }
            (UNSUBSCRIBE, Some(uri)) => {
                self.subscriptions.remove(&uri);
            }
            _ => {}
        }
    }

    /// The client's `initialize`, under another id.
    pub(super) fn initialize(&self, id: &str) -> Option<Bytes> {
        let request = self.initialize.as_deref()?;
        Some(message::splice(request, [(Members::of(request).asks()?, id)]).into())
    }

    /// The method and parameters of each request that restores something.
    pub(super) fn requests(&self) -> Vec<(&'static str, Value)> {
        let level = self.log_level.iter().map(|level| (SET_LEVEL, json!({"level": level})));
        level.chain(self.subscriptions.iter().map(|uri| (SUBSCRIBE, json!({"uri": uri})))).collect()
    }

    /// The notifications that the client may have missed.
    pub(super) fn possible_changes(&self) -> Vec<Bytes> {
        let uris = self.subscriptions.iter().map(String::as_str);
        change_notifications(self.changing_lists.iter().copied(), uris, &json!({}))
    }
}

/// Notifications that these lists and resources have changed. Each has at least `params`.
pub(super) fn change_notifications<'a>(
    lists: impl Iterator<Item = &'a str>,
    uris: impl Iterator<Item = &'a str>,
    params: &Value,
) -> Vec<Bytes> {
    let notification = |method: &str, params: &Value| {
        Bytes::from(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string())
    };
    let lists =
        lists.map(|list| notification(&format!("notifications/{list}/list_changed"), params));
    let resources = uris.map(|uri| {
        let mut params = params.clone();
        params["uri"] = uri.into();
        notification("notifications/resources/updated", &params)
    });
    lists.chain(resources).collect()
}
