mod damage;
mod migration;
mod power_cuts;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::TryStreamExt;
use outrigger_chat::{Change, Head, Queued};
use outrigger_wire::v1::{ContentPart, HistoryItem, QueueItem, StopReason};
use outrigger_wire::{Generation, SessionId};

use super::*;
use crate::{Batch, Claim, End, Record, Store};

fn open_with(folder: &Path, sync: Syncer) -> Store {
    Store {
        backend: Box::new(Embedded::open(folder, "me", sync).unwrap()),
        me: "me".into(),
        activity: Default::default(),
    }
}

/// It syncs nothing, which only a power cut could tell.
fn open(folder: &Path) -> Store {
    open_with(folder, Arc::new(|_| Ok(())))
}

fn claim(root: SessionId) -> Claim {
    Claim { root, generation: Generation::FIRST }
}

fn log(folder: &Path, root: SessionId) -> PathBuf {
    folder.join(format!("sessions/{root}.log"))
}

fn head(id: SessionId, history_length: u64) -> Head {
    let stop_reason = StopReason::Terminated.into();
    Head { session_id: id.to_string(), history_length, stop_reason, ..Default::default() }
}

fn item(index: u64, text: &str) -> HistoryItem {
    HistoryItem { index, parts: vec![ContentPart::text(text)], ..Default::default() }
}

fn input(serial: u64, text: &str) -> Change {
    let item = QueueItem { parts: vec![ContentPart::text(text)], ..Default::default() };
    Change::Enqueue(Queued { serial, item, ..Default::default() })
}

async fn create(store: &Store, id: SessionId) -> Result<(), StoreError> {
    let (mut batch, definition) = (Batch::default(), "the definition".into());
    let record = Record { agent_session_id: id, definition, ..Default::default() };
    batch.session(&record, head(id, 0))?;
    store.create(id, batch).await
}

async fn commit(store: &Store, id: SessionId, changes: Vec<Change>) -> Result<(), StoreError> {
    let mut batch = Batch::default();
    batch.changes(id, changes);
    store.commit(claim(id), batch).await
}

/// Adds an item, as a driver does: from the head that it has read.
async fn say(store: &Store, id: SessionId, text: &str) -> Result<(), StoreError> {
    let mut head = store.find(id).await?.unwrap().head.unwrap();
    let said = Change::Append(item(head.history_length, text));
    head.history_length += 1;
    commit(store, id, vec![said, Change::Head(head.into())]).await
}

async fn history(store: &Store, id: SessionId) -> Vec<HistoryItem> {
    let (length, mut items) =
        (store.find(id).await.unwrap().unwrap().head.unwrap().history_length, Vec::new());
    while (items.len() as u64) < length {
        items.extend(store.history(id, items.len() as u64..length, End::Oldest).await.unwrap());
    }
    items
}

/// What each session has said.
async fn contents(store: &Store) -> BTreeMap<SessionId, Vec<String>> {
    let mut all = BTreeMap::new();
    for (custody, _) in store.roots().try_collect::<Vec<_>>().await.unwrap() {
        let items = history(store, custody.root).await;
        assert!(!items.iter().any(HistoryItem::marks_loss), "{items:?}");
        all.insert(custody.root, items.iter().map(HistoryItem::text).collect());
    }
    all
}

/// Each file below a folder, by its path there.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let below = |path: PathBuf| {
        if path.is_dir() {
            Vec::from_iter(files(&path).into_iter().map(|(name, it)| (path.join(name), it)))
        } else {
            Vec::from_iter(fs::read(&path).map(|content| (path, content)))
        }
    };
    let found = folder::files_in(folder).unwrap().into_iter().flat_map(below);
    found.map(|(path, content)| (path.strip_prefix(folder).unwrap().into(), content)).collect()
}

