//! The member `credentials`: secrets that a process may use, but never holds.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_manifest::Problem;
use outrigger_manifest::placeholder::{SECRET_NAME_RULE, is_secret_name};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Destination, Mode};

const DEFAULT_HEADER: &str = "authorization";
const DEFAULT_PORT: u16 = 443;
/// These route or frame a request, so the proxy decides their values.
const RESERVED_HEADERS: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-length",
    "forwarded",
    "host",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-host",
];

/// A secret that the proxy puts into a process's requests, in place of a placeholder.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Credential")]
pub(crate) struct WrittenCredential {
    /// The name of a secret on the machine that launches the process.
    secret: String,
    /// The variable that holds the placeholder.
    env: String,
    /// `host`, which means port 443, or `host:port`. There are no wildcards.
    hosts: Vec<String>,
    /// The one header that may carry it. Absent: `Authorization`.
    header: Option<String>,
}

/// A secret, and where it may be sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// The secret's name.
    pub secret: String,
    /// The variable that holds the placeholder.
    pub env: String,
    /// The header's name, in lower case.
    pub header: String,
    /// It is never empty.
    pub hosts: BTreeSet<Destination>,
}

/// Credentials by their variables.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials(pub(crate) BTreeMap<String, Credential>);

impl WrittenCredential {
    fn read(self) -> Result<Credential, Problem> {
        let Self { secret, env, hosts, header } = self;
        if !is_secret_name(&secret) {
            let advice = format!("must be a secret's name, which {SECRET_NAME_RULE}");
            return Err(Problem::invalid("secret", advice));
        }
        if !is_word(&env, "_") || env.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(Problem::invalid("env", "must be a variable's name, such as `GH_TOKEN`"));
        }
        let header = header.map_or(DEFAULT_HEADER.into(), |name| name.to_ascii_lowercase());
        if !is_word(&header, "-_") || RESERVED_HEADERS.contains(&header.as_str()) {
            let advice = "must be the name of an authentication header, such as `X-Api-Key`";
            return Err(Problem::invalid("header", advice));
        }
        if hosts.is_empty() {
            return Err(Problem::invalid("hosts", "is empty; name the hosts that may get it"));
        }
        let read_host = |(index, host): (usize, &String)| {
            host.parse().or_else(|_| format!("{host}:{DEFAULT_PORT}").parse()).map_err(|_| {
                let advice = "must be `host` or `host:port`, with no wildcard";
                Problem::invalid(&format!("hosts[{index}]"), advice)
            })
        };
        let hosts = hosts.iter().enumerate().map(read_host).collect::<Result<_, _>>()?;
        Ok(Credential { secret, env, header, hosts })
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

impl Credential {
    fn differs_only_in_hosts(&self, other: &Self) -> bool {
        (&self.secret, &self.env, &self.header) == (&other.secret, &other.env, &other.header)
    }
}

impl Credentials {
    pub(crate) fn read(written: Vec<WrittenCredential>) -> Result<Self, Problem> {
        let mut credentials = BTreeMap::new();
        for (index, entry) in written.into_iter().enumerate() {
            let member = format!("credentials[{index}]");
            let credential = entry.read().map_err(|problem| problem.within(&member))?;
            if credentials.insert(credential.env.clone(), credential).is_some() {
                let advice = "is that of an earlier credential; give each a variable of its own";
                return Err(Problem::invalid("env", advice).within(&member));
            }
        }
        Ok(Self(credentials))
    }

    /// Returns as much of `wanted` as these allow too.
    pub(crate) fn narrow(&self, wanted: &Credential) -> Option<Credential> {
        let own = self.0.get(&wanted.env).filter(|own| own.differs_only_in_hosts(wanted))?;
        let hosts = &own.hosts & &wanted.hosts;
        (!hosts.is_empty()).then(|| Credential { hosts, ..wanted.clone() })
    }

    /// A secret never gains the hosts of another. Where a permissive merge finds two for one
    /// variable, this side's stays.
    pub(crate) fn merge(mut self, mode: Mode, other: Self) -> Self {
        if mode == Mode::Restrictive {
            let shared = other.0.values().filter_map(|theirs| self.narrow(theirs));
            return Self(shared.map(|credential| (credential.env.clone(), credential)).collect());
        }
        for (env, theirs) in other.0 {
            let own = self.0.entry(env).or_insert_with(|| theirs.clone());
            if own.differs_only_in_hosts(&theirs) {
                own.hosts.extend(theirs.hosts);
            }
        }
        self
    }
}

#[cfg(test)]
mod tests;
