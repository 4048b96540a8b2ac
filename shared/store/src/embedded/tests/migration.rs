use parking_lot::Mutex;
use prost::Message;

use super::power_cuts::Disk;
use super::*;
use crate::Place;

const MOVED: SessionId = SessionId::from_u128(9);

fn expected() -> BTreeMap<SessionId, Vec<String>> {
    let said = |id| {
        Vec::from_iter((0..3).map(|index| format!("secret {id} {index} ").repeat(1 + index * 2000)))
    };
    (1..4).map(|id| (SessionId::from_u128(id), said(id))).collect()
}

/// As the release wrote them. `tests/fixtures` has one that it really wrote.
fn format_1() -> BTreeMap<PathBuf, Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let (db, _) = saved::open_sled(folder.path()).unwrap();
    let put = |key: &[&[u8]], value: &[u8]| {
        for (number, chunk) in value.chunks(32 << 10).enumerate() {
            db.insert([&key.concat()[..], &(number as u16).to_be_bytes()].concat(), chunk).unwrap();
        }
    };
    put(&[b"format"], &1u32.encode_to_vec());
    let moved = Custody::new(claim(MOVED).next(), Place::Gone, &"other".into());
    put(&[b"o", MOVED.0.as_bytes()], &serde_json::to_vec(&moved).unwrap());
    put(&[b"i", MOVED.0.as_bytes()], MOVED.0.as_bytes());
    for (id, said) in expected() {
        let (mut batch, root) = (Batch::default(), id.0.as_bytes());
        batch.session(&Record { agent_session_id: id, ..Default::default() }, head(id, 3)).unwrap();
        batch.changes(id, (0..).zip(&said).map(|(index, it)| Change::Append(item(index, it))));
        put(
            &[b"o", root],
            &serde_json::to_vec(&Custody::new(claim(id), Place::Here, &"me".into())).unwrap(),
        );
        put(&[b"i", root], root);
        for (key, value) in batch.writes {
            put(&[b"s", root, root, &[key.kind as u8], &key.number.to_be_bytes()], &value.unwrap());
        }
        db.flush().unwrap();
    }
    files(folder.path())
}

#[tokio::test]
async fn format_1_migrates_whole_after_a_kill_or_a_power_cut_at_any_step() {
    let folder = folder_with(&format_1());
    let ((disk, sync), killed) = (Disk::under(folder.path(), 1), Arc::new(Mutex::new(Vec::new())));
    let (path, kills) = (folder.path().to_owned(), killed.clone());
    let sync = move |file: &File| {
        kills.lock().push(files(&path));
        sync(file)
    };
    drop(open_with(folder.path(), Arc::new(sync)));
    let mut states = std::mem::take(&mut *killed.lock());
    states.extend(std::mem::take(&mut disk.lock().remains).into_iter().step_by(2));
    states.push(files(folder.path()));
    assert!(states.len() > 20);
    for (number, state) in states.iter().enumerate() {
        let restarted = folder_with(state);
        let store = open(restarted.path());
        assert!(contents(&store).await == expected(), "state {number}");
        assert_eq!(store.find(MOVED).await.unwrap().unwrap().custody.owner, "other");
        assert!(inspect(restarted.path()).unwrap().is_empty(), "state {number}");
        let with_text = files(restarted.path()).into_iter().filter(|(_, it)| holds(it, "secret"));
        assert_eq!(with_text.count(), 3, "state {number}");
    }
}

#[tokio::test]
async fn a_store_of_format_1_that_is_damaged_is_kept_and_reported() {
    let whole = format_1();
    for seed in 0..20 {
        let (mut random, mut files) = (fastrand::Rng::with_seed(seed), whole.clone());
        let db = files.get_mut(Path::new("db")).unwrap();
        let at = random.usize(100..db.len() - 100);
        if random.bool() {
            db[at] ^= 4
        } else {
            db.truncate(at)
        }
        let (damaged, folder) = (db.clone(), folder_with(&files));
        assert_eq!(inspect(folder.path()).unwrap().len(), 1, "seed {seed}");

        let store = open(folder.path());
        for (custody, _) in store.roots().try_collect::<Vec<_>>().await.unwrap() {
            assert!(
                history(&store, custody.root).await.last().unwrap().marks_loss(),
                "seed {seed}"
            );
        }
        assert!(fs::read(folder.path().join("format-1.damaged/db")).unwrap() == damaged);
        assert!(repair(folder.path()).unwrap().iter().any(|it| it.session.is_none()));
        assert!(inspect(folder.path()).unwrap().is_empty() && keeps_damaged(folder.path()));
    }
}
