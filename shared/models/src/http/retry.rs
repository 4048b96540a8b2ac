//! Asking again after a rate limit or a server's error, which come before any of the answer.

use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use genai::chat::ChatStreamEvent;

const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// If a provider asks for a longer one, the step fails instead.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

pub(super) type Answer = BoxStream<'static, genai::Result<ChatStreamEvent>>;

/// The first answer that is not worth asking again for, or else the last.
pub(super) async fn persist(ask: impl Fn() -> Answer) -> Answer {
    for retries in 0..RETRIES {
        let mut answer = ask();
        let mut first = answer.next().await;
        if matches!(first, Some(Ok(ChatStreamEvent::Start))) {
            first = answer.next().await;
        }
        let refusal =
            first.as_ref().and_then(|first| first.as_ref().err()).map(super::events::unwrapped);
        let Some(pause) = refusal.and_then(|refusal| pause(refusal, retries)) else {
            return stream::iter(first).chain(answer).boxed();
        };
        tracing::info!(?pause, "the model's endpoint is busy, and will be asked again");
        tokio::time::sleep(pause).await;
    }
    ask()
}

fn pause(refusal: &genai::Error, retries: u32) -> Option<Duration> {
    refusal.status().filter(|status| matches!(status.as_u16(), 408 | 429 | 500..))?;
    let header = refusal.headers().and_then(|headers| headers.get("retry-after")?.to_str().ok());
    let asked = header.and_then(|header| retry_after(header, SystemTime::now()));
    let doubled = FIRST_PAUSE.mul_f64(f64::from(1 << retries) * (1.0 + fastrand::f64() / 2.0));
    Some(asked.unwrap_or(doubled)).filter(|pause| *pause <= LONGEST_PAUSE)
}

fn retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    match header.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(header).ok()?.duration_since(now).unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(status: u16, retry_after: Option<&str>) -> genai::Error {
        let header =
            retry_after.map(|value| (reqwest::header::RETRY_AFTER, value.parse().unwrap()));
        genai::Error::HttpError {
            status: status.try_into().unwrap(),
            canonical_reason: String::new(),
            body: String::new(),
            headers: Box::new(header.into_iter().collect()),
        }
    }

    #[test]
    fn the_pause_is_what_the_provider_asks_for_or_else_doubles() {
        assert_eq!(pause(&refusal(429, Some("7")), 0), Some(Duration::from_secs(7)));
        assert_eq!(pause(&refusal(429, Some("3600")), 0), None);
        assert_eq!(pause(&refusal(400, Some("7")), 0), None);
        for header in [None, Some("soon"), Some("-1")] {
            assert!((4..=6).contains(&pause(&refusal(503, header), 3).unwrap().as_secs()));
        }
        let date = retry_after("Thu, 01 Jan 1970 00:01:00 GMT", SystemTime::UNIX_EPOCH);
        assert_eq!(date, Some(Duration::from_secs(60)));
    }
}
