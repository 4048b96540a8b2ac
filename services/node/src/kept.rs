//! What a home keeps for sessions, and which of it none needs any more.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use outrigger_project::{Storage, disk_usage};

use crate::home::Home;

/// The folders of a home that have a subfolder for each user, and where in that these are kept.
pub(crate) const PER_USER_FOLDERS: [(Kind, &str, &str); 6] = [
    (Kind::SessionFolder, "workspaces", ""),
    (Kind::Checkpoints, "checkpoints", ""),
    (Kind::AgentState, "agents", "sessions"),
    (Kind::ProjectCache, "projects", ""),
    (Kind::SandboxHome, "homes", ""),
    (Kind::Copilot, "copilot", ""),
];

/// One folder that is kept.
pub struct Kept {
    pub kind: Kind,
    pub user: String,
    pub path: PathBuf,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    SessionFolder,
    Checkpoints,
    AgentState,
    ProjectCache,
    SandboxHome,
    SetAside,
    Copilot,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::SessionFolder => "session folders",
            Self::Checkpoints => "checkpoints",
            Self::AgentState => "agents' state",
            Self::ProjectCache => "project caches",
            Self::SandboxHome => "sandbox homes",
            Self::SetAside => "set-aside files",
            Self::Copilot => "Copilot",
        }
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub fn list(home: &Home) -> Vec<Kept> {
    let mut found = Vec::new();
    let mut add = |kind, user: String, folder: &Path| {
        let kept =
            |path: PathBuf| Kept { kind, user: user.clone(), bytes: disk_usage(&path), path };
        found.extend(children(folder).into_iter().map(kept));
    };
    for (kind, top, below) in PER_USER_FOLDERS {
        for of_user in children(&home.0.join(top)) {
            add(kind, name(&of_user), &of_user.join(below));
        }
    }
    add(Kind::SetAside, String::new(), &home.0.join("set-aside"));
    found
}

/// All the sessions that one user has. They must be listed after the folders are.
pub struct Sessions {
    pub user: String,
    pub ids: HashSet<String>,
}

/// Returns those that can be removed. A session's folders stay unless it is known to be gone.
pub fn unneeded<'a>(home: &Home, kept: &'a [Kept], sessions: Option<&Sessions>) -> Vec<&'a Kept> {
    let is_gone = |folder: &Kept| {
        sessions.is_some_and(|known| {
            known.user == folder.user && !known.ids.contains(&name(&folder.path))
        })
    };
    let staying = kept.iter().filter(|folder| folder.kind == Kind::Checkpoints && !is_gone(folder));
    let needed: HashSet<_> =
        staying.flat_map(|folder| needed_caches(home, &folder.user, &name(&folder.path))).collect();
    let is_idle = children(&home.0.join("launches")).is_empty();
    let is_unneeded = |folder: &&Kept| match folder.kind {
        Kind::SessionFolder | Kind::Checkpoints | Kind::AgentState => is_gone(folder),
        Kind::ProjectCache => !needed.contains(&folder.path),
        Kind::SandboxHome | Kind::SetAside => is_idle,
        // Its homes may hold a sign-in.
        Kind::Copilot => is_idle && folder.path.ends_with("packages"),
    };
    kept.iter().filter(is_unneeded).collect()
}

fn needed_caches(home: &Home, user: &str, session: &str) -> Vec<PathBuf> {
    let storage = Storage { home: home.0.clone(), user: user.into() };
    storage.projects_of(session).iter().map(|key| storage.projects().join(key)).collect()
}

/// Removes a folder, and returns false if it has come into use since it was listed.
pub fn remove(home: &Home, kept: &Kept) -> io::Result<bool> {
    let lock = File::open(&kept.path)?;
    let is_used = match kept.kind {
        Kind::ProjectCache => {
            let sessions = children(&home.0.join("checkpoints").join(&kept.user));
            let needs_it = |session: &PathBuf| {
                needed_caches(home, &kept.user, &name(session)).contains(&kept.path)
            };
            lock.try_lock().is_err() || sessions.iter().any(needs_it)
        }
        Kind::SandboxHome | Kind::Copilot => !children(&home.0.join("launches")).is_empty(),
        _ => false,
    };
    if is_used {
        return Ok(false);
    }
    home.host().discard(&kept.path).map(|()| true)
}
