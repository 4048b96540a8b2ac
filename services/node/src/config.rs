//! `config.toml`.

mod edit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use outrigger_access::AccessEntry;
use outrigger_manifest::Api;
use outrigger_sandbox::Backend;
use outrigger_transport::{CredentialFiles, Service, node_address};
use outrigger_wire::{Code, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::error::{NodeError, Result};
use crate::home::Home;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A machine's `config.toml`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
#[schemars(rename = "HostConfiguration")]
pub struct Config {
    /// The machine's name, used when a mesh is made.
    pub(crate) name: Option<String>,
    /// Where gRPC is served: `HOST:PORT`.
    listen: Option<String>,
    /// The `HOST` or `HOST:PORT` that other machines dial.
    advertise: Option<String>,
    /// Where `/metrics` is served: `HOST:PORT`.
    metrics: Option<String>,
    /// Where the web console is served: `HOST:PORT`, or `off`.
    pub(crate) console: Option<String>,
    /// The `https://` URL at which people open the console, if not at that address.
    pub(crate) console_url: Option<String>,
    /// The console's own certificate.
    pub(crate) console_tls: Option<ConsoleTlsTable>,
    /// The `https://HOST:PORT` of the node through which this one is reached.
    pub(crate) hub: Option<String>,
    /// How long the certificates last that this machine's CA issues, such as `30d`.
    #[schemars(with = "Option<String>", default = "Option::<String>::default")]
    #[serde(deserialize_with = "duration")]
    certificate_life: Option<Duration>,
    /// How long an ephemeral worker may be silent before this machine's CA drops it, such as `10m`.
    #[schemars(with = "Option<String>", default = "Option::<String>::default")]
    #[serde(deserialize_with = "duration")]
    ephemeral_grace: Option<Duration>,
    /// This machine's files from an outside CA.
    tls: Option<TlsTable>,
    /// Where sessions are kept: `embedded`, or a `postgres://` URL.
    pub(crate) store: Option<String>,
    /// `PROVIDER/ID`, for `run` with `coder` or no manifest.
    pub default_model: Option<String>,
    /// For each provider, the base URL at which `coder` asks it, if not at its own.
    endpoints: BTreeMap<String, String>,
    /// The machine that owns the sessions that `run` starts here.
    pub default_owner: Option<String>,
    /// Whether those go on with nobody attached.
    pub background: bool,
    /// A URL to post to, or a shell command to run, when a session here waits or has finished.
    pub(crate) notify: Option<String>,
    pub(crate) access: Vec<AccessEntry>,
    /// How long a viewer that lost its connection keeps its place, such as `5s`.
    #[schemars(with = "Option<String>", default = "Option::<String>::default")]
    #[serde(deserialize_with = "duration")]
    reconnect_grace: Option<Duration>,
    sandbox: SandboxTable,
    owner: Addresses,
    relay: Addresses,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SandboxTable {
    backends: Option<Vec<Backend>>,
}

/// PEM files. A relative path starts in the home.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct TlsTable {
    /// The root, or several.
    ca_file: PathBuf,
    /// The certificate, and then any intermediates.
    cert_file: PathBuf,
    /// Its key, unencrypted.
    key_file: PathBuf,
}

/// PEM files. A relative path starts in the home.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct ConsoleTlsTable {
    /// The certificate, and then any intermediates.
    pub(crate) cert_file: PathBuf,
    /// Its key, unencrypted.
    pub(crate) key_file: PathBuf,
}

/// One process's addresses.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Addresses {
    pub(crate) listen: Option<String>,
    pub(crate) advertise: Option<String>,
    pub(crate) metrics: Option<String>,
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    humantime::parse_duration(&String::deserialize(from)?)
        .map(Some)
        .map_err(serde::de::Error::custom)
}