fn folder_with(files: &BTreeMap<PathBuf, Vec<u8>>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

fn holds(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let folder = folder_with(&[("format-3".into(), vec![]), ("db".into(), vec![7])].into());
    assert!(matches!(Store::embedded(folder.path(), "me"), Err(StoreError::NewerFormat(3))));
    assert_eq!(fs::read(folder.path().join("db")).unwrap(), [7]);
}

#[test]
fn only_one_owner_has_it_open() {
    let folder = tempfile::tempdir().unwrap();
    let _first = open(folder.path());
    assert!(Store::embedded(folder.path(), "me").is_err());
}

#[tokio::test]
async fn pages_are_those_of_a_plain_map_in_whatever_order_entries_come() {
    let (folder, id, mut random) =
        (tempfile::tempdir().unwrap(), SessionId::MAX, fastrand::Rng::with_seed(1));
    let (store, mut plain) = (open(folder.path()), BTreeMap::new());
    create(&store, id).await.unwrap();
    for round in 0..400 {
        let serial = if random.u8(..4) == 0 { random.u64(..400) } else { round };
        let bytes = if random.u8(..20) == 0 { 400_000 } else { random.usize(..9000) };
        let data = vec![round as u8; bytes];
        plain.insert(serial << 8, data.clone());
        commit(&store, id, vec![Change::Content { serial, page: 0, data: data.into() }])
            .await
            .unwrap();
    }
    for _ in 0..200 {
        let (start, from) =
            (random.u64(..400 << 8), random.choice([End::Oldest, End::Newest]).unwrap());
        let (numbers, most) = (start..start + random.u64(..200 << 8), random.u16(1..80));
        let mut all =
            Vec::from_iter(plain.range(numbers.clone()).map(|(key, it)| (*key, it.clone())));
        if from == End::Newest {
            all.reverse();
        }
        let span = Span { session: id, kind: Kind::Content, numbers, from, most };
        let Page { entries, more } = store.backend.page(span).await.unwrap();
        let bytes = |entries: &[(u64, Vec<u8>)]| entries.iter().map(|it| it.1.len()).sum::<usize>();
        assert!(all.starts_with(&entries) && more == (all.len() > entries.len()));
        assert!(!more || entries.len() == most as usize || bytes(&entries) >= 1 << 20);
        assert!(
            entries.len() <= most as usize && bytes(&entries[..entries.len().max(1) - 1]) < 1 << 20
        );
    }
}

#[tokio::test]
async fn more_sessions_than_stay_in_memory_are_all_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (store, ids) = (open(folder.path()), Vec::from_iter((1..600).map(SessionId::from_u128)));
    for id in &ids {
        create(&store, *id).await.unwrap();
    }
    for text in ["one", "two"] {
        futures::future::try_join_all(ids.iter().map(|id| say(&store, *id, text))).await.unwrap();
    }
    let expected =
        BTreeMap::from_iter(ids.iter().map(|id| (*id, vec!["one".into(), "two".into()])));
    assert_eq!(contents(&store).await, expected);
    drop(store);
    assert_eq!(contents(&open(folder.path())).await, expected);
}

#[tokio::test]
async fn nothing_is_left_of_a_deleted_session_or_of_one_that_never_came_to_exist() {
    let folder = tempfile::tempdir().unwrap();
    let [deleted, moved, unborn, kept] = [1, 2, 3, 4].map(SessionId::from_u128);
    let store = open(folder.path());
    for (id, text) in [(deleted, "secret"), (moved, "secret"), (kept, "public")] {
        create(&store, id).await.unwrap();
        say(&store, id, text).await.unwrap();
    }
    File::options().write(true).open(log(folder.path(), deleted)).unwrap().set_len(900).unwrap();
    assert_eq!(repair(folder.path()).unwrap().len(), 1);
    store.remove(claim(deleted)).await.unwrap();
    store.swap(claim(moved), crate::Place::Leaving, &"other".into()).await.unwrap();
    store.remove(claim(moved).next()).await.unwrap();
    let with = |text| files(folder.path()).values().filter(|it| holds(it, text)).count();
    assert_eq!([with("secret"), with("public"), with("the definition")], [0, 1, 1]);

    let mut draft = store.draft(claim(unborn)).await.unwrap();
    draft.batch.changes(unborn, [Change::Append(item(0, "secret"))]);
    draft.write().await.unwrap();
    assert_eq!(with("secret"), 1);
    drop(store);
    let store = open(folder.path());
    assert_eq!(with("secret"), 0);
    assert_eq!(Vec::from_iter(contents(&store).await.into_keys()), [kept]);
    assert!(store.has_had(claim(moved).next()).await.unwrap());
}

#[tokio::test]
async fn a_write_whose_sync_fails_is_not_made_and_the_next_one_is() {
    let (folder, id) = (tempfile::tempdir().unwrap(), SessionId::MAX);
    let is_full = Arc::new(AtomicBool::new(false));
    let full = is_full.clone();
    let sync = move |_: &File| {
        if full.load(Ordering::SeqCst) {
            Err(std::io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    };
    let store = open_with(folder.path(), Arc::new(sync));
    create(&store, id).await.unwrap();
    is_full.store(true, Ordering::SeqCst);
    assert!(say(&store, id, "refused").await.unwrap_err().is_full());
    assert!(create(&store, SessionId::MIN).await.unwrap_err().is_full());
    is_full.store(false, Ordering::SeqCst);
    say(&store, id, "kept").await.unwrap();
    assert_eq!(contents(&store).await, [(id, vec!["kept".into()])].into());
    assert!(inspect(folder.path()).unwrap().is_empty());
}
