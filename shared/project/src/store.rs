//! A bare repository of the node's own. Nothing in it is ever collected, so it needs no refs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout};

use outrigger_transport::files;

use crate::git::{Git, Running};
use crate::object::{Change, ObjectId};
use crate::{Failure, Result};

/// Compressing and looking for deltas would take several times as long as reading a project.
///
/// Each loose object is synced by itself, so only a few stay loose. `fsyncMethod = batch` is not
/// safe: git then reports success even if it cannot move the objects into place, as on a full disk.
const CONFIG: &str = "[core]
bare = true
compression = 0
fsync = objects,pack-metadata
protectNTFS = false
quotePath = false
bigFileThreshold = 8m
[fastimport]
unpackLimit = 8
[pack]
window = 0
[merge]
directoryRenames = false
";
const WRITE_BYTES: usize = 256 << 10;

pub(crate) struct Store {
    pub(crate) git: Git,
    /// A shared lock, which keeps `outrigger prune` away.
    _in_use: File,
}

/// Adds blobs and commits to a store, through `git fast-import`.
pub(crate) struct Importer {
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
    process: Running,
}

/// A commit to make. Its author and date are fixed, so the same files give the same commit.
#[derive(Default)]
pub(crate) struct NewCommit<'a> {
    /// The commit whose files it starts with.
    pub(crate) start: Option<ObjectId>,
    pub(crate) changes: &'a [Change],
    pub(crate) message: &'a str,
    /// If this is set, `start` is its parent, and this branch names it.
    pub(crate) branch: Option<&'a str>,
}

impl Store {
    /// `shared` is the path, from its `objects`, of more objects that it can read.
    pub(crate) fn open(directory: PathBuf, shared: Option<&str>) -> Result<Self> {
        if !directory.join("HEAD").exists() {
            for folder in ["objects/info", "objects/pack", "refs"] {
                DirBuilder::new().recursive(true).mode(0o700).create(directory.join(folder))?;
            }
            files::replace(&directory.join("config"), CONFIG)?;
            files::replace(&directory.join("HEAD"), "ref: refs/heads/none\n")?;
        }
        // That path changes when the home joins a mesh as another user.
        let alternates = directory.join("objects/info/alternates");
        if let Some(path) = shared
            && !fs::read(&alternates).is_ok_and(|written| written == path.as_bytes())
        {
            files::replace(&alternates, path)?;
        }
        let in_use = File::open(&directory)?;
        in_use.lock_shared()?;
        Ok(Self { git: Git::private(directory), _in_use: in_use })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.git.directory.join(name)
    }

    /// Waits until no other thread or process has the lock of this name.
    pub(crate) fn lock(&self, name: &str) -> io::Result<File> {
        let file = fs::File::create(self.path(&format!("{name}.flock")))?;
        file.lock().map(|()| file)
    }

    pub(crate) fn importer(&self) -> Result<Importer> {
        let args = ["fast-import", "--quiet", "--force", "--depth=0", "--done"];
        let mut process = self.git.start(&args, None)?;
        let input = BufWriter::with_capacity(WRITE_BYTES, process.stdin()?);
        Ok(Importer { input, output: BufReader::new(process.stdout()?), process })
    }

    pub(crate) fn commit<const N: usize>(&self, commits: [NewCommit; N]) -> Result<[ObjectId; N]> {
        let mut importer = self.importer()?;
        let mut ids = [ObjectId::EMPTY_TREE; N];
        for (id, commit) in ids.iter_mut().zip(commits) {
            *id = importer.commit(commit)?;
        }
        importer.finish().map(|()| ids)
    }

    /// Starts `git diff-tree` with these options, on just these changes.
    pub(crate) fn diff(&self, changes: &[Change], options: &[&str]) -> Result<Running> {
        let undone = Vec::from_iter(changes.iter().cloned().map(Change::reversed));
        let side = |changes| NewCommit { changes, ..Default::default() };
        let [old, new] = self.commit([side(&undone), side(changes)])?.map(|id| id.to_string());
        self.git.start(&[&["diff-tree", "-r"], options, &[&old, &new]].concat(), Some(""))
    }
}

fn quoted(path: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for byte in path {
        match byte {
            b'"' | b'\\' => quoted.extend([b'\\', *byte]),
            b'\n' => quoted.extend(b"\\n"),
            _ => quoted.push(*byte),
        }
    }
    quoted.extend(b"\"\n");
    quoted
}

impl Importer {
    /// Returns `None` if `content` does not have `size` bytes.
    pub(crate) fn blob(&mut self, content: impl Read, size: u64) -> Result<Option<ObjectId>> {
        let written = write!(self.input, "blob\ndata {size}\n")
            .and_then(|()| ObjectId::of_blob(content, size, &mut self.input));
        written.map_err(|error| self.explain(error))
    }

    pub(crate) fn commit(&mut self, commit: NewCommit) -> Result<ObjectId> {
        let line = self.write_commit(commit).map_err(|error| self.explain(error))?;
        ObjectId::parse(line.as_bytes())
    }

    fn write_commit(&mut self, commit: NewCommit) -> io::Result<String> {
        let NewCommit { start, changes, message, branch } = commit;
        let files = match start {
            None => String::new(),
            Some(parent) if branch.is_some() => format!("from {parent}\n"),
            Some(start) => {
                let listed = self.ask(&format!("ls {start} \"\""))?;
                format!("M 040000 {} \"\"\n", listed.split([' ', '\t']).nth(2).unwrap_or_default())
            }
        };
        let name = format!("refs/heads/{}", branch.unwrap_or("unnamed"));
        let head = format!("commit {name}\nmark :1\ncommitter Outrigger <> 0 +0000\n");
        write!(self.input, "{head}data {}\n{message}\n{files}", message.len())?;
        // A file may take the place of a folder, or the reverse, so removals come first.
        for change in changes.iter().filter(|change| change.new.is_none()) {
            self.input.write_all(&[b"D ", &quoted(&change.path)[..]].concat())?;
        }
        for change in changes {
            let Some(blob) = change.new else { continue };
            write!(self.input, "M {:o} {} ", blob.mode, blob.id)?;
            self.input.write_all(&quoted(&change.path))?;
        }
        if branch.is_none() {
            write!(self.input, "\nreset {name}\n")?;
        }
        self.ask("\nget-mark :1")
    }

    fn ask(&mut self, command: &str) -> io::Result<String> {
        writeln!(self.input, "{command}")?;
        self.input.flush()?;
        let mut line = String::new();
        match self.output.read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line),
        }
    }

    /// A pipe breaks only once git has given up, so its own reason is the better one.
    fn explain(&mut self, error: io::Error) -> Failure {
        self.process.finish().err().unwrap_or(error.into())
    }

    /// Nothing is in the store until this has returned.
    pub(crate) fn finish(mut self) -> Result<()> {
        let written = self.input.write_all(b"done\n").and_then(|()| self.input.flush());
        self.process.finish().and(written.map_err(Into::into))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_stored_even_if_no_folder_for_loose_objects_can_be_made() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().into(), None).unwrap();
        for first_byte in 0..=u8::MAX {
            fs::write(store.path(&format!("objects/{first_byte:02x}")), "").unwrap();
        }
        let [commit] = store.commit([NewCommit { message: "Kept", ..Default::default() }]).unwrap();
        let stored = store.git.run(&["cat-file", "commit", &commit.to_string()], "").unwrap();
        assert!(stored.ends_with(b"Kept"));
    }
}
