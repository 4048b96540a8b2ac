//! The `OTEL_*` variables. The SDK reads most of them again, but passes over a wrong value in
//! silence, so each is checked here first. No message repeats a value, which may hold a credential.

use std::fs;

use http::{HeaderName, HeaderValue, Uri};

const SAMPLERS: [&str; 6] = [
    "always_on",
    "always_off",
    "traceidratio",
    "parentbased_always_on",
    "parentbased_always_off",
    "parentbased_traceidratio",
];
const COUNTS: [&str; 5] = [
    "OTEL_EXPORTER_OTLP_TIMEOUT",
    "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT",
    "OTEL_BSP_SCHEDULE_DELAY",
    "OTEL_BSP_MAX_QUEUE_SIZE",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
];
/// Counts are capped because the SDK allocates its whole queue at once.
const MAX_COUNT: u32 = 1_000_000;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Settings {
    pub(super) is_grpc: bool,
    pub(super) is_tls: bool,
    /// The collector is on this computer, so no proxy is used.
    pub(super) is_loopback: bool,
    /// These PEM certificates are trusted in place of the system's roots.
    pub(super) roots: Option<Vec<u8>>,
    /// A client certificate and its key, in PEM.
    pub(super) identity: Option<[Vec<u8>; 2]>,
    pub(super) timeout_ms: u64,
    pub(super) names_service: bool,
}

/// A variable that is set: its name and its value.
type Variable = (String, String);

fn require(
    found: Option<Variable>,
    is_valid: impl Fn(&str) -> bool,
    what: &str,
) -> Result<(), String> {
    match found {
        Some((name, value)) if !is_valid(&value) => Err(format!("`{name}` must be {what}.")),
        _ => Ok(()),
    }
}

/// Returns the variable's value in lower case, if it is one of `choices`.
fn choice(found: Option<Variable>, choices: &[&str]) -> Result<Option<String>, String> {
    let found = found.map(|(name, value)| (name, value.to_ascii_lowercase()));
    let what = format!("one of `{}`", choices.join("`, `"));
    require(found.clone(), |value| choices.contains(&value), &what)?;
    Ok(found.map(|(_, value)| value))
}

fn pairs(list: &str) -> Option<Vec<(&str, &str)>> {
    let pair = |entry| str::split_once(entry, '=').map(|(key, value)| (key.trim(), value.trim()));
    list.split_terminator(',').map(|entry| pair(entry).filter(|(key, _)| !key.is_empty())).collect()
}

impl Settings {
    /// Returns `None` if traces are off.
    pub(super) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let get =
            |name: &str| Some((name.to_owned(), variable(name).filter(|value| !value.is_empty())?));
        let otlp = |end: &str| {
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{end}"))
                .or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{end}")))
        };
        let is_true = |found| {
            Ok::<_, String>(choice(found, &["true", "false"])?.is_some_and(|value| value == "true"))
        };
        let Some(endpoint) = otlp("ENDPOINT") else { return Ok(None) };
        if is_true(get("OTEL_SDK_DISABLED"))?
            || choice(get("OTEL_TRACES_EXPORTER"), &["otlp", "none"])?
                .is_some_and(|value| value == "none")
        {
            return Ok(None);
        }

        let is_grpc = choice(otlp("PROTOCOL"), &["http/protobuf", "grpc"])?
            .is_some_and(|value| value == "grpc");
        let is_insecure = is_true(otlp("INSECURE"))?;
        let url = if is_grpc && !endpoint.1.contains("://") {
            format!("{}://{}", if is_insecure { "http" } else { "https" }, endpoint.1)
        } else {
            endpoint.1.clone()
        };
        let is_loopback = url.parse().is_ok_and(|url| outrigger_wire::is_loopback(&url));
        let url =
            url.parse::<Uri>().ok().filter(|url| url.host().is_some_and(|host| !host.is_empty()));
        let scheme = url.as_ref().and_then(Uri::scheme_str);
        let is_web = |_: &str| matches!(scheme, Some("http" | "https"));
        require(Some(endpoint), is_web, "a URL such as `http://localhost:4318`")?;

        choice(otlp("COMPRESSION"), &["gzip", "none"])?;
        let is_header = |(name, value): &(&str, &str)| {
            name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
        };
        let are_headers = |list: &str| pairs(list).is_some_and(|all| all.iter().all(is_header));
        require(otlp("HEADERS"), are_headers, "a list like `name=value,name=value`")?;
        let attributes = get("OTEL_RESOURCE_ATTRIBUTES");
        require(
            attributes.clone(),
            |list| pairs(list).is_some(),
            "a list like `key=value,key=value`",
        )?;
        let what = format!("one of `{}`", SAMPLERS.join("`, `"));
        require(get("OTEL_TRACES_SAMPLER"), |name| SAMPLERS.contains(&name), &what)?;
        if get("OTEL_TRACES_SAMPLER").is_some_and(|(_, sampler)| sampler.ends_with("ratio")) {
            let is_ratio =
                |text: &str| text.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio));
            require(get("OTEL_TRACES_SAMPLER_ARG"), is_ratio, "a number from 0 to 1")?;
        }
        let is_count =
            |text: &str| text.parse().is_ok_and(|count: u32| (1..=MAX_COUNT).contains(&count));
        for name in COUNTS {
            require(get(name), is_count, "a whole number from 1 to 1000000")?;
        }

        let pem = |end| otlp(end).map(read_pem).transpose();
        let identity = match (pem("CLIENT_CERTIFICATE")?, pem("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some([certificate, key]),
            (None, None) => None,
            _ => {
                return Err("`OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE` and \
                            `OTEL_EXPORTER_OTLP_CLIENT_KEY` must be set together."
                    .into());
            }
        };
        let attributes = attributes.as_ref().and_then(|(_, list)| pairs(list)).unwrap_or_default();
        Ok(Some(Self {
            is_grpc,
            is_tls: scheme == Some("https"),
            is_loopback,
            roots: pem("CERTIFICATE")?,
            identity,
            timeout_ms: otlp("TIMEOUT")
                .and_then(|(_, millis)| millis.parse().ok())
                .unwrap_or(10_000),
            names_service: get("OTEL_SERVICE_NAME").is_some()
                || attributes.iter().any(|(key, _)| *key == "service.name"),
        }))
    }
}

fn read_pem((name, path): Variable) -> Result<Vec<u8>, String> {
    match fs::read_to_string(path) {
        Ok(text) if text.contains("-----BEGIN ") => Ok(text.into()),
        Ok(_) => Err(format!("`{name}` must name a PEM file.")),
        Err(error) => Err(format!("`{name}` must name a PEM file that can be read: {error}.")),
    }
}

#[cfg(test)]
mod tests;
