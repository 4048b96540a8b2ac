//! Reads. Whether the caller may see a tree that is another owner's is for the caller to settle.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use outrigger_chat::{Head, Stored};
use outrigger_wire::SessionId;
use outrigger_wire::v1::{
    HistoryItem, ReadContentResponse, StopReason, StoredEntry, TurnCompleted,
};
use prost::Message;

use crate::backend::{Page, Span, State};
use crate::batch::{Kind, content_number};
use crate::loss::lost_item;
use crate::{Custody, End, Place, Record, Store, StoreError};

const EVERY: Range<u64> = 0..u64::MAX;
const PAGE_ENTRIES: u16 = 1024;

/// A session that the store knows of.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub custody: Custody,
    /// This is `None` if the session's tree is gone.
    pub head: Option<Head>,
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, StoreError> {
    M::decode(bytes).map_err(StoreError::failed)
}

fn span(session: SessionId, kind: Kind, numbers: Range<u64>) -> Span {
    Span { session, kind, numbers, from: End::Oldest, most: PAGE_ENTRIES }
}

impl State {
    fn of(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        let is_kept = self.custody.place != Place::Gone;
        self.values
            .iter()
            .filter(move |(own, _)| is_kept && *own == kind)
            .map(|(_, value)| &value[..])
    }
}

impl Store {
    /// Decodes a head, and updates it from the custody, which may have changed since it was
    /// written.
    fn head(&self, custody: &Custody, stored: &[u8]) -> Result<Head, StoreError> {
        let mut head = Head {
            owner_machine_id: custody.owner.to_string(),
            generation: custody.generation.0,
            ..decode(stored)?
        };
        if head.is_running() && self.is_shared() && custody.lease.is_none() {
            head.set_stop_reason(StopReason::LeaseExpired);
        }
        Ok(head)
    }

    pub async fn find(&self, session: SessionId) -> Result<Option<Found>, StoreError> {
        let Some(state) = self.backend.state(session, &[Kind::Head]).await? else {
            return Ok(None);
        };
        let head = state.of(Kind::Head).next().map(|head| self.head(&state.custody, head));
        Ok(Some(Found { head: head.transpose()?, custody: state.custody }))
    }

    /// Lists the first sessions whose ids start with `prefix` and sort after `after`.
    pub async fn heads(
        &self,
        prefix: &str,
        after: Option<SessionId>,
        most: u16,
    ) -> Result<Vec<(Custody, Head)>, StoreError> {
        let Some(ids) = ids(prefix, after) else { return Ok(Vec::new()) };
        let read =
            |(custody, head): (_, Vec<u8>)| self.head(&custody, &head).map(|head| (custody, head));
        self.backend.heads(ids, most).await?.into_iter().map(read).collect()
    }

    /// Lists the root of every tree that is not gone, with its head. It fills the activity index.
    pub fn roots(&self) -> impl Stream<Item = Result<(Custody, Head), StoreError>> {
        let pages = stream::try_unfold(None, move |after| async move {
            let page = self.heads("", after, PAGE_ENTRIES).await?;
            let last = page.last().map(|(_, head)| head.session_id.parse()).transpose();
            if page.is_empty() {
                self.activity.mark_complete();
            }
            let roots = page.into_iter().filter(|(_, head)| head.ancestors.is_empty());
            let roots = roots.map(move |(custody, head)| {
                if self.is_shared() {
                    self.activity.replace(custody.root, &head);
                } else {
                    self.activity.add_if_missing(custody.root, &head);
                }
                Ok((custody, head))
            });
            Ok::<_, StoreError>(
                last.map_err(StoreError::failed)?.map(|last| (stream::iter(roots), Some(last))),
            )
        });
        pages.try_flatten()
    }

    pub async fn load(&self, session: SessionId) -> Result<Option<(Record, Stored)>, StoreError> {
        const KINDS: &[Kind] =
            &[Kind::Record, Kind::Head, Kind::Summary, Kind::Queued, Kind::Command];
        let Some(state) = self.backend.state(session, KINDS).await? else { return Ok(None) };
        let found = state.of(Kind::Record).zip(state.of(Kind::Head)).next();
        let Some((record, head)) = found else { return Ok(None) };
        let stored = Stored {
            head: self.head(&state.custody, head)?,
            queued: state.of(Kind::Queued).map(decode).collect::<Result<_, _>>()?,
            commands: state.of(Kind::Command).map(decode).collect::<Result<_, _>>()?,
            summary: decode(state.of(Kind::Summary).next().unwrap_or_default())?,
        };
        Ok(Some((serde_json::from_slice(record).map_err(StoreError::failed)?, stored)))
    }

    /// Loads the records of a root and of all its descendants.
    pub async fn tree(&self, root: SessionId) -> Result<Vec<Record>, StoreError> {
        let mut wanted = vec![root];
        let mut records = Vec::new();
        while let Some(id) = wanted.pop() {
            let Some((record, stored)) = self.load(id).await? else { continue };
            wanted.extend(stored.head.child_ids());
            records.push(record);
        }
        Ok(records)
    }

