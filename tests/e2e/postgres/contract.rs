//! What every store must do. Each check runs on the embedded one, and on PostgreSQL.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use outrigger_chat::{Change, Head, Queued, Remembered, Stored, Summary};
use outrigger_store::{Batch, Claim, Database, End, Place, Record, Store, StoreError};
use outrigger_wire::v1::{ContentPart, HistoryItem, StopReason, TurnCompleted};
use outrigger_wire::{Generation, SessionId};

use super::Postgres;

const ME: &str = "me";

async fn shared(server: &Postgres, tenant: &str, machine: &str) -> Store {
    Store::postgres(&Database::parse(&server.url(), None).unwrap(), tenant, machine).await.unwrap()
}

macro_rules! on_both {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                let folder = tempfile::tempdir().unwrap();
                $check(&Store::embedded(folder.path(), ME).unwrap()).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                let server = Postgres::start(None);
                $check(&shared(&server, "ann", ME).await).await;
            }

            #[tokio::test]
            async fn on_postgres_with_a_roles_timeouts() {
                let server = Postgres::start(None);
                server.sql("ALTER ROLE CURRENT_USER SET lock_timeout = '1ms'");
                server.sql("ALTER ROLE CURRENT_USER SET statement_timeout = '1ms'");
                $check(&shared(&server, "ann", ME).await).await;
            }
        }
    )*};
}

on_both!(
    a_session_is_what_its_commits_left,
    pages_end_at_a_mebibyte_from_either_end,
    sessions_are_listed_by_prefix_and_page,
    a_draft_is_all_there_or_not_at_all,
    only_the_present_generation_writes,
    a_tree_that_has_left_cannot_come_back_stale,
);

fn head(id: SessionId) -> Head {
    Head {
        session_id: id.to_string(),
        owner_machine_id: ME.into(),
        generation: 1,
        stop_reason: StopReason::NeverStarted.into(),
        ..Default::default()
    }
}

fn record(id: SessionId) -> Record {
    Record { agent_session_id: id, definition: "nul \0".into(), ..Default::default() }
}

fn session(id: SessionId) -> Batch {
    let mut batch = Batch::default();
    batch.session(&record(id), head(id)).unwrap();
    batch
}

async fn create(store: &Store, id: u128) -> Claim {
    let root = SessionId::from_u128(id);
    store.create(root, session(root)).await.unwrap();
    Claim { root, generation: Generation::FIRST }
}

async fn commit(
    store: &Store,
    claim: Claim,
    changes: impl IntoIterator<Item = Change>,
) -> Result<(), StoreError> {
    let mut batch = Batch::default();
    batch.changes(claim.root, changes);
    store.commit(claim, batch).await
}

fn item(index: u64, bytes: usize) -> HistoryItem {
    HistoryItem { index, parts: vec![ContentPart::text("x".repeat(bytes))], ..Default::default() }
}

fn is_refused<T>(outcome: Result<T, StoreError>) -> bool {
    matches!(outcome, Err(StoreError::Refused(_)))
}

async fn a_session_is_what_its_commits_left(store: &Store) {
    let (claim, mut random) = (create(store, u128::MAX).await, fastrand::Rng::with_seed(7));
    let mut expected = Stored { head: head(claim.root), ..Default::default() };
    let (mut queued, mut commands) = (BTreeMap::new(), BTreeMap::new());
    for _ in 0..60 {
        let mut change = || {
            let serial = random.u64(..4) * 255;
            let text = "é".repeat([0, 9, 70_000][random.usize(..3)]);
            match random.u8(..6) {
                0 => {
                    expected.head.title = text;
                    Change::Head(expected.head.clone().into())
                }
                1 => {
                    expected.summary = Summary { text, end: serial };
                    Change::Summary(expected.summary.clone())
                }
                2 => {
                    let mut input = Queued { serial, ..Default::default() };
                    input.item.id = text;
                    queued.insert(serial, input.clone());
                    Change::Enqueue(input)
                }
                3 => {
                    let mut done = Remembered { command_id: text, ..Default::default() };
                    done.applied.command_count = serial;
                    commands.insert(serial, done.clone());
                    Change::Remember(done)
                }
                4 => {
                    queued.remove(&serial);
                    Change::Dequeue { serial }
                }
                _ => {
                    commands.remove(&serial);
                    Change::Forget { command_count: serial }
                }
            }
        };
        commit(store, claim, [change(), change(), change()]).await.unwrap();
        expected.queued = queued.values().cloned().collect();
        expected.commands = commands.values().cloned().collect();
        assert!(
            store.load(claim.root).await.unwrap() == Some((record(claim.root), expected.clone()))
        );
    }
    assert_eq!(store.load(SessionId::MIN).await.unwrap(), None);
}

