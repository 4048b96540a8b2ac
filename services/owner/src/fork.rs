//! The `Fork` call: the first turns of a session are exported and imported, and its working copy too.

use std::time::SystemTime;

use futures::TryStreamExt;
use outrigger_chat::{Stored, Summary, serial_of};
use outrigger_store::End;
use outrigger_transport::respond;
use outrigger_wire::v1::{ImportRequest, SessionStatus, SyncOperation, SyncStart, TurnCompleted};
use outrigger_wire::{Code, Error, Operation, SessionId, limits};

use crate::archive::{self, Inheritance};
use crate::ownership::DriverRequest;
use crate::project::{FolderHost, save_copy, sync_start};
use crate::{Owner, OwnerState, no_such_session, parse_session_id};

const OPERATION: Operation = Operation::Attach;
const TITLE_SUFFIX: &str = " (fork)";

/// With the `turn` 0, it keeps all turns that have ended.
pub(crate) async fn fork(
    owner: Owner,
    original: SessionId,
    turn: u32,
) -> Result<SessionStatus, Error> {
    let state = &owner.state;
    archive::check_exportable(state, original).await?;
    let loaded = state.store.load(original).await.map_err(state.store_error(OPERATION))?;
    let (record, mut stored) = loaded.ok_or_else(|| no_such_session(OPERATION))?;
    let last_turn = trim(state, original, &mut stored, turn).await?;
    let has_copy = record.copy.is_some();
    let inheritance = Inheritance {
        reach: record.reach.clone(),
        allowed_commands: stored.head.allowed_commands.clone(),
        is_renamed: true,
    };
    let entries =
        respond(|responder| archive::export_alone(state.clone(), (record, stored), responder));
    let entries = entries.into_inner().map_ok(|exported| ImportRequest { entry: exported.entry });
    let forked = archive::import(state.clone(), entries, inheritance).await?;
    let id = parse_session_id(&forked.session_id, OPERATION)?;
    let copy_files = async {
        let (from, ..) = FolderHost::find(state, original, OPERATION).await?;
        let (to, record, _) = FolderHost::find(state, id, OPERATION).await?;
        let import = SyncStart { last_turn: Some(last_turn), ..sync_start(SyncOperation::Import) };
        from.send_copy(&to, import).await?;
        if let Some(saved) = to.saved_copy(state, &record) {
            save_copy(state, saved, async {});
        }
        Ok(())
    };
    if has_copy && let Err(error) = copy_files.await {
        let delete = |reply| DriverRequest::Delete { force: true, reply };
        owner.registry.request(id, OPERATION, delete).await.unwrap_or_else(|second| second.log());
        return Err(error);
    }
    Ok(forked)
}

/// Makes `stored` describe the fork. Returns the number that the last kept turn has among checkpoints.
async fn trim(
    state: &OwnerState,
    id: SessionId,
    stored: &mut Stored,
    turn: u32,
) -> Result<u32, Error> {
    let Stored { head, queued, summary, .. } = stored;
    let turns = ended_turns(state, id, head.serial).await?;
    let ended = turns.len() as u32;
    let kept = if turn == 0 { ended } else { turn };
    let Some((serial, turn_id)) = kept.checked_sub(1).and_then(|index| turns.get(index as usize))
    else {
        let message = match ended {
            0 => "No turn of the session has ended, so there is nothing to fork.".into(),
            _ => format!("The last turn that has ended is {ended}."),
        };
        return Err(OPERATION.error(Code::NotFound, message));
    };
    let mut length = 0;
    'history: while length < head.history_length {
        let page = state.store.history(id, length..head.history_length, End::Oldest).await;
        for item in page.map_err(state.store_error(OPERATION))? {
            if serial_of(&item.turn_id) > serial_of(turn_id) {
                break 'history;
            }
            length += 1;
        }
    }
    if summary.end > length {
        *summary = Summary::default();
    }
    queued.clear();
    let title = head.title.trim_end_matches(TITLE_SUFFIX).chars();
    head.title =
        String::from_iter(title.take(limits::TITLE_CHARS - TITLE_SUFFIX.len())) + TITLE_SUFFIX;
    head.history_length = length;
    head.serial = *serial;
    head.usage = None;
    head.create_time = Some(SystemTime::now().into());
    head.activity_time = head.create_time;
    let begun_after = ended - kept + u32::from(head.turn.is_some());
    Ok(head.turn_count.saturating_sub(begun_after))
}

/// The key and the id of each turn that had ended when the session's serial was `last_serial`.
async fn ended_turns(
    state: &OwnerState,
    id: SessionId,
    last_serial: u64,
) -> Result<Vec<(u64, String)>, Error> {
    let mut turns = Vec::<(u64, String)>::new();
    loop {
        let first = turns.last().map_or(0, |(serial, _)| serial + 1);
        let page = state.store.turns(id, first..last_serial + 1).await;
        let page = page.map_err(state.store_error(OPERATION))?;
        if page.is_empty() {
            return Ok(turns);
        }
        turns.extend(
            page.into_iter().map(|(serial, TurnCompleted { turn_id, .. })| (serial, turn_id)),
        );
    }
}