fn is_endpoint((provider, url): (&String, &String)) -> bool {
    Api::ALL.iter().any(|api| api.name == provider)
        && url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn invalid<E: std::error::Error>(home: &Home) -> impl FnOnce(E) -> NodeError {
    let message = format!("{} cannot be used. Fix it.", home.config().display());
    move |cause| {
        NodeError::Local(
            Operation::Launch.error(Code::InvalidRequest, message).noting(cause.to_string()),
        )
    }
}

fn text(home: &Home) -> Result<String> {
    match fs::read_to_string(home.config()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read.map_err(invalid(home)),
    }
}

impl Config {
    pub fn read(home: &Home) -> Result<Self> {
        Self::parse(&text(home)?).map_err(|fault| invalid(home)(io::Error::other(fault)))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let config: Self = toml_edit::de::from_str(text).map_err(|error| error.to_string())?;
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<(), &'static str> {
        let users: BTreeSet<_> = self.access.iter().map(|entry| &entry.user).collect();
        let mut roots = self.access.iter().flat_map(|entry| &entry.working_roots).map(Path::new);
        if users.len() < self.access.len() {
            Err("two `[[access]]` entries have the same `user`")
        } else if !roots.all(|root| root.is_absolute() || root.starts_with("~")) {
            Err("each of `working-roots` must start with `/` or `~/`")
        } else if self.default_model.as_ref().is_some_and(|model| !model.contains('/')) {
            Err("`default-model` must be `PROVIDER/ID`")
        } else if !self.endpoints.iter().all(is_endpoint) {
            Err(
                "each of `endpoints` must be a provider's name, with an `http://` or `https://` URL",
            )
        } else if self.reconnect_grace() > DAY {
            Err("the limit of `reconnect-grace` is 24h")
        } else if !outrigger_mesh::CERTIFICATE_LIFETIMES.contains(&self.certificate_life()) {
            Err("`certificate-life` must be from 5s to 365d")
        } else if self.ephemeral_grace() < Duration::from_secs(15) {
            Err("`ephemeral-grace` must be 15s or more")
        } else if self.hub.as_ref().is_some_and(|url| node_address(url).is_none()) {
            Err("`hub` must be `https://HOST:PORT`")
        } else {
            Ok(())
        }
    }

    /// Returns the addresses of the process that runs `service`. A whole node uses the executor's.
    pub(crate) fn addresses(&self, service: Service) -> Addresses {
        let (listen, advertise, metrics) =
            (self.listen.clone(), self.advertise.clone(), self.metrics.clone());
        match service {
            Service::Executor => Addresses { listen, advertise, metrics },
            Service::Owner => self.owner.clone(),
            Service::Relay => self.relay.clone(),
        }
    }

    /// Keeps a process's addresses for its next start.
    pub(crate) fn save_addresses(home: &Home, service: Service, addresses: &Addresses) -> Result {
        let Addresses { listen, advertise, metrics } = addresses;
        let table = Some(service.name()).filter(|_| service != Service::Executor);
        Self::save_values(
            home,
            table,
            &[("listen", listen), ("advertise", advertise), ("metrics", metrics)],
        )
    }

    pub(crate) fn endpoint(&self, provider: &str) -> Option<&str> {
        self.endpoints.get(provider).map(String::as_str)
    }

    pub(crate) fn reconnect_grace(&self) -> Duration {
        self.reconnect_grace.unwrap_or(Duration::from_secs(5))
    }

    pub(crate) fn certificate_life(&self) -> Duration {
        self.certificate_life.unwrap_or(30 * DAY)
    }

    pub(crate) fn ephemeral_grace(&self) -> Duration {
        self.ephemeral_grace.unwrap_or(Duration::from_secs(10 * 60))
    }

    /// Returns the files from an outside CA, if there is one.
    pub(crate) fn outside_files(&self, home: &Home) -> Option<CredentialFiles> {
        let TlsTable { ca_file, cert_file, key_file } = self.tls.as_ref()?;
        let [ca, cert, key] = [ca_file, cert_file, key_file].map(|file| home.resolve(file));
        Some(CredentialFiles { ca, cert, key })
    }

    pub fn backends(&self) -> &[Backend] {
        self.sandbox.backends.as_deref().unwrap_or(&[Backend::Mxc, Backend::Landlock])
    }
}