async fn pages_end_at_a_mebibyte_from_either_end(store: &Store) {
    let claim = create(store, 1).await;
    let size = |index| if index < 6 { 3 << 18 } else { 1 };
    let items: Vec<_> = (0..2000).map(|index| item(index, size(index))).collect();
    commit(store, claim, items.iter().cloned().map(Change::Append)).await.unwrap();
    let page = async |range, from| store.history(claim.root, range, from).await;
    assert!(page(1..6, End::Oldest).await.unwrap() == items[1..3]);
    assert!(page(1..6, End::Newest).await.unwrap() == items[4..6]);
    assert!(page(0..2000, End::Newest).await.unwrap() == items[976..]);
    assert!(page(9..9, End::Newest).await.unwrap().is_empty());
    assert!(page(1990..2001, End::Oldest).await.is_err());

    let turn = |serial: u64| TurnCompleted { turn_id: serial.to_string(), ..Default::default() };
    let turns = [3, 256].map(|serial| Change::Turn { serial, completed: turn(serial) });
    let content = [(7, 0), (7, 1), (8, 0)].map(|(serial, page)| Change::Content {
        serial,
        page,
        data: vec![page].into(),
    });
    commit(store, claim, turns.into_iter().chain(content)).await.unwrap();
    assert_eq!(store.turns(claim.root, 4..u64::MAX).await.unwrap(), [(256, turn(256))]);
    assert_eq!(store.last_turn(claim.root).await.unwrap(), Some(turn(256)));
    let content = async |page| {
        store.content(claim.root, 7, page).await.unwrap().map(|it| (it.data[0], it.more))
    };
    assert_eq!(
        [content(0).await, content(1).await, content(2).await],
        [Some((0, true)), Some((1, false)), None]
    );

    let records = [record(claim.root)];
    let entries: Vec<_> = store.entries(&records).try_collect().await.unwrap();
    assert_eq!(entries.len(), 2 + 2000 + 2 + 3);
}

async fn sessions_are_listed_by_prefix_and_page(store: &Store) {
    let mut ids = Vec::new();
    for id in [0xa1 << 120, 0xa2 << 120, (0xb0 << 120) - 1, 0xb0 << 120, u128::MAX] {
        ids.push(create(store, id).await.root);
    }
    let list = async |prefix, after, most| {
        let heads = store.heads(prefix, after, most).await.unwrap();
        Vec::from_iter(heads.iter().map(|(custody, _)| custody.root))
    };
    assert_eq!(list("", None, 9).await, ids);
    assert_eq!(list("a", None, 2).await, ids[..2]);
    assert_eq!(list("a", Some(ids[1]), 2).await, ids[2..3]);
    assert_eq!(list("a2000000-0", None, 2).await, ids[1..2]);
    assert_eq!(list("a", Some(ids[3]), 2).await, ids[..0]);
    let long = "a".repeat(40);
    for prefix in ["%", "\0", "é", "a2000000f", &long] {
        assert_eq!(list(prefix, None, 9).await, ids[..0]);
    }
    assert_eq!(store.roots().try_collect::<Vec<_>>().await.unwrap().len(), ids.len());
}

async fn a_draft_is_all_there_or_not_at_all(store: &Store) {
    let claim = Claim { root: SessionId::from_u128(1), generation: Generation(4) };
    let mut replaced = store.draft(claim).await.unwrap();
    replaced.batch = session(claim.root);
    replaced.batch.changes(claim.root, [Change::Enqueue(Queued::default())]);
    replaced.write().await.unwrap();
    assert!(store.load(claim.root).await.unwrap().is_none());
    assert!(store.heads("", None, 9).await.unwrap().is_empty());

    let mut draft = store.draft(claim).await.unwrap();
    assert!(is_refused(replaced.write().await) && is_refused(replaced.activate().await));
    replaced.discard().await.unwrap();
    draft.batch = session(claim.root);
    draft.activate().await.unwrap();
    draft.discard().await.unwrap();
    let (_, stored) = store.load(claim.root).await.unwrap().unwrap();
    assert_eq!((stored.head.generation, stored.queued.len()), (4, 0));
    assert!(is_refused(store.draft(claim.next()).await));
}

