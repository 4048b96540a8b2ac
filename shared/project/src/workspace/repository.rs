//! The git repositories inside a working copy: making them, and reading one that an agent has had.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use outrigger_wire::v1::CopiedRepository;
use rustix::fs::{AtFlags, CWD, linkat};
use tempfile::TempDir;

use crate::checkout::is_plain_path;
use crate::folder::{Folder, is_absent};
use crate::git::{Git, records};
use crate::object::{self, ObjectId, join, split};
use crate::origin::COPIED_SETTINGS;
use crate::private::PrivatePaths;
use crate::scan::{Coverage, Scope, scan};
use crate::store::Store;
use crate::{Failure, Result};

/// `git init` takes a git directory in which it runs for a bare one.
const OWN_SETTINGS: [(&str, &str); 2] = [("core.bare", "false"), ("submodule.active", ".")];

/// Makes a repository in a copy that nobody else has yet. Its history is in `store`.
pub(super) fn create(
    store: &Store,
    top: &Path,
    repository: &CopiedRepository,
    private: &PrivatePaths,
) -> Result<()> {
    let CopiedRepository { path, head, branch, shallow, settings } = repository;
    let is_branch = branch.is_empty() || branch.starts_with("refs/heads/");
    if !(path.is_empty() || is_plain_path(path)) || !is_branch {
        return Err(Failure::malformed("a repository that is not in the project, or on no branch"));
    }
    let work_tree = Folder::open(top)?.make_folders(path, private)?;
    work_tree.make_folders(b".git", &PrivatePaths::default())?;
    let git = Git::private(top.join(OsStr::from_bytes(&join(path, b".git"))));
    git.run(&["init", "--quiet", "--template="], "")?;
    let copied = settings.iter().filter(|(key, _)| COPIED_SETTINGS.contains(&key.as_str()));
    for (key, value) in copied.map(|(key, value)| (&**key, &**value)).chain(OWN_SETTINGS) {
        git.run(&["config", "--", key, value], "")?;
    }
    if !branch.is_empty() {
        git.run(&["symbolic-ref", "HEAD", branch], "")?;
    }
    if head.is_empty() {
        return Ok(());
    }

    let head = ObjectId::from_wire(head)?.to_string();
    let shallow = shallow.iter().map(|id| ObjectId::from_wire(id)).collect::<Result<Vec<_>>>()?;
    if !shallow.is_empty() {
        fs::write(git.directory.join("shallow"), object::lines(&shallow))?;
    }
    let ends: String = shallow.iter().map(|id| format!("--shallow {id}\n")).collect();
    let pack = git.directory.join("objects/pack/pack");
    let args = ["pack-objects", "--quiet", "--revs", "--delta-base-offset"].map(OsStr::new);
    store
        .git
        .start(&[&args[..], &[pack.as_os_str()]].concat(), Some(&format!("{ends}{head}\n")))?
        .output()?;
    git.run(
        &["update-ref", "--no-deref", if branch.is_empty() { "HEAD" } else { branch }, &head],
        "",
    )?;
    git.run(&["read-tree", &head], "")?;
    // A submodule that was never checked out is an empty folder, which no snapshot has.
    for entry in records(&git.run(&["ls-tree", "-rdz", "--full-tree", &head], "")?, 0) {
        let path = entry
            .strip_prefix(b"160000 ")
            .and_then(|rest| rest.splitn(2, |byte| *byte == b'\t').nth(1));
        if let Some(path) = path.filter(|path| is_plain_path(path)) {
            // The user may have put something else there.
            drop(work_tree.make_folders(path, &PrivatePaths::default()));
        }
    }
    Ok(())
}

/// Links to the refs and objects of a copy's repository, without its settings, hooks or alternates.
/// Git can safely read this.
pub(super) struct Quarantine {
    /// It can also read the session's store.
    pub(super) store: Store,
    _folder: TempDir,
}

fn is_data(path: &[u8]) -> bool {
    let names = Vec::from_iter(path.split(|byte| *byte == b'/'));
    match names[..] {
        [b"HEAD" | b"packed-refs" | b"shallow"] | [b"refs", _, ..] => true,
        [b"objects", b"pack", name] => name.ends_with(b".pack") || name.ends_with(b".idx"),
        [b"objects", fan_out, _] => fan_out.len() == 2,
        _ => false,
    }
}

impl Quarantine {
    /// Returns `None` if the copy has no git directory of its own at its top.
    pub(super) fn of(session_store: &Store, top: &Path) -> Result<Option<Self>> {
        let source = match Folder::open(&top.join(".git")) {
            Err(error) if is_absent(&error) => return Ok(None),
            opened => opened?,
        };
        let folder = TempDir::with_prefix_in("quarantine", &session_store.git.directory)?;
        let store = Store::open(folder.path().into(), Some("../../objects"))?;
        let listing = scan(&source, &Scope::default(), Coverage::Everything, &store.git)?;
        for (path, _) in listing.files.iter().filter(|(path, _)| is_data(path)) {
            let (parent, name) = split(path);
            let link = folder.path().join("link");
            match source
                .folder(parent)
                .and_then(|parent| Ok(linkat(parent, name, CWD, &link, AtFlags::empty())?))
            {
                Err(error) if is_absent(&error) => continue,
                linked => linked?,
            }
            // Only now can its kind no longer change.
            if link.symlink_metadata()?.is_file() {
                fs::create_dir_all(folder.path().join(OsStr::from_bytes(parent)))?;
                fs::rename(link, folder.path().join(OsStr::from_bytes(path)))?;
            } else {
                fs::remove_file(link)?;
            }
        }
        Ok(Some(Self { store, _folder: folder }))
    }
}