    /// Streams every entry of these sessions, which must not change meanwhile.
    pub fn entries(
        &self,
        sessions: &[Record],
    ) -> impl Stream<Item = Result<StoredEntry, StoreError>> + Send {
        let kinds =
            |record: &Record| Kind::ALL.map(|kind| span(record.agent_session_id, kind, EVERY));
        let mut spans: Vec<_> = sessions.iter().flat_map(kinds).collect();
        spans.reverse();
        let pages = stream::try_unfold(spans, move |mut spans| async move {
            let Some(span) = spans.pop() else { return Ok(None) };
            let Page { entries, more } = self.backend.page(span.clone()).await?;
            let rest = entries.last().filter(|_| more).map(|(last, _)| last + 1..EVERY.end);
            spans.extend(rest.map(|numbers| Span { numbers, ..span }));
            let session_id = span.session.to_string();
            let kind = span.kind as u32;
            let entries = stream::iter(entries).map(move |(number, value)| {
                Ok(StoredEntry {
                    session_id: session_id.clone(),
                    kind,
                    number,
                    value: value.into(),
                })
            });
            Ok::<_, StoreError>(Some((entries, spans)))
        });
        pages.try_flatten()
    }

    /// Reads a page of items from one end of `range`, oldest first. A page ends at 1 MiB or 1,024
    /// items. A notice stands in for each lost item.
    pub async fn history(
        &self,
        session: SessionId,
        range: Range<u64>,
        from: End,
    ) -> Result<Vec<HistoryItem>, StoreError> {
        let span = Span { from, ..span(session, Kind::Item, range.clone()) };
        let Page { entries, more } = self.backend.page(span).await?;
        let last = entries.last().filter(|_| more).map(|entry| entry.0);
        let most = PAGE_ENTRIES.into();
        let Range { start, end } = range;
        let covered = match from {
            End::Oldest => start..last.map_or(end, |last| last + 1).min(start.saturating_add(most)),
            End::Newest => last.unwrap_or(start).max(end.saturating_sub(most))..end,
        };
        let readable =
            entries.iter().filter_map(|(index, value)| Some((*index, decode(value).ok()?)));
        let mut stored = BTreeMap::from_iter(readable);
        if covered.clone().any(|index| !stored.contains_key(&index)) {
            // A session that has been deleted or has moved meanwhile has lost nothing.
            let head = self.find(session).await?.and_then(|found| found.head);
            if head.is_none_or(|head| head.history_length < covered.end) {
                return Err(StoreError::failed(format!(
                    "items of {session} in {covered:?} are missing"
                )));
            }
        }
        Ok(covered.map(|index| stored.remove(&index).unwrap_or_else(|| lost_item(index))).collect())
    }

    /// Reads a page of the turns that ended in this range of serials, each with its serial.
    pub async fn turns(
        &self,
        session: SessionId,
        serials: Range<u64>,
    ) -> Result<Vec<(u64, TurnCompleted)>, StoreError> {
        let page = self.backend.page(span(session, Kind::Turn, serials)).await?;
        page.entries.iter().map(|(serial, turn)| Ok((*serial, decode(turn)?))).collect()
    }

    pub async fn last_turn(&self, session: SessionId) -> Result<Option<TurnCompleted>, StoreError> {
        let span = Span { from: End::Newest, most: 1, ..span(session, Kind::Turn, EVERY) };
        self.backend.page(span).await?.entries.pop().map(|(_, turn)| decode(&turn)).transpose()
    }

    /// Reads a page of content that is stored apart from its item.
    pub async fn content(
        &self,
        session: SessionId,
        serial: u64,
        page: u8,
    ) -> Result<Option<ReadContentResponse>, StoreError> {
        let rest = content_number(serial, page)..content_number(serial + 1, 0);
        let span = Span { most: 1, ..span(session, Kind::Content, rest) };
        let Page { mut entries, more } = self.backend.page(span).await?;
        let found = entries.pop().filter(|(number, _)| *number == content_number(serial, page));
        Ok(found.map(|(_, data)| ReadContentResponse { data: data.into(), more }))
    }
}

/// Returns the range of the ids that start with `prefix` and sort after `after`, unless it is
/// empty.
fn ids(prefix: &str, after: Option<SessionId>) -> Option<RangeInclusive<SessionId>> {
    let padded =
        |with: SessionId| format!("{prefix}{}", with.to_string().get(prefix.len()..)?).parse().ok();
    let later = after.map_or(Some(0), |after| after.as_u128().checked_add(1))?;
    let ids = SessionId::from_u128(later).max(padded(SessionId::MIN)?)..=padded(SessionId::MAX)?;
    Some(ids).filter(|ids| !ids.is_empty())
}