async fn only_the_present_generation_writes(store: &Store) {
    let (claim, child) = (create(store, 1).await, SessionId::from_u128(2));
    store.commit(claim, session(child)).await.unwrap();
    assert!(is_refused(commit(store, claim.next(), [Change::Append(item(0, 1))]).await));
    store.swap(claim, Place::Leaving, &"other".into()).await.unwrap();
    for claim in [claim, claim.next()] {
        assert!(is_refused(commit(store, claim, [Change::Append(item(0, 1))]).await));
        assert!(is_refused(store.swap(claim, Place::Leaving, &"third".into()).await));
        assert!(is_refused(store.seize(claim).await));
    }
    assert!(is_refused(store.remove(claim).await));
    let kept = store.find(child).await.unwrap().unwrap().head.unwrap();
    assert_eq!((kept.owner_machine_id.as_str(), kept.generation), ("other", 2));
    assert!(store.history(claim.root, 0..1, End::Oldest).await.is_err());
}

async fn a_tree_that_has_left_cannot_come_back_stale(store: &Store) {
    let (claim, child) = (create(store, 1).await, SessionId::from_u128(2));
    store.commit(claim, session(child)).await.unwrap();
    store.swap(claim, Place::Leaving, &"other".into()).await.unwrap();
    store.remove(claim.next()).await.unwrap();
    assert!(is_refused(store.draft(claim.next()).await));

    let back = claim.next().next();
    store.draft(back).await.unwrap().discard().await.unwrap();
    let forward = store.find(child).await.unwrap().unwrap();
    assert_eq!((forward.custody.owner.as_str(), forward.head), ("other", None));

    let mut draft = store.draft(back).await.unwrap();
    draft.batch = session(claim.root);
    draft.activate().await.unwrap();
    assert!(store.load(child).await.unwrap().is_none());
    store.remove(back).await.unwrap();
    assert!(store.has_had(back).await.unwrap() && store.load(claim.root).await.unwrap().is_none());
}

#[tokio::test]
async fn of_many_owners_one_seizes_a_tree_and_none_while_it_is_leased() {
    let server = Postgres::start(None);
    let names = [ME, "a", "b", "c", "d"];
    let stores = futures::future::join_all(names.map(|name| shared(&server, "ann", name))).await;
    let (claim, stranger) = (create(&stores[0], 1).await, shared(&server, "bob", "e").await);
    assert!(stranger.find(claim.root).await.unwrap().is_none());
    commit(&stores[0], claim, [Change::Append(item(0, 1))]).await.unwrap();
    assert_eq!(stores[1].history(claim.root, 0..1, End::Oldest).await.unwrap(), [item(0, 1)]);
    assert!(stranger.history(claim.root, 0..1, End::Oldest).await.is_err());
    assert!(stranger.heads("", None, 9).await.unwrap().is_empty());
    assert!(
        is_refused(stranger.seize(claim).await) && is_refused(stranger.draft(claim.next()).await)
    );

    let winners = async || {
        let tries = futures::future::join_all(stores[1..].iter().map(|it| it.seize(claim))).await;
        tries.into_iter().filter(Result::is_ok).count()
    };
    stores[0].lease(claim, Some(Duration::from_secs(600))).await.unwrap();
    assert_eq!(winners().await, 0);
    stores[0].lease(claim, Some(Duration::ZERO)).await.unwrap();
    assert_eq!(winners().await, 1);
    assert!(is_refused(stores[0].lease(claim, Some(Duration::from_secs(600))).await));
    assert!(is_refused(stores[0].remove(claim.next()).await));
}

#[tokio::test]
async fn an_owner_sweeps_its_own_drafts_and_a_deleted_tree_leaves_no_row() {
    let server = Postgres::start(None);
    for (id, machine) in [(1, ME), (2, "other")] {
        let (store, root) = (shared(&server, "ann", machine).await, SessionId::from_u128(id));
        let mut draft = store.draft(Claim { root, generation: Generation::FIRST }).await.unwrap();
        draft.batch = session(root);
        draft.write().await.unwrap();
    }
    let store = shared(&server, "ann", ME).await;
    store.remove(create(&store, 3).await).await.unwrap();
    for table in ["trees", "sessions", "entries"] {
        let roots = server.sql(&format!("SELECT DISTINCT root FROM outrigger_{table}"));
        assert_eq!(roots, SessionId::from_u128(2).to_string());
    }
}
