//! The `limits` of a profile: what one process tree may use.

use schemars::JsonSchema;
use serde::Deserialize;

/// No program can start in less memory.
const MIN_MEMORY: u64 = 4 << 20;
const MIN_CPUS: f64 = 0.01;

/// A limit that is absent is the host's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Memory>,
    /// Threads count too.
    pub processes: Option<std::num::NonZeroU32>,
    pub cpus: Option<Cpus>,
}

/// A number of bytes, or a size such as `512MiB` or `2G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "Size")]
pub struct Memory(pub u64);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as `512MiB`")]
enum Size {
    Bytes(u64),
    Text(String),
}

/// How many processors' worth of time, such as `2` or `0.5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Cpus {
    pub thousandths: u32,
}

/// `M` and `Mi` are powers of 1,024 as `MiB` is, and `MB` is a power of 1,000.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let scale = match unit.split_at_checked(1) {
        None | Some(("b", "")) => 1.0,
        Some((prefix, suffix)) => {
            let power = i32::try_from("kmgt".find(prefix)?).ok()? + 1;
            match suffix {
                "" | "i" | "ib" => 1024_f64.powi(power),
                "b" => 1000_f64.powi(power),
                _ => return None,
            }
        }
    };
    let bytes = number.trim_end().parse::<f64>().ok()? * scale;
    (0.0..=i64::MAX as f64).contains(&bytes).then_some(bytes as u64)
}

impl TryFrom<Size> for Memory {
    type Error = &'static str;

    fn try_from(size: Size) -> Result<Self, Self::Error> {
        let bytes = match size {
            Size::Bytes(bytes) => Some(bytes),
            Size::Text(text) => bytes(&text),
        };
        let usable = bytes.filter(|bytes| *bytes >= MIN_MEMORY);
        usable.map(Self).ok_or("malformed, expected a size of 4MiB or more, such as `512MiB`")
    }
}

impl TryFrom<f64> for Cpus {
    type Error = &'static str;

    fn try_from(cpus: f64) -> Result<Self, Self::Error> {
        let thousandths = (cpus * 1000.0).round() as u32;
        let usable = (cpus >= MIN_CPUS).then_some(Self { thousandths });
        usable.ok_or("malformed, expected a number of 0.01 or more")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_as_people_write_it() {
        for text in ["512MiB", "512M", "512m", "512 Mi", "0.5GiB", " 536870912 ", "524288k"] {
            assert_eq!(bytes(text), Some(512 << 20), "{text}");
        }
        assert_eq!(bytes("2GB"), Some(2_000_000_000));
        for text in ["", "M", "-1G", "1 2M", "lots", "1Q", "1Mbit", "inf", "1,5G", "1e99"] {
            assert_eq!(bytes(text), None, "{text}");
        }
    }
}
