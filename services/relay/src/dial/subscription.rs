//! `subscriptions/listen`, which takes the place of the GET stream from revision 2026-07-28 on.

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Connection;
use super::backoff::Backoff;
use super::exchange::Exchange;
use super::failure::Failure;
use super::setup::{LISTS, change_notifications};

const LISTEN: &str = "subscriptions/listen";
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

impl Connection<'_> {
    /// Opens an acknowledged subscription again whenever its stream is lost, until the server
    /// answers it. Listening runs nothing, so it is safe to repeat. Any other request keeps the
    /// `outcome` that it has.
    pub(super) async fn keep_subscribed(
        &self,
        exchange: &mut Exchange,
        mut outcome: Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut backoff = Backoff::new();
        while exchange.is_acknowledged {
            match outcome {
                Ok(()) | Err(Failure::Unauthorized(_) | Failure::TooLarge(_)) => break,
                Err(failure) => self.log(failure, "a subscription will be opened again"),
            }
            backoff.wait().await;
            let started = Instant::now();
            outcome = self.request(exchange).await;
            backoff.reset_if_stable(started.elapsed());
        }
        outcome
    }
}

/// The client expects one acknowledgement, so a later one is replaced by the notifications that it
/// may have missed. Returns `None` for a message that is forwarded unchanged.
pub(super) fn replace_repeated_acknowledgement(
    exchange: &mut Exchange,
    text: &str,
) -> Option<Vec<Bytes>> {
    if !matches!(&exchange.pending[..], [request] if request.method == LISTEN) {
        return None;
    }
    let message = serde_json::from_str::<Value>(text)
        .ok()
        .filter(|message| message["method"] == ACKNOWLEDGED)?;
    if !std::mem::replace(&mut exchange.is_acknowledged, true) {
        return None;
    }
    let filter = &message["params"]["notifications"];
    let meta = &message["params"]["_meta"];
    let lists = LISTS.into_iter().filter(|list| filter[format!("{list}ListChanged")] == true);
    let uris = filter["resourceSubscriptions"].as_array().into_iter().flatten();
    Some(change_notifications(lists, uris.filter_map(Value::as_str), &json!({"_meta": meta})))
}
