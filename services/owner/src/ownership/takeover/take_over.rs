//! The new owner's side of a takeover.

use outrigger_store::{Custody, Place, StoreError};
use outrigger_wire::v1::{HandOverStart, SessionStatus, SyncOperation, TakeoverRequest};
use outrigger_wire::{Code, Error, MachineId, SessionId};

use super::copy::{Attempt, CopyToBring, PendingCopy};
use super::fetch::fetch;
use super::fitness::Candidate;
use super::{OPERATION, blocked};
use crate::forget::Keepers;
use crate::ownership::{Arrival, changed_hands};
use crate::project::{SavedCopy, root_context};
use crate::{Owner, OwnerState, no_such_session, not_a_root, parse_session_id, record};

pub(crate) async fn take_over(
    owner: Owner,
    request: TakeoverRequest,
) -> Result<SessionStatus, Error> {
    let root = parse_session_id(&request.session_id, OPERATION)?;
    let working_directory = Some(request.working_directory.clone()).filter(|path| !path.is_empty());
    if let Some(path) = &working_directory {
        record::check_directory(path, OPERATION)?;
    }
    let state = &*owner.state;
    let mut hold = owner.registry.hold(root).await?;
    let mut attempt = Attempt { request: &request, is_copy_ready: false };
    let former = loop {
        let known = state.find(root, OPERATION).await?.map(|found| found.custody);
        let from = former_owner(state, root, &request, known.as_ref()).await?;
        let Some(pending) = acquire(state, root, known, &from, attempt).await? else { break from };
        drop(hold);
        pending.prepare(state, &request).await?;
        attempt.is_copy_ready = true;
        hold = owner.registry.hold(root).await?;
    };
    let head = state.head(root, OPERATION).await?;
    let generation = head.generation;
    let records = state.store.tree(root).await.map_err(state.store_error(OPERATION))?;
    let record = records
        .iter()
        .find(|record| record.agent_session_id == root && working_directory.is_none());
    let copy =
        record.map(|record| CopyToBring::of(state, record, generation)).transpose()?.flatten();
    if let Some(copy) = &copy {
        hold.fence().await?;
        copy.bring(SyncOperation::Import).await.map_err(|error| {
            let message = format!("The session has moved, but its working copy is still on `{}`. Repeat the takeover. {}", copy.from.name, error.members().message);
            OPERATION.error(error.code(), message).because(&error)
        })?;
    }
    let saved = record.and_then(|record| SavedCopy::of(state, record, &root_context(&head)));
    if let Some(saved) = saved.filter(|_| former != *state.own_id()) {
        saved.inherit(state, &former).await;
    }
    hold.receive(Arrival {
        working_directory,
        has_copy: copy.is_some(),
        resumes: !request.leave_stopped,
    })
    .await?;
    if let Some(copy) = copy {
        Keepers::only(&copy.from.machine_id).forget(root, &state.network).await;
    }
    Ok(state.head(root, OPERATION).await?.status())
}

/// The owner that the request names, or else the one that this machine's store knows.
async fn former_owner(
    state: &OwnerState,
    root: SessionId,
    request: &TakeoverRequest,
    known: Option<&Custody>,
) -> Result<MachineId, Error> {
    match (request.from_machine_id.as_str(), known) {
        (_, Some(known)) if known.root != root => Err(not_a_root(OPERATION)),
        ("", Some(known)) if known.known_owner().is_some() => Ok(known.owner.clone()),
        ("", _) => Err(no_such_session(OPERATION)),
        (named, _) => Ok(MachineId(state.network.machine(named).await?.id)),
    }
}

/// Makes this machine the owner, unless it returns a copy that must be prepared first.
async fn acquire(
    state: &OwnerState,
    root: SessionId,
    known: Option<Custody>,
    from: &MachineId,
    attempt: Attempt<'_>,
) -> Result<Option<PendingCopy>, Error> {
    let expected = attempt.request.expected_generation;
    match known.filter(|known| known.place == Place::Here) {
        Some(here) if expected.is_some_and(|expected| expected != here.generation.0) => {
            Err(changed_hands(OPERATION))
        }
        _ if from == state.own_id() => {
            let generation = state.head(root, OPERATION).await?.generation;
            Ok(attempt.pending_copy(
                &state.store.tree(root).await.map_err(state.store_error(OPERATION))?,
                generation,
            ))
        }
        Some(here) if here.owner == *from => take_over_in_place(state, &here, attempt).await,
        here => {
            let start = HandOverStart {
                session_id: root.to_string(),
                expected_generation: expected,
                shares_store: false,
            };
            match fetch(state, from, start, attempt).await {
                // An earlier attempt has already completed the takeover.
                Err(error)
                    if here.is_some()
                        && error.redirect().is_some_and(|to| to.machine_id == state.own_id().0) =>
                {
                    Ok(None)
                }
                other => other,
            }
        }
    }
}

/// Takes over from an owner that shares this store. If it holds a lease, it is asked to stop first.
async fn take_over_in_place(
    state: &OwnerState,
    custody: &Custody,
    attempt: Attempt<'_>,
) -> Result<Option<PendingCopy>, Error> {
    let request = attempt.request;
    let records = state.store.tree(custody.root).await.map_err(state.store_error(OPERATION))?;
    for record in &records {
        Candidate { state, request, record, can_repin: false }.check().await?;
    }
    if let Some(pending) = attempt.pending_copy(&records, custody.generation.0) {
        return Ok(Some(pending));
    }
    if seize(state, custody).await?.is_none() {
        return Ok(None);
    }
    let start = HandOverStart {
        session_id: custody.root.to_string(),
        expected_generation: Some(custody.generation.0),
        shares_store: true,
    };
    let silence = match fetch(state, &custody.owner, start, attempt).await {
        Err(error) if matches!(error.code(), Code::TakeoverBlocked | Code::Unavailable) => error,
        answered => return answered,
    };
    let Some(seconds) = seize(state, custody).await? else { return Ok(None) };
    let message = format!(
        "`{}` does not answer, and may still run the session. Its lease ends in {seconds} s, unless it is renewed. Try again then.",
        state.name_of(&custody.owner)
    );
    Err(blocked(message).because(&silence))
}

/// Seizes the tree. If a lease prevents that, returns the seconds that are left of the lease.
async fn seize(state: &OwnerState, custody: &Custody) -> Result<Option<u64>, Error> {
    match state.store.seize(custody.claim()).await {
        Ok(()) => Ok(None),
        Err(StoreError::Refused(Some(now)))
            if now.claim() == custody.claim() && now.place == Place::Here =>
        {
            Ok(Some(now.lease.unwrap_or_default().as_secs() + 1))
        }
        Err(StoreError::Refused(Some(now))) if now.place == Place::Leaving => {
            Err(changed_hands(OPERATION))
        }
        Err(error) => Err(state.store_error(OPERATION)(error)),
    }
}
