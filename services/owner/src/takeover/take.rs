//! The new owner's part.

mod fetch;
mod fitness;

use outrigger_store::{Custody, Place, StoreError};
use outrigger_wire::v1::{HandOverStart, SessionStatus, TakeoverRequest};
use outrigger_wire::{Code, Error};
use uuid::Uuid;

use self::fetch::fetch;
use self::fitness::Candidate;
use super::{OPERATION, blocked};
use crate::custody::changed_hands;
use crate::driver::Arrival;
use crate::{Owner, Parts, no_such_session, not_a_root, record};

pub(crate) async fn take(owner: Owner, request: TakeoverRequest) -> Result<SessionStatus, Error> {
    let root = Uuid::try_parse(&request.session_id).map_err(|_| no_such_session(OPERATION))?;
    let working_directory = Some(request.working_directory.clone()).filter(|path| !path.is_empty());
    working_directory.iter().try_for_each(|path| record::check_directory(path, OPERATION))?;
    let hold = owner.registry.hold(root).await?;
    acquire(&owner.parts, root, &request).await?;
    hold.receive(Arrival { working_directory, resumes: !request.leave_stopped }).await?;
    Ok(owner.parts.head(root, OPERATION).await?.status())
}

async fn acquire(parts: &Parts, root: Uuid, request: &TakeoverRequest) -> Result<(), Error> {
    let known = parts.find(root, OPERATION).await?.map(|found| found.custody);
    if known.as_ref().is_some_and(|known| known.root != root) {
        return Err(not_a_root(OPERATION));
    }
    let from = match (request.from_machine_id.as_str(), &known) {
        ("", Some(known)) if !known.owner.is_empty() => known.owner.clone(),
        ("", _) => return Err(no_such_session(OPERATION)),
        (named, _) => parts.network.machine(named).await?.id,
    };
    let expected = request.expected_generation;
    match known.filter(|known| known.place == Place::Here) {
        Some(here) if expected.is_some_and(|it| it != here.generation) => {
            Err(changed_hands(OPERATION))
        }
        _ if from == parts.own_id() => parts.head(root, OPERATION).await.map(drop),
        Some(here) if here.owner == from => take_in_place(parts, &here, request).await,
        here => {
            let start = HandOverStart {
                session_id: root.to_string(),
                expected_generation: expected,
                shares_store: false,
            };
            match fetch(parts, &from, start, request).await {
                // An earlier try has gone all the way.
                Err(error)
                    if here.is_some()
                        && error.redirect().is_some_and(|to| to.machine_id == parts.own_id()) =>
                {
                    Ok(())
                }
                other => other,
            }
        }
    }
}

/// From an owner that shares this store. One that has a lease is asked to stop the session first.
async fn take_in_place(
    parts: &Parts,
    custody: &Custody,
    request: &TakeoverRequest,
) -> Result<(), Error> {
    let records = parts.store.tree(custody.root).await.map_err(parts.store_fault(OPERATION))?;
    for record in &records {
        Candidate { parts, request, record, can_repin: false }.check().await?;
    }
    if seize(parts, custody).await?.is_none() {
        return Ok(());
    }
    let start = HandOverStart {
        session_id: custody.root.to_string(),
        expected_generation: Some(custody.generation),
        shares_store: true,
    };
    let silence = match fetch(parts, &custody.owner, start, request).await {
        Err(error) if matches!(error.code(), Code::TakeoverBlocked | Code::Unavailable) => error,
        answered => return answered,
    };
    let Some(seconds) = seize(parts, custody).await? else { return Ok(()) };
    let message = format!(
        "`{}` does not answer, and may still run the session. Its lease ends in {seconds} s, unless it is renewed. Try again then.",
        parts.name_of(&custody.owner)
    );
    Err(blocked(message).because(&silence))
}

/// Gives the seconds that are left of a lease, if one stands in the way.
async fn seize(parts: &Parts, custody: &Custody) -> Result<Option<u64>, Error> {
    match parts.store.seize(custody.claim()).await {
        Ok(()) => Ok(None),
        Err(StoreError::Refused(Some(now)))
            if now.claim() == custody.claim() && now.place == Place::Here =>
        {
            Ok(Some(now.lease.unwrap_or_default().as_secs() + 1))
        }
        Err(StoreError::Refused(Some(now))) if now.place == Place::Leaving => {
            Err(changed_hands(OPERATION))
        }
        Err(error) => Err(parts.store_fault(OPERATION)(error)),
    }
}
