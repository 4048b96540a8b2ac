//! Trust profiles by name: pinned by a session's owner, and verified by each host.

use outrigger_manifest::{EntityKind, ProfileRef, document};
use outrigger_trust::{ComposeError, Composed, Host, Profile, Trust, compose};
use outrigger_wire::v1::TrustReference;
use outrigger_wire::{Code, Error, Operation};

use crate::{Catalog, files};

/// This exceeds what a tool, its executor, its session and that one's ancestors name together.
const MAX_REFERENCES: usize = 32;

impl Catalog {
    /// Composes a profile as it is now, with its bases.
    pub fn profile(&self, profile: &ProfileRef) -> Result<Composed, Error> {
        self.compose(&files::load(&self.folder), &profile.name(), &profile.inline_json())
    }

    /// Merges the referenced profiles, provided that this machine has each at its pinned revision
    /// and that they all allow `host`.
    pub fn verify(&self, references: &[TrustReference], host: Host<'_>) -> Result<Trust, Error> {
        if references.len() > MAX_REFERENCES {
            let message = "A launch may name at most 32 trust profiles.";
            return Err(Operation::Launch.error(Code::LimitExceeded, message));
        }
        let own = if references.is_empty() { Vec::new() } else { files::load(&self.folder) };
        let mut trust = Trust::default();
        for TrustReference { name, revision, inline_json } in references {
            let composed = self.compose(&own, name, inline_json)?;
            if composed.revision != *revision {
                let message = format!(
                    "The trust profile `{name}` on `{}` is not the revision that the session \
                     pinned. Give both machines the same profile and release, then `outrigger repin` and `stop` the session.",
                    self.machine
                );
                let cause =
                    format!("pinned {revision}, but this catalog has {}", composed.revision);
                return Err(Operation::Launch
                    .error(Code::TrustProfileStale, message)
                    .noting(cause));
            }
            if !composed.trust.allows_host(host) {
                let message = format!(
                    "The trust profile `{name}` does not let `{}` host this component. Bind it \
                     elsewhere, or add the machine to `hosting-workspaces-client-instances`.",
                    host.name
                );
                return Err(Operation::Launch.error(Code::Unauthorized, message));
            }
            trust.restrict(composed.trust);
        }
        Ok(trust)
    }

    fn compose(
        &self,
        own: &[files::EntityFile],
        name: &str,
        inline_json: &str,
    ) -> Result<Composed, Error> {
        let machine = &self.machine;
        let lookup = |wanted: &str| {
            let about = |problem: outrigger_manifest::Problem| {
                problem.about(
                    &format!("The trust profile `{wanted}` on `{machine}`"),
                    Operation::Launch,
                )
            };
            if wanted == name && !inline_json.is_empty() {
                return document::parse(inline_json)
                    .and_then(|written| Profile::read(&written))
                    .map_err(about);
            }
            let (file, entity) = self.find(own, &[EntityKind::TrustProfile], wanted)?.ok_or_else(|| {
                let message = format!("`{machine}` has no trust profile named `{wanted:.128}`. Give it the file with `outrigger apply FILE --on {machine}`, and stop a session that needs it.");
                Operation::Launch.error(Code::TrustProfileMissing, message)
            })?;
            let profile = Profile::read(&entity.payload).map_err(about)?;
            let is_own = own.iter().any(|own_file| std::ptr::eq(own_file, file));
            Ok(if is_own { profile } else { profile.built_in() })
        };
        compose(name, lookup).map_err(|error| match error {
            ComposeError::Lookup(error) => error,
            other => {
                let message = format!(
                    "The trust profile `{name}` on `{machine}` cannot be composed. Check its \
                     `base-trust-profiles` for a cycle."
                );
                Operation::Launch.error(Code::InvalidRequest, message).because(&other)
            }
        })
    }
}
