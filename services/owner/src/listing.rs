//! The `ListSessions` call, and its search of titles and messages.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use outrigger_chat::Head;
use outrigger_store::{Custody, End, Place};
use outrigger_wire::limits::PAGE_SESSIONS;
use outrigger_wire::v1::{
    ListSessionsRequest, ListSessionsResponse, Role, SessionState, SessionStatus,
};
use outrigger_wire::{Code, Error, Operation, SessionId};

use crate::{OwnerState, parse_session_id, record};

const OPERATION: Operation = Operation::Attach;
const QUERY_BYTES: usize = 1024;
const EXCERPT_CHARS: usize = 120;
const CONCURRENT_SEARCHES: usize = 4;

pub(crate) fn page_size(wanted: u32, most: u32) -> u32 {
    if wanted == 0 { most } else { wanted.min(most) }
}

/// The caller must already be authorized.
pub(crate) async fn list(
    state: &OwnerState,
    request: ListSessionsRequest,
) -> Result<ListSessionsResponse, Error> {
    let ListSessionsRequest {
        id_prefix,
        page_size: wanted,
        page_token,
        include_other_owners,
        query,
        latest,
        working_directory,
    } = request;
    let is_listed = |custody: &Custody| {
        include_other_owners || custody.place == Place::Leaving || custody.owner == *state.own_id()
    };
    let is_paged = [&id_prefix, &page_token, &query].iter().any(|member| !member.is_empty());
    if (latest > 0 && is_paged) || (latest == 0 && !working_directory.is_empty()) {
        let rule = "`working_directory` needs `latest`, and that takes no prefix, token or query.";
        return Err(OPERATION.error(Code::InvalidRequest, rule));
    }
    if latest > 0 {
        let folder = Some(Path::new(&working_directory)).filter(|_| !working_directory.is_empty());
        let heads = state.store.latest(latest.min(PAGE_SESSIONS) as usize, folder, is_listed).await;
        let mut response = ListSessionsResponse::default();
        for (custody, head) in heads.map_err(state.store_error(OPERATION))? {
            response.sessions.push(status(state, custody.root, &custody, &head).await);
        }
        return Ok(response);
    }
    if query.len() > QUERY_BYTES {
        return Err(OPERATION.error(Code::LimitExceeded, "A search is limited to 1 KiB of text."));
    }
    let query = query.trim().to_lowercase();
    let after = Some(page_token).filter(|token| !token.is_empty()).map(|token| token.parse());
    let after = after.transpose().map_err(|_| {
        OPERATION.error(Code::InvalidRequest, "`page_token` is not from an earlier page.")
    })?;
    let size = page_size(wanted, PAGE_SESSIONS) as usize;
    let heads = state.store.heads(&id_prefix.to_ascii_lowercase(), after, size as u16 + 1).await;
    let heads = heads.map_err(state.store_error(OPERATION))?;
    let last = heads.get(size).map(|_| heads[size - 1].1.session_id.clone());
    let listed = heads.into_iter().take(size).filter(|(custody, head)| {
        is_listed(custody) && (head.ancestors.is_empty() || !id_prefix.is_empty())
    });
    let query = &query;
    let matching = |(custody, head): (Custody, Head)| async move {
        let id = parse_session_id(&head.session_id, OPERATION)?;
        let Some(excerpt) = search(state, id, &head, query).await else { return Ok(None) };
        Ok::<_, Error>(Some(SessionStatus { excerpt, ..status(state, id, &custody, &head).await }))
    };
    let searches = Vec::from_iter(listed.map(matching));
    let found: Vec<_> = stream::iter(searches).buffered(CONCURRENT_SEARCHES).try_collect().await?;
    let sessions = found.into_iter().flatten().collect();
    Ok(ListSessionsResponse { sessions, next_page_token: last.unwrap_or_default() })
}

/// Lists what is shared with a guest, with no search.
pub(crate) async fn list_shared(
    state: &OwnerState,
    user: &str,
    request: ListSessionsRequest,
) -> ListSessionsResponse {
    let ListSessionsRequest { id_prefix, page_size: wanted, page_token, .. } = request;
    let mut roots = state.guests.roots_of(user).into_keys().filter(|root| {
        let id = root.to_string();
        id.starts_with(&id_prefix.to_ascii_lowercase()) && id > page_token
    });
    let page = Vec::from_iter(roots.by_ref().take(page_size(wanted, PAGE_SESSIONS) as usize));
    let next_page_token =
        roots.next().and(page.last()).map(ToString::to_string).unwrap_or_default();
    let mut sessions = Vec::new();
    for root in page {
        if let Ok((custody, head)) = state.find_held(root, OPERATION).await
            && head.guest(user).is_some()
        {
            sessions.push(SessionStatus {
                waiting: false,
                ..status(state, root, &custody, &head).await
            });
        }
    }
    ListSessionsResponse { sessions, next_page_token }
}

async fn status(
    state: &OwnerState,
    id: SessionId,
    custody: &Custody,
    head: &Head,
) -> SessionStatus {
    let mut status = head.status();
    if custody.place == Place::Leaving {
        status.set_state(SessionState::Moving);
    }
    // A head of store format 1 names neither.
    if status.agent.is_empty()
        && let Ok(Some((record, _))) = state.store.load(id).await
    {
        status.agent = record.definition["name"].as_str().unwrap_or_default().into();
        status.model = record::model_name(&record);
    }
    status
}

/// Returns the text around the newest match, which is empty if the title or the id has it.
async fn search(state: &OwnerState, id: SessionId, head: &Head, query: &str) -> Option<String> {
    if head.title.to_lowercase().contains(query) || head.session_id.starts_with(query) {
        return Some(String::new());
    }
    let mut end = head.history_length;
    while end > 0 {
        // A session that is being deleted, or is damaged, must not keep the others from being found.
        let page = state.store.history(id, 0..end, End::Newest).await;
        let page = page.map_err(state.store_error(OPERATION)).inspect_err(Error::log).ok()?;
        let mut messages =
            page.iter().rev().filter(|item| matches!(item.role(), Role::User | Role::Assistant));
        if let Some(found) = messages.find_map(|item| excerpt(&item.text(), query)) {
            return Some(found);
        }
        end = page.first()?.index;
    }
    None
}

/// `query` is in lower case.
fn excerpt(text: &str, query: &str) -> Option<String> {
    let lower = text.to_lowercase();
    let start = lower[..lower.find(query)?].chars().count().saturating_sub(EXCERPT_CHARS / 4);
    let around = String::from_iter(text.chars().skip(start).take(EXCERPT_CHARS));
    let words = Vec::from_iter(around.split_whitespace()).join(" ");
    Some(if start > 0 { format!("…{words}") } else { words })
}
