use outrigger_chat::{Change, Head};
use outrigger_wire::limits;
use outrigger_wire::v1::{ContentPart, HistoryItem};

use super::trees::PURGE_KEYS;
use super::*;
use crate::{Batch, Claim, Record, Store};

fn open(folder: &Path) -> (Store, Arc<Trees>) {
    let sled = Sled::open(folder, "me").unwrap();
    let trees = sled.trees.clone();
    (Store { backend: Box::new(sled), me: "me".into() }, trees)
}

fn session(id: Uuid, items: usize, bytes: usize) -> Batch {
    let (mut batch, parts) = (Batch::default(), vec![ContentPart::text("x".repeat(bytes))]);
    batch.session(&Record { agent_session_id: id, ..Default::default() }, Head::default()).unwrap();
    let item = |index| HistoryItem { index, parts: parts.clone(), ..Default::default() };
    batch.changes(id, (0..items as u64).map(item).map(Change::Append));
    batch
}

#[tokio::test]
async fn large_items_never_become_unsynced_blobs() {
    let (folder, id) = (tempfile::tempdir().unwrap(), Uuid::max());
    let (store, _) = open(folder.path());
    store.create(id, session(id, 12, limits::ITEM_BYTES * 3 / 4)).await.unwrap();
    assert_eq!(std::fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
}

/// A table that nothing has open, with one value.
fn table_with(key: &[u8], value: Vec<u8>) -> tempfile::TempDir {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let table = Table::open(first.path()).unwrap();
    table.apply([(key.into(), Some(value))].into()).unwrap();
    table.sync().unwrap();
    // sled lets go of its lock some time after it is dropped.
    for file in ["conf", "db"] {
        std::fs::copy(first.path().join(file), second.path().join(file)).unwrap();
    }
    second
}

#[test]
fn a_newer_format_is_refused() {
    let folder = table_with(keys::FORMAT, 2u32.encode_to_vec());
    assert!(matches!(Sled::open(folder.path(), "me"), Err(StoreError::NewerFormat(2))));
}

#[test]
fn a_snapshot_that_was_cut_short_does_not_keep_the_store_shut() {
    for written in [0, 5, 500] {
        let folder = table_with(b"key", b"value".into());
        let snapshot = folder.path().join("snap.0000000000000100.generating");
        std::fs::write(snapshot, vec![1; written]).unwrap();
        assert_eq!(Table::open(folder.path()).unwrap().get(b"key").unwrap().unwrap(), b"value");
    }
}

#[test]
fn a_first_start_that_was_cut_short_does_not_keep_the_store_shut() {
    let settings = std::fs::read(table_with(b"key", Vec::new()).path().join("conf")).unwrap();
    for written in [0, settings.len() / 2, settings.len() - 4] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("conf"), &settings[..written]).unwrap();
        Table::open(folder.path()).unwrap();
        assert_eq!(std::fs::read(folder.path().join("conf")).unwrap().len(), settings.len());
    }
}

#[tokio::test]
async fn nothing_is_left_of_a_deleted_session_or_of_one_that_never_came_to_exist() {
    let folder = tempfile::tempdir().unwrap();
    let (store, trees) = open(folder.path());
    let [deleted, unborn] = [1, 2].map(|id| Claim { root: Uuid::from_u128(id), generation: 1 });
    let keys = || trees.table.keys(vec![]..vec![u8::MAX]).count();
    store.create(Uuid::max(), session(Uuid::max(), 1, 1)).await.unwrap();
    let kept = keys();

    store.create(deleted.root, session(deleted.root, PURGE_KEYS, 1)).await.unwrap();
    store.remove(deleted).await.unwrap();
    assert_eq!(keys(), kept);

    let mut draft = store.draft(unborn).await.unwrap();
    draft.batch = session(unborn.root, PURGE_KEYS, 1);
    draft.write().await.unwrap();
    assert!(keys() > PURGE_KEYS);
    trees.sweep().unwrap();
    assert_eq!(keys(), kept);
}
