//! Decides whether this machine hosts a component for a caller, and under which trust. Internal.
//!
//! The executor, the relay and the catalog API all ask the same [`Gate`].

mod contexts;
mod entry;
mod generations;
mod programs;
mod variables;

use std::sync::Arc;

use outrigger_catalog::Catalog;
use outrigger_manifest::{Descriptor, ProfileRef, document};
use outrigger_transport::{Network, Peer};
use outrigger_trust::{Host, Trust};
use outrigger_wire::v1::{LaunchContext, MachineRole};
use outrigger_wire::{Code, Error, Operation, limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

pub use self::contexts::ContextCache;
pub use self::entry::AccessEntry;
pub use self::generations::Fence;
use self::generations::Generations;
pub use self::programs::{Runnable, Server};
pub use self::variables::{Resolver, variable};

/// Admits or refuses launches, and is cheap to clone. `admit` and `server` block on the disk.
#[derive(Clone)]
pub struct Gate {
    pub network: Network,
    pub catalog: Catalog,
    entries: Arc<[(AccessEntry, Arc<Semaphore>)]>,
    verified: Arc<ContextCache<Result<Trust, Error>>>,
    generations: Arc<Generations>,
}

/// A launch that may go ahead.
pub struct Admitted {
    pub caller: Peer,
    pub session: Uuid,
    pub context: LaunchContext,
    pub fence: Fence,
    /// The caller's entry, if it has one.
    pub entry: Option<AccessEntry>,
    /// Every profile that applies.
    pub trust: Trust,
    /// The profiles that the caller named.
    pub named: Trust,
    /// The profiles that the session's owner does not know of, and so cannot check calls against.
    pub host_trust: Trust,
    /// The name and the revision of each profile that applies.
    pub profiles: Vec<(String, String)>,
    /// The container image in which its process runs.
    pub image: Option<String>,
}

fn unauthorized(message: impl Into<String>) -> Error {
    Operation::Launch.error(Code::Unauthorized, message)
}

impl Gate {
    pub fn new(network: Network, catalog: Catalog, entries: &[AccessEntry]) -> Self {
        let counted = |entry: &AccessEntry| {
            (entry.clone(), Arc::new(Semaphore::new(entry.max_launches.into())))
        };
        Self {
            network,
            catalog,
            entries: entries.iter().map(counted).collect(),
            verified: Arc::default(),
            generations: Arc::default(),
        }
    }

    /// A gate for a check that launches nothing. What it admits leaves no trace in this one.
    #[must_use]
    pub fn for_check(&self) -> Self {
        Self { verified: Arc::default(), generations: Arc::default(), ..self.clone() }
    }

    /// Drops the profiles that were verified for a session.
    pub fn forget(&self, user: &str, session_id: &str) {
        self.verified.forget(user, session_id);
    }

    fn entry_of(&self, user: &str) -> Option<&(AccessEntry, Arc<Semaphore>)> {
        self.entries.iter().find(|(entry, _)| entry.user == user)
    }

    /// Refuses a caller who may launch nothing here. Returns its entry, if it has one.
    pub fn authorize(&self, caller: &Peer) -> Result<Option<&AccessEntry>, Error> {
        let me = self.network.me();
        let entry = self.entry_of(&caller.user).map(|found| &found.0);
        let is_invited =
            entry.is_some() && caller.role != MachineRole::Worker && caller.mesh == me.mesh;
        if caller == me || caller.may_use_sessions_of(me) || is_invited {
            return Ok(entry);
        }
        let message = "Only a machine's own user, or one with an `[[access]]` entry there, may launch on it, and not from a `worker`.";
        Err(unauthorized(message).noting(format!("from {caller}")))
    }

    /// Refuses a caller who may not read the catalog, or write it.
    pub fn authorize_catalog(&self, caller: &Peer, is_write: bool) -> Result<(), Error> {
        let me = self.network.me();
        let is_own_user = caller.may_use_sessions_of(me);
        let is_restricted = is_write && self.entry_of(&me.user).is_some();
        if caller == me || (is_own_user && !is_restricted) {
            return Ok(());
        }
        let message = if is_own_user {
            "That machine restricts its own user, so only the machine itself may change its catalog."
        } else {
            "A catalog is for its machine's own user, and not from a `worker`."
        };
        Err(Operation::Catalog.error(Code::Unauthorized, message).noting(format!("from {caller}")))
    }

    /// Counts a launch against its user's `max-launches`, for as long as the result is kept.
    pub fn count(&self, caller: &Peer) -> Result<Option<OwnedSemaphorePermit>, Error> {
        let take = |(entry, places): &(AccessEntry, Arc<Semaphore>)| {
            places.clone().try_acquire_owned().map_err(|_| {
                let message = format!(
                    "`{}` allows you {} launches at a time. Stop a session first.",
                    self.network.name(),
                    entry.max_launches
                );
                Operation::Launch.error(Code::LimitExceeded, message).retryable(true)
            })
        };
        self.entry_of(&caller.user).map(take).transpose()
    }

    /// Checks the caller, then reads each named profile from this machine's own catalog. The result
    /// is cached for the rest of the epoch, even if it is a refusal.
    pub fn admit(&self, caller: Peer, context: Option<LaunchContext>) -> Result<Admitted, Error> {
        let entry = self.authorize(&caller)?.cloned();
        let context = context.unwrap_or_default();
        let (Ok(session), 1..=limits::NAME_BYTES) =
            (Uuid::try_parse(&context.session_id), context.component.len())
        else {
            let message = "A launch needs a `session_id` that is a UUID, and a `component` of 1 to 128 bytes.";
            return Err(Operation::Launch.error(Code::InvalidRequest, message));
        };
        let fence = self.generations.enter(&caller.user, session, context.generation)?;
        let image = self.check_target(&context)?;
        if caller != *self.network.me()
            && context.trust.iter().any(|profile| !profile.inline_json.is_empty())
        {
            return Err(Operation::Launch.error(
                Code::InvalidRequest,
                "An inline trust profile serves only its own machine. Put it in the catalog.",
            ));
        }
        let verify = || {
            let verified = self.catalog.verify(&context.trust, self.host(&caller));
            verified.map_err(|error| self.name_outdated(error, &caller))
        };
        let named = self.verified.get(&caller, &context, verify);
        let named = named.map_err(|cached| cached.under(&Uuid::new_v4().to_string()))?;
        let profiles = context
            .trust
            .iter()
            .map(|profile| (profile.name.clone(), profile.revision.clone()))
            .collect();
        let trust = named.clone();
        let host_trust = Trust::default();
        let mut admitted = Admitted {
            caller,
            session,
            context,
            fence,
            entry,
            trust,
            named,
            host_trust,
            profiles,
            image,
        };
        if let Some(name) = admitted.entry.as_ref().map(|entry| entry.ceiling.clone()) {
            let ceiling = self.catalog.profile(&ProfileRef::Named(name.clone()))?;
            let trust = ceiling.trust.into_ceiling().ok_or_else(|| {
                let message = format!(
                    "The ceiling `{name}` on `{}` must state `filesystem-paths`. Add them there.",
                    self.network.name()
                );
                Operation::Launch.error(Code::UnsupportedPolicy, message)
            })?;
            self.impose(&mut admitted, trust, (name, ceiling.revision))?;
        }
        Ok(admitted)
    }

    /// A built-in profile may have changed between the caller's release and ours.
    fn name_outdated(&self, error: Error, caller: &Peer) -> Error {
        match self.network.directory().find(&caller.machine_id) {
            Ok(Some(machine))
                if machine.is_outdated() && error.code() == Code::TrustProfileStale =>
            {
                let message = format!(
                    "{} The caller has an earlier release. Upgrade `{}`.",
                    error.members().message,
                    machine.name
                );
                Operation::Launch.error(error.code(), message).because(&error)
            }
            _ => error,
        }
    }

    fn host(&self, caller: &Peer) -> Host<'_> {
        let id = &self.network.me().machine_id;
        Host {
            id,
            name: self.network.name(),
            pool: self.network.pool(),
            is_owner: caller.machine_id == *id,
        }
    }

    /// Adds a profile that this machine chose.
    fn impose(
        &self,
        admitted: &mut Admitted,
        trust: Trust,
        profile: (String, String),
    ) -> Result<(), Error> {
        if !trust.allows_host(self.host(&admitted.caller)) {
            return Err(unauthorized(format!(
                "A trust profile of `{}` does not let it host this for another machine.",
                self.network.name()
            )));
        }
        admitted.trust.restrict(trust.clone());
        admitted.host_trust.restrict(trust);
        admitted.profiles.push(profile);
        Ok(())
    }

    /// Returns the target's image, if it is a container.
    fn check_target(&self, context: &LaunchContext) -> Result<Option<String>, Error> {
        if context.target_json.is_empty() {
            return Ok(None);
        }
        let id = &self.network.me().machine_id;
        let name = self.network.name();
        let is_here =
            |named: &str| named.eq_ignore_ascii_case(id) || named.eq_ignore_ascii_case(name);
        let target =
            document::parse(&context.target_json).and_then(|written| Descriptor::read(&written));
        let checked =
            target.and_then(|target| target.check_leads_here(&is_here).map(|()| target.image()));
        checked.map_err(|problem| {
            problem.about(
                &format!("The target of `{}` on `{name}`", context.component),
                Operation::Launch,
            )
        })
    }

    fn not_inline(&self, what: &str) -> Error {
        unauthorized(format!(
            "`{}` takes no {what} from you. Use an entry of its catalog, or ask its user for `inline = true`.",
            self.network.name()
        ))
    }
}
