//! `subscriptions/listen`, which takes the place of the GET stream from revision 2026-07-28 on.

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Dialled;
use super::backoff::Backoff;
use super::exchange::Exchange;
use super::failure::Failure;
use super::setup::{LISTS, change_notifications};

const LISTEN: &str = "subscriptions/listen";
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

impl Dialled<'_> {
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
            let began = Instant::now();
            outcome = self.request(exchange).await;
            backoff.lasted(began.elapsed());
        }
        outcome
    }
}

/// The client has had its one acknowledgement, so a later one is replaced by the notifications that
/// it may have missed. `None` for a message that is passed on as it is.
pub(super) fn replace_repeated_acknowledgement(
    exchange: &mut Exchange,
    text: &str,
) -> Option<Vec<Bytes>> {
    if !matches!(&exchange.pending[..], [request] if request.method == LISTEN) {
        return None;
    }
    let message =
        serde_json::from_str::<Value>(text).ok().filter(|it| it["method"] == ACKNOWLEDGED)?;
    if !std::mem::replace(&mut exchange.is_acknowledged, true) {
        return None;
    }
    let (filter, meta) = (&message["params"]["notifications"], &message["params"]["_meta"]);
    let lists = LISTS.into_iter().filter(|list| filter[format!("{list}ListChanged")] == true);
    let uris = filter["resourceSubscriptions"].as_array().into_iter().flatten();
    Some(change_notifications(lists, uris.filter_map(Value::as_str), &json!({"_meta": meta})))
}
