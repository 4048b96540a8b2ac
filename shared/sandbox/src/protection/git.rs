//! Git's control files: those that have git run a program, or look for its configuration elsewhere.
//!
//! A git directory is recognised by its `HEAD`, not its name, since git takes any folder for one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use super::{ApprovalNeeded, Change, Protection, Verdict, metadata_if_exists, parent, replace};
use crate::git_config::{Config, ConfigKind};
use crate::resolve::Resolved;

pub(super) const HEAD: &str = "HEAD";
/// No control file that git writes is larger.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Head,
    Hooks,
    Hook,
    /// `git init` copies these, and git never runs them.
    SampleHook,
    Config,
    Modules,
    /// `.git`, which is a git directory or names one.
    DotGit,
    /// `commondir`, which names the repository of a linked work tree.
    CommonDirectory,
    /// `gitdir`, which names that work tree's `.git`.
    Backlink,
    Alternates,
}

/// The files of a git directory whose content decides what git does, beside its hooks.
const FILES: [(&str, Kind); 5] = [
    ("config", Kind::Config),
    ("config.worktree", Kind::Config),
    ("commondir", Kind::CommonDirectory),
    ("gitdir", Kind::Backlink),
    ("objects/info/alternates", Kind::Alternates),
];

#[derive(Clone, Debug)]
pub(super) struct ControlFile {
    pub(super) kind: Kind,
    pub(super) path: PathBuf,
    /// The git directory that it belongs to, or else the folder that holds it.
    pub(super) directory: PathBuf,
}

impl Kind {
    pub(super) fn is_pointer(self) -> bool {
        matches!(self, Self::DotGit | Self::CommonDirectory | Self::Backlink | Self::Alternates)
    }
}

