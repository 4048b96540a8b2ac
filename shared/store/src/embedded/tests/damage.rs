use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::*;
use crate::Place;

const SESSIONS: [SessionId; 3] =
    [SessionId::from_u128(1), SessionId::from_u128(2), SessionId::from_u128(3)];
const ITEMS: u64 = 12;
/// An entry's header, and what an item has before its text.
const BEFORE_TEXT: usize = 42 + 8;

fn text(id: SessionId, index: u64) -> String {
    format!("<{} {index}{}>", id.as_u128(), " word".repeat(index as usize * 9))
}

/// Each input is queued, and then taken into the history.
async fn filled() -> BTreeMap<PathBuf, Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    for id in SESSIONS {
        create(&store, id).await.unwrap();
        for index in 0..ITEMS {
            commit(&store, id, vec![input(index, "waiting")]).await.unwrap();
            let (said, head) = (item(index, &text(id, index)), head(id, index + 1).into());
            let taken = Change::Dequeue { serial: index };
            commit(&store, id, vec![Change::Append(said), Change::Head(head), taken])
                .await
                .unwrap();
        }
    }
    drop(store);
    // It saves the indexes.
    drop(open(folder.path()));
    files(folder.path())
}

/// Says which bytes it has touched.
fn harm(content: &mut Vec<u8>, random: &mut fastrand::Rng) -> Range<usize> {
    let (at, length) = (random.usize(..content.len()), content.len());
    let span = at..length.min(at + random.usize(1..1500));
    match random.u8(..5) {
        0 | 1 => {
            content[at] ^= 1 << random.u8(..8);
            at..at + 1
        }
        2 => {
            content[span.clone()].fill(0xaa);
            span
        }
        3 => {
            content.drain(span.clone());
            span
        }
        _ => {
            content.truncate(at);
            at..length
        }
    }
}

#[tokio::test]
async fn damage_to_any_file_costs_only_what_it_touches_and_is_reported() {
    let whole = filled().await;
    let names = Vec::from_iter(whole.keys().filter(|name| !whole[*name].is_empty()));
    for seed in 0..150 {
        let (mut random, mut files) = (fastrand::Rng::with_seed(seed), whole.clone());
        let name = *random.choice(&names).unwrap();
        let touched = match random.u8(..10) {
            0 => 0..files.remove(name).unwrap().len(),
            _ => harm(files.get_mut(name).unwrap(), &mut random),
        };
        let (folder, case) = (folder_with(&files), format!("seed {seed}: {touched:?} of {name:?}"));
        let victim = SESSIONS.into_iter().find(|id| *name == log("".as_ref(), *id));
        let reported =
            || Vec::from_iter(inspect(folder.path()).unwrap().iter().map(|it| it.session.unwrap()));
        assert_eq!(reported(), victim.as_slice(), "{case}");

        let store = open(folder.path());
        let mut histories = Vec::new();
        for id in SESSIONS {
            say(&store, id, "later").await.expect(&case);
            let items = history(&store, id).await;
            assert_eq!(items.iter().any(HistoryItem::marks_loss), victim == Some(id), "{case}");
            let original = &whole[&log("".as_ref(), id)];
            for index in 0..ITEMS {
                let text = text(id, index);
                let at = original.windows(text.len()).position(|it| it == text.as_bytes()).unwrap();
                let is_spared = touched.end <= at - BEFORE_TEXT || touched.start >= at + text.len();
                match items
                    .get(index as usize)
                    .filter(|it| it.author.is_empty() && it.text() != "later")
                {
                    Some(item) => assert_eq!(item.text(), text, "{case}"),
                    None => assert!(victim == Some(id) && !is_spared, "{case}: item {index}"),
                }
            }
            assert_eq!(items.last().unwrap().text(), "later", "{case}");
            let (_, stored) = store.load(id).await.unwrap().unwrap();
            let has_run = |it: &Queued| items.iter().any(|item| item.text() == text(id, it.serial));
            assert!(!stored.queued.iter().any(has_run), "{case}: input would run again");
            histories.push(items);
        }
        drop(store);

        assert_eq!(reported(), victim.as_slice(), "{case}");
        assert_eq!(repair(folder.path()).unwrap().len(), victim.iter().len(), "{case}");
        assert!(reported().is_empty(), "{case}");
        let store = open(folder.path());
        for (id, before) in SESSIONS.into_iter().zip(histories) {
            assert_eq!(history(&store, id).await, before, "{case}");
        }
        if let Some((id, damaged)) = victim.zip(files.get(name)) {
            let kept = fs::read(folder.path().join(format!("damaged/{id}.1.log"))).unwrap();
            assert!(kept.starts_with(damaged), "{case}");
        }
    }
}

