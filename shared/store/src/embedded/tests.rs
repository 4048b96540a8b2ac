use outrigger_chat::Queued;

use outrigger_wire::v1::ContentPart;

use super::*;

async fn create(store: &SledStore, id: u128) -> (Uuid, Record) {
    let session = Uuid::from_u128(id);
    let record =
        Record { agent_session_id: session, definition: "definition".into(), ..Default::default() };
    store
        .create(vec![(
            record.clone(),
            Head { session_id: session.to_string(), ..Default::default() },
        )])
        .await
        .unwrap();
    (session, record)
}

fn item(index: u64, bytes: usize) -> HistoryItem {
    HistoryItem { index, parts: vec![ContentPart::text("x".repeat(bytes))], ..Default::default() }
}

#[tokio::test]
async fn a_session_comes_back_as_its_last_commit_left_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = SledStore::open(folder.path()).unwrap();
    let (session, record) = create(&store, 1).await;
    let queued = |serial| Queued { serial, ..Default::default() };
    let titled = |title: String| Head { title, ..Default::default() };
    let changes = vec![
        Change::Head(titled("long".repeat(50_000)).into()),
        Change::Enqueue(queued(256)),
        Change::Enqueue(queued(2)),
        Change::Enqueue(queued(3)),
        Change::Dequeue { serial: 3 },
    ];
    store.commit(session, changes).await.unwrap();
    store.commit(session, vec![Change::Head(titled("short".into()).into())]).await.unwrap();

    let stored = Stored {
        head: titled("short".into()),
        queued: vec![queued(2), queued(256)],
        ..Default::default()
    };
    assert_eq!(store.load(session).await.unwrap(), Some((record, stored)));
    assert_eq!(store.load(Uuid::from_u128(2)).await.unwrap(), None);
}

#[tokio::test]
async fn large_items_are_paged_and_never_become_unsynced_blobs() {
    let folder = tempfile::tempdir().unwrap();
    let store = SledStore::open(folder.path()).unwrap();
    let (session, _) = create(&store, 1).await;
    let items: Vec<_> = (0..12).map(|index| item(index, limits::ITEM_BYTES * 3 / 4)).collect();
    store.commit(session, items.iter().cloned().map(Change::Append).collect()).await.unwrap();

    assert!(store.history(session, 1..12, End::Oldest).await.unwrap() == items[1..3]);
    assert!(store.history(session, 1..12, End::Newest).await.unwrap() == items[10..]);
    assert_eq!(std::fs::read_dir(folder.path().join("blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn sessions_are_listed_by_prefix_and_page() {
    let folder = tempfile::tempdir().unwrap();
    let store = SledStore::open(folder.path()).unwrap();
    let mut ids = Vec::new();
    for first_digits in [0xa1, 0xa2, 0xa3, 0xb1] {
        ids.push(create(&store, first_digits << 120).await.0);
    }
    let list = async |prefix, after, limit| {
        let heads = store.heads(prefix, after, limit).await.unwrap();
        heads.iter().map(|head| head.session_id.parse().unwrap()).collect::<Vec<Uuid>>()
    };
    assert_eq!(list("", None, 9).await, ids);
    assert_eq!(list("a", None, 2).await, ids[..2]);
    assert_eq!(list("a", Some(ids[1]), 2).await, ids[2..3]);
    assert_eq!(list("a", Some(ids[3]), 2).await, ids[..0]);
}

#[test]
fn a_newer_format_is_refused() {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let table = Table::open(first.path()).unwrap();
    table.apply([(keys::FORMAT.into(), Some(2u32.encode_to_vec()))].into()).unwrap();
    table.sync().unwrap();
    // sled lets go of its lock some time after it is dropped.
    for file in ["conf", "db"] {
        std::fs::copy(first.path().join(file), second.path().join(file)).unwrap();
    }
    assert!(matches!(SledStore::open(second.path()), Err(StoreError::NewerFormat(2))));
}

#[tokio::test]
async fn nothing_is_left_of_a_deleted_session_or_of_one_that_never_came_to_exist() {
    let folder = tempfile::tempdir().unwrap();
    let store = SledStore::open(folder.path()).unwrap();
    let (deleted, unborn, kept) =
        (create(&store, 1).await.0, Uuid::from_u128(2), create(&store, 3).await.0);
    for session in [deleted, unborn, kept] {
        let items = (0..=PURGE_KEYS as u64).map(|index| Change::Append(item(index, 1)));
        store.commit(session, items.collect()).await.unwrap();
    }
    let counts =
        || [deleted, unborn, kept].map(|session| store.table.keys(keys::body(session)).count());

    store.delete(vec![deleted]).await.unwrap();
    assert_eq!(store.head(deleted).await.unwrap(), None);
    assert_eq!(counts(), [0, PURGE_KEYS + 1, PURGE_KEYS + 2]);
    sweep(&store.table).unwrap();
    assert_eq!(counts(), [0, 0, PURGE_KEYS + 2]);
}