fn is_called(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

pub(super) fn is_dot_git(path: &Path) -> bool {
    is_called(path, ".git")
}

/// A remote has a `HEAD` too, beside branches that may be called `config` or `hooks`.
fn is_among_remote_refs(path: &Path) -> bool {
    let mut parts = path.iter();
    parts.find(|part| *part == ".git").is_some()
        && ["refs/remotes", "logs/refs/remotes"]
            .iter()
            .any(|refs| parts.as_path().starts_with(refs))
}

fn has_head(folder: &Path) -> io::Result<bool> {
    Ok(!is_among_remote_refs(folder)
        && metadata_if_exists(&folder.join(HEAD))?.is_some_and(|head| !head.is_dir()))
}

fn is_git_directory(folder: &Path) -> io::Result<bool> {
    Ok(is_dot_git(folder) || has_head(folder)?)
}

pub(super) fn classify(path: &Path) -> io::Result<Option<ControlFile>> {
    let found = |kind, directory: &Path| {
        Ok(Some(ControlFile { kind, path: path.into(), directory: directory.into() }))
    };
    for (depth, hooks) in
        path.ancestors().enumerate().filter(|(_, folder)| is_called(folder, "hooks"))
    {
        if is_git_directory(parent(hooks))? {
            let kind = match depth {
                0 => Kind::Hooks,
                1 if path.extension().is_some_and(|extension| extension == "sample") => {
                    Kind::SampleHook
                }
                _ => Kind::Hook,
            };
            return found(kind, parent(hooks));
        }
    }
    for (name, kind) in FILES {
        let mut folders = path.ancestors();
        if name.rsplit('/').all(|part| folders.next().is_some_and(|folder| is_called(folder, part)))
            && let Some(directory) = folders.next()
            && is_git_directory(directory)?
        {
            return found(kind, directory);
        }
    }
    if is_dot_git(path) {
        found(Kind::DotGit, path)
    } else if is_called(path, ".gitmodules") {
        found(Kind::Modules, parent(path))
    } else if path.ends_with(HEAD) && !is_among_remote_refs(path) {
        found(Kind::Head, parent(path))
    } else {
        Ok(None)
    }
}

/// Returns `None` unless it is a regular file of a size that git would write.
pub(super) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !metadata_if_exists(path)?.is_some_and(|found| found.is_file()) {
        return Ok(None);
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut content = Vec::new();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    file.take(MAX_BYTES + 1).read_to_end(&mut content)?;
    Ok((content.len() as u64 <= MAX_BYTES).then_some(content))
}

impl Protection {
    fn is_own(&self, file: &ControlFile) -> bool {
        let is_in_own = file.kind != Kind::Modules && self.own.contains(&file.directory);
        is_in_own || self.own.contains(&file.path)
    }

    /// Whether `path` marks a repository that this launch has not made.
    pub(super) fn is_others_repository(&self, path: &Path) -> io::Result<bool> {
        if is_dot_git(path) {
            return Ok(!self.own.contains(path));
        }
        let is_head =
            path.ends_with(HEAD) && metadata_if_exists(path)?.is_some_and(|found| !found.is_dir());
        Ok(is_head && !self.own.contains(parent(path)) && has_settings(parent(path))?)
    }

    pub(super) fn check_control_file(
        &self,
        file: &ControlFile,
        change: Change<'_>,
    ) -> io::Result<Verdict> {
        let path = &file.path;
        let is_own = self.is_own(file);
        let found = metadata_if_exists(path)?;
        let mut verdict = Verdict::default();
        let is_allowed = match (file.kind, change) {
            (Kind::Head, Change::Remove) => is_own || !has_settings(&file.directory)?,
            (Kind::Head, Change::MakeDirectory | Change::Metadata { .. }) => true,
            (Kind::Head, _) => is_git_directory(&file.directory)? || self.adopt(&file.directory)?,
            (Kind::Hook, _) => false,
            (Kind::Hooks | Kind::DotGit, Change::MakeDirectory) => true,
            (Kind::SampleHook, Change::Write) => is_own || found.is_none(),
            (Kind::Config, Change::Remove) => {
                is_own && read(path)?.is_some_and(|content| self.is_inert(file, &content))
            }
            (_, Change::Remove | Change::Metadata { .. }) => is_own,
            (Kind::Hooks | Kind::SampleHook, _) => false,
            (_, Change::Write) => {
                let may_be_new = is_own || matches!(file.kind, Kind::DotGit | Kind::Modules);
                let may_write =
                    if found.is_some() { is_own && file.kind.is_pointer() } else { may_be_new };
                verdict.must_watch = may_write && !self.watchlist.has_failed;
                verdict.must_watch
            }
            (_, Change::Rename { source }) => return self.check_replacement(file, source),
            _ => false,
        };
        Ok(if is_allowed { verdict } else { Verdict::ask(path, &scope(file)) })
    }

    /// Git changes its configuration by renaming a lock file over it.
    fn check_replacement(&self, file: &ControlFile, source: &Path) -> io::Result<Verdict> {
        let Some(content) = read(source)? else {
            return Ok(Verdict::ask(&file.path, &scope(file)));
        };
        let old = if metadata_if_exists(&file.path)?.is_some() {
            read(&file.path)?
        } else {
            Some(Vec::new())
        };
        let details = match old {
            Some(old) if old == content => None,
            Some(old) if !file.kind.is_pointer() => {
                let old = Config::parse(&old);
                let new = Config::parse(&content);
                old.unsafe_changes(&new, self.config_kind(file), &|to| {
                    self.is_inside(&file.directory, to)
                })
            }
            _ => (!self.is_own(file) || !self.is_inert(file, &content)).then(String::new),
        };
        let path = &file.path;
        let approval_needed = details.map(|details| ApprovalNeeded {
            path: path.clone(),
            scope: path.clone(),
            details,
        });
        Ok(Verdict { approval_needed, content: Some(content), must_watch: false })
    }

    fn config_kind(&self, file: &ControlFile) -> ConfigKind {
        match file.kind {
            Kind::Modules => ConfigKind::Modules,
            _ if self.is_own(file) => ConfigKind::NewRepository,
            _ => ConfigKind::UsersRepository,
        }
    }

    /// Whether a folder may become a git directory. If so, each of its files is replaced by a copy
    /// of what was judged, which no process has open and which has no other name.
    fn adopt(&self, directory: &Path) -> io::Result<bool> {
        let hooks = directory.join("hooks");
        if let Some(found) = metadata_if_exists(&hooks)? {
            let is_sample = |entry: &fs::DirEntry| {
                entry.path().extension().is_some_and(|extension| extension == "sample")
            };
            if !found.is_dir()
                || !fs::read_dir(hooks)?.all(|entry| entry.as_ref().is_ok_and(is_sample))
            {
                return Ok(false);
            }
        }
        for (name, kind) in FILES {
            let file =
                ControlFile { kind, path: directory.join(name), directory: directory.into() };
            if metadata_if_exists(&file.path)?.is_none_or(|found| found.is_dir()) {
                continue;
            }
            let is_direct = Resolved::new(&file.path)?.links.is_empty();
            match read(&file.path)?.filter(|content| is_direct && self.is_inert(&file, content)) {
                Some(content) => replace(&file.path, &content)?,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Whether a file with this content runs nothing, and leads git only to places that are protected.
    pub(super) fn is_inert(&self, file: &ControlFile, content: &[u8]) -> bool {
        let is_inside = |to: &str| self.is_inside(&file.directory, to);
        if !file.kind.is_pointer() {
            let config_kind = if file.kind == Kind::Modules {
                ConfigKind::Modules
            } else {
                ConfigKind::NewRepository
            };
            return Config::default()
                .unsafe_changes(&Config::parse(content), config_kind, &is_inside)
                .is_none();
        }
        let Ok(text) = str::from_utf8(content).map(|text| text.trim_end_matches('\n')) else {
            return false;
        };
        match file.kind {
            _ if text.is_empty() => true,
            Kind::DotGit => text
                .strip_prefix("gitdir: ")
                .is_some_and(|to| self.is_inside(parent(&file.path), to)),
            // Git needs no `HEAD` in the target, so any other folder would go unprotected.
            Kind::CommonDirectory => {
                let common = parent(parent(&file.directory));
                text == "../.."
                    && self.rules.covers(common)
                    && is_git_directory(common).unwrap_or(false)
            }
            Kind::Backlink => {
                let is_in_scratch = destination(&file.directory, text)
                    .is_some_and(|target| target.starts_with("/tmp"));
                text.ends_with("/.git") && (is_in_scratch || is_inside(text))
            }
            _ => text.lines().all(|to| self.is_inside(&file.directory.join("objects"), to)),
        }
    }

    /// Whether a `.git` file names a folder that is no git directory, and so could still become anything.
    pub(super) fn is_dangling(file: &ControlFile, content: &[u8]) -> bool {
        let named =
            str::from_utf8(content).ok().and_then(|text| text.trim_end().strip_prefix("gitdir: "));
        let target = named.and_then(|to| destination(parent(&file.path), to));
        file.kind == Kind::DotGit
            && target.is_some_and(|target| !has_head(&target).unwrap_or(false))
    }

    fn is_inside(&self, from: &Path, written: &str) -> bool {
        destination(from, written).is_some_and(|target| {
            let is_direct =
                Resolved::allowing_missing(&target).is_ok_and(|route| route.links.is_empty());
            is_direct && self.rules.covers(&target) && !is_among_remote_refs(&target)
        })
    }
}

/// Whether a folder has anything that would lose its protection with the folder's `HEAD`.
fn has_settings(directory: &Path) -> io::Result<bool> {
    for name in FILES.iter().map(|(name, _)| *name).chain(["hooks"]) {
        if metadata_if_exists(&directory.join(name))?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn scope(file: &ControlFile) -> PathBuf {
    match file.kind {
        Kind::Hook | Kind::SampleHook => file.directory.join("hooks"),
        _ => file.path.clone(),
    }
}

/// Resolves a pointer's target. Returns `None` for a path that git could read in another way:
/// quoted, padded, or with `..` after a name.
fn destination(from: &Path, written: &str) -> Option<PathBuf> {
    let is_odd = written.starts_with(['"', '~', '%']) || written.contains(char::is_control);
    if is_odd || written != written.trim() {
        return None;
    }
    let mut target = from.to_owned();
    let mut has_name = false;
    for part in Path::new(written).components() {
        match part {
            Component::ParentDir if has_name => return None,
            Component::ParentDir => drop(target.pop()),
            Component::CurDir => {}
            other => {
                has_name = true;
                target.push(other);
            }
        }
    }
    Some(target)
}
