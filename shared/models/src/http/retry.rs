//! How long to wait before a request is sent again.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

pub(super) const MAX_TRIES: u32 = 5;
const INITIAL_DELAY: Duration = Duration::from_secs(1);
/// If a provider asks for a longer delay, the step fails instead.
const MAX_DELAY: Duration = Duration::from_secs(120);

/// Returns the delay after this many tries, or `None` if the request should not be retried.
pub(super) fn delay(tries: u32, requested: Option<Duration>) -> Option<Duration> {
    let doubled =
        || INITIAL_DELAY.mul_f64(f64::from(1 << (tries - 1)) * (1.0 + fastrand::f64() / 4.0));
    if tries >= MAX_TRIES {
        return None;
    }
    Some(requested.unwrap_or_else(doubled)).filter(|delay| *delay <= MAX_DELAY)
}

pub(super) fn delay_from_headers(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(milliseconds) = header("retry-after-ms").and_then(|text| text.parse::<f64>().ok()) {
        return Duration::try_from_secs_f64(milliseconds / 1000.0).ok();
    }
    let header = header("retry-after")?;
    match header.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(header).ok()?.duration_since(now).unwrap_or_default())
        }
    }
}

/// Google sends no header, and an error inside a stream has none. `text` is in lower case.
pub(super) fn delay_from_message(text: &str) -> Option<Duration> {
    ["retrydelay ", "retry in ", "try again in "].iter().find_map(|before| {
        let rest = text.split_once(before)?.1;
        let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let per_second = match unit.trim_start() {
            unit if unit.starts_with("ms") => 1000.0,
            unit if unit.starts_with('s') => 1.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? / per_second).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requested(name: &'static str, value: &str) -> Option<Duration> {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        delay_from_headers(&headers, SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn the_delay_is_what_the_provider_asks_for_or_else_doubles() {
        let seconds = |count| Some(Duration::from_secs(count));
        assert_eq!(delay(1, requested("retry-after", "7")), seconds(7));
        assert_eq!(delay(1, requested("retry-after", "3600")), None);
        assert_eq!(delay(MAX_TRIES, seconds(7)), None);
        for header in ["soon", "-1"] {
            assert!(
                (8..=10).contains(&delay(4, requested("retry-after", header)).unwrap().as_secs())
            );
        }
        assert_eq!(requested("retry-after", "Thu, 01 Jan 1970 00:01:00 GMT"), seconds(60));
        assert_eq!(requested("retry-after-ms", "2000"), seconds(2));
        assert_eq!(delay_from_message("retrydelay 20s\n"), seconds(20));
        assert_eq!(
            delay_from_message("please try again in 250ms."),
            Some(Duration::from_millis(250))
        );
        assert_eq!(delay_from_message("try again in a while"), None);
    }
}
