//! One launch's credentials. The process gets placeholders, and the keys stay here.

mod header;
mod mask;
mod tls;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::{HeaderMap, HeaderName, HeaderValue};
use outrigger_catalog::Secrets;
use outrigger_sandbox::{Failure, Launch};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::{Credential, Destination, Trust};
use outrigger_wire::Code;

use self::header::Substitution;
pub(super) use self::mask::Mask;
use self::tls::Tls;
use super::MAX_AUDITED;

/// It has no `Debug`, since it holds keys.
pub(super) struct Credentials {
    launch_id: String,
    loaded: Vec<LoadedCredential>,
    pub(super) tls: Tls,
}

struct LoadedCredential {
    /// The secret's name.
    secret: String,
    header: HeaderName,
    substitution: Substitution,
    /// Each destination that may get the key, with the number of requests that have carried it.
    uses: BTreeMap<Destination, AtomicUsize>,
}

impl LoadedCredential {
    fn new(credential: &Credential, secrets: &Secrets) -> Result<Self, Failure> {
        let Credential { secret, env, header, hosts } = credential;
        let unusable = |fault: &str| {
            let advice = format!(
                "The secret `{secret}`, for its credential `{env}`, {fault}. Run `outrigger secret set {secret}` there."
            );
            Failure::new(Code::LaunchFailed, advice, secret)
        };
        let key = secrets.get(secret).map_err(Failure::setup)?;
        let key = key.ok_or_else(|| unusable("is not set"))?.trim().to_owned();
        if key.is_empty() || HeaderValue::from_str(&key).is_err() {
            return Err(unusable("must be one line of text"));
        }
        let placeholder = format!("outrigger-placeholder-{}", uuid::Uuid::new_v4().simple());
        Ok(Self {
            secret: secret.clone(),
            header: header.parse().map_err(Failure::setup)?,
            substitution: Substitution { placeholder, key },
            uses: hosts.iter().map(|host| (host.clone(), 0.into())).collect(),
        })
    }
}

impl Credentials {
    /// Reads the secrets, and gives `launch` their placeholders and the CA to trust. Returns `None`
    /// if it has no credential. Blocks on the disk.
    pub(super) fn load(
        launch: &mut Launch,
        trust: &Trust,
        secrets: &Secrets,
    ) -> Result<Option<Self>, Failure> {
        let mut loaded = Vec::new();
        for credential in trust.credentials() {
            let one = LoadedCredential::new(&credential, secrets)?;
            launch.env.insert(credential.env, one.substitution.placeholder.clone());
            loaded.push(one);
        }
        if loaded.is_empty() {
            return Ok(None);
        }
        let hosts = loaded.iter().flat_map(|credential| credential.uses.keys());
        let (tls, ca) = Tls::new(hosts).map_err(Failure::setup)?;
        launch.proxy_ca = Some(ca);
        Ok(Some(Self { launch_id: launch.id.clone(), loaded, tls }))
    }

    pub(super) fn covers(&self, to: &Destination) -> bool {
        self.loaded.iter().any(|credential| credential.uses.contains_key(to))
    }

    /// Puts keys in place of placeholders, and audits each. The caller must have made sure that the
    /// request is for `to`, and that it will reach no other server.
    pub(super) fn inject(&self, to: &Destination, headers: &mut HeaderMap) {
        for credential in &self.loaded {
            if let Some(uses) = credential.uses.get(to)
                && credential.substitution.apply(&credential.header, headers)
            {
                let count = uses.fetch_add(1, Ordering::Relaxed) + 1;
                if is_audited_at_once(count) {
                    self.audit(credential, to, count);
                }
            }
        }
    }

    /// Returns a mask for one answer of a server.
    pub(super) fn mask(&self) -> Mask {
        Mask::new(self.loaded.iter().map(|credential| credential.substitution.key.as_str()))
    }

    fn audit(&self, credential: &LoadedCredential, destination: &Destination, count: usize) {
        let correlation_id = &self.launch_id;
        let secret = &credential.secret;
        tracing::info!(target: AUDIT, correlation_id, secret, %destination, %count, "credential-used");
    }
}

/// Later uses are audited in batches, so that a process cannot flush the log.
fn is_audited_at_once(count: usize) -> bool {
    count <= MAX_AUDITED || count.is_multiple_of(MAX_AUDITED)
}

impl Drop for Credentials {
    fn drop(&mut self) {
        for credential in &self.loaded {
            for (destination, uses) in &credential.uses {
                let count = uses.load(Ordering::Relaxed);
                if !is_audited_at_once(count) {
                    self.audit(credential, destination, count);
                }
            }
        }
    }
}