#[tokio::test]
async fn the_same_bytes_are_a_torn_write_or_a_loss_by_whether_they_were_acknowledged() {
    let (folder, id) = (tempfile::tempdir().unwrap(), SESSIONS[0]);
    let store = open(folder.path());
    create(&store, id).await.unwrap();
    let before = files(folder.path());
    say(&store, id, "last").await.unwrap();
    let (after, name) = (files(folder.path()), log("".as_ref(), id));
    for length in (before[&name].len() + 1..after[&name].len()).step_by(23) {
        for (mut files, is_loss) in [(before.clone(), false), (after.clone(), true)] {
            files.insert(name.clone(), after[&name][..length].into());
            let folder = folder_with(&files);
            let store = open(folder.path());
            say(&store, id, "next").await.unwrap();
            let items = history(&store, id).await;
            assert_eq!(inspect(folder.path()).unwrap().len(), usize::from(is_loss));
            assert_eq!(items.iter().any(HistoryItem::marks_loss), is_loss);
            assert!(is_loss || items == [item(0, "next")]);
        }
    }
}

#[tokio::test]
async fn a_writer_that_read_the_session_before_its_damage_is_stopped() {
    let (folder, id) = (folder_with(&filled().await), SESSIONS[0]);
    let store = open(folder.path());
    File::options().write(true).open(log(folder.path(), id)).unwrap().set_len(3000).unwrap();
    let stale = vec![Change::Append(item(ITEMS, "late")), Change::Head(head(id, ITEMS + 1).into())];
    assert!(matches!(commit(&store, id, stale).await, Err(StoreError::Damaged)));
    assert!(history(&store, id).await.iter().any(HistoryItem::marks_loss));
}

#[tokio::test]
async fn a_session_that_was_given_away_is_not_ours_again_when_that_write_is_lost() {
    let (folder, id) = (folder_with(&filled().await), SESSIONS[0]);
    let (store, file) =
        (open(folder.path()), File::options().write(true).open(log(folder.path(), id)).unwrap());
    let length = file.metadata().unwrap().len();
    store.swap(claim(id), Place::Leaving, &"other".into()).await.unwrap();
    file.set_len(length).unwrap();
    let custody = store.find(id).await.unwrap().unwrap().custody;
    assert_eq!(
        (custody.place, custody.owner.as_str(), custody.generation.0),
        (Place::Leaving, "other", 2)
    );
}

#[tokio::test]
async fn content_that_lacks_a_page_is_never_given_as_whole() {
    for (at, readable) in [(1 << 19, 0), (3 << 19, 1)] {
        let (folder, id) = (tempfile::tempdir().unwrap(), SESSIONS[0]);
        let store = open(folder.path());
        create(&store, id).await.unwrap();
        let page = |page| Change::Content { serial: 7, page, data: vec![1; 1 << 20].into() };
        commit(&store, id, vec![page(0), page(1)]).await.unwrap();
        let file = File::options().write(true).open(log(folder.path(), id)).unwrap();
        file.write_all_at(&[0], at).unwrap();
        for page in 0..readable {
            assert!(store.content(id, 7, page).await.unwrap().unwrap().more);
        }
        assert!(store.content(id, 7, readable).await.unwrap().is_none());
    }
}
