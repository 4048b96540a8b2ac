//! Each line of the input is `MODE NAME`: an entry of the tree that a pull has received, however wrong.
//! It is checked out in a folder that has a link to the outside, and a `.git`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::object::ObjectId;
use crate::project::checkout::{Target, checkout};
use crate::scan::Scope;
use crate::store::Store;

/// The store, a blob that as a link leads out, and a tree with one file.
static OBJECTS: LazyLock<(Store, ObjectId, ObjectId)> = LazyLock::new(|| {
    let store = Store::open(tempfile::tempdir().unwrap().keep(), None).unwrap();
    let blob = add(&store, "blob", b"../outside");
    let tree = add(&store, "tree", &[b"100644 config\0", &blob.0[..]].concat());
    (store, blob, tree)
});

fn add(store: &Store, kind: &str, content: &[u8]) -> ObjectId {
    let args = ["hash-object", "-w", "--literally", "--stdin", "-t", kind];
    let mut git = store.git.start(&args, None).unwrap();
    git.stdin().unwrap().write_all(content).unwrap();
    ObjectId::parse(&git.output().unwrap()).unwrap()
}

fn below(folder: &Path) -> Vec<PathBuf> {
    let found =
        walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().flatten();
    found.map(|entry| entry.path().strip_prefix(folder).unwrap().into()).collect()
}

pub(crate) fn check(input: &[u8]) {
    let (store, blob, tree) = &*OBJECTS;
    let entry = |line: &[u8]| {
        let id = if line.starts_with(b"4") { tree } else { blob };
        [line, b"\0", &id.0].concat()
    };
    let entries = input.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let received = add(store, "tree", &Vec::from_iter(entries.flat_map(entry)));
    let Ok(changes) = store.git.changes(ObjectId::EMPTY_TREE, received) else { return };

    let around = tempfile::tempdir().unwrap();
    let top = around.path().join("project");
    for folder in ["outside", "project/.git", "project/src"] {
        fs::create_dir_all(around.path().join(folder)).unwrap();
    }
    symlink("../outside", top.join("link")).unwrap();
    fs::write(top.join("mine"), "mine").unwrap();
    let before = below(around.path());

    let scope = Scope { top: top.clone(), ..Default::default() };
    let outcome =
        checkout(Target { store, scope: &scope, room: u64::MAX }, &changes, &Default::default());
    let mut new = below(around.path());
    assert!(before.iter().all(|path| new.contains(path)), "something is gone");
    new.retain(|path| !before.contains(path));
    assert_eq!(fs::read_to_string(top.join("mine")).unwrap(), "mine");
    for path in &new {
        assert!(path.starts_with("project"), "{path:?} is outside");
        assert!(!path.iter().any(|name| name.eq_ignore_ascii_case(".git")), "{path:?}");
    }
    if !outcome.as_ref().is_ok_and(Vec::is_empty) {
        assert_eq!(new, [] as [PathBuf; 0], "it is half done: {outcome:?}");
    }
}
