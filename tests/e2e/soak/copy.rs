//! A working copy in the pool, and its user, who edits, pushes and pulls while the session does.
//!
//! Each side has a ledger with a line for each edit that it may make. An edit adds one `x` to its line.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use fastrand::Rng;

use super::owners::{Owners, pause};
use crate::support::*;

const LEDGERS: [(&str, &[&str]); 2] = [("session", &["a", "b"]), ("user", &["u"])];
const LINES: usize = 1000;

pub(super) struct WorkingCopy {
    pub(super) session_id: String,
    /// The copy itself, on its worker.
    pub(super) far: PathBuf,
    near: PathBuf,
    /// `push` and `pull`, on the first owner.
    commands: RefCell<[tokio::process::Command; 2]>,
}

/// The command with which the session edits. It reports the edit once that is on disk.
pub(super) fn edit_command(id: &str) -> String {
    format!("flock calls sed -i '/^{id}:/s/$/x/' session && sync session . && echo edited {id}")
}

impl WorkingCopy {
    pub(super) fn start(laptop: &Machine, workers: &[&Machine], near: &Path) -> Self {
        for (name, editors) in LEDGERS {
            let ids = editors.iter().flat_map(|it| (0..LINES).map(move |n| format!("{it}{n}")));
            let text: String = ids.map(|id| format!("{id}:\nafter {id}\n")).collect();
            fs::write(near.join(name), text).unwrap();
        }
        fs::write(near.join(".gitignore"), "calls\nsed*\n").unwrap();
        let git =
            "git init -q && git add . && git -c user.name=U -c user.email=none commit -qm First";
        Running::start(Command::new("sh").args(["-c", git]).current_dir(near)).wait().ok();
        let run =
            ["run", "--model", "echo/echo", "--copy", "--tools-on", "pool:ci", "--detach", "--yes"];
        let started = Running::start(laptop.command(&run).current_dir(near)).wait().ok();
        let session_id = started.stdout.trim().to_owned();
        let users = workers.iter().flat_map(|it| it.path("home/workspaces").read_dir()).flatten();
        let far = users.map(|user| user.unwrap().path().join(&session_id)).find(|it| it.exists());
        let commands = ["push", "pull"].map(|verb| {
            let mut command = tokio::process::Command::from(laptop.command(&[verb, &session_id]));
            command.stdin(Stdio::null()).kill_on_drop(true);
            command
        });
        Self { session_id, far: far.unwrap(), near: near.into(), commands: commands.into() }
    }

    /// Runs `push` or `pull`, and kills it when `patience` is over. Returns whether it succeeded.
    async fn exchange(&self, owners: &Owners, which: usize, patience: Duration) -> bool {
        let running = self.commands.borrow_mut()[which].output();
        let ran = tokio::time::timeout(patience, running).await.ok().map(Result::unwrap);
        let succeeded = ran.is_some_and(|ran| ran.status.success());
        let what = if succeeded { "done" } else { "failed or killed" };
        owners.history().tally.add(format!("pushes and pulls {what}"), 1);
        succeeded
    }

    pub(super) async fn keep_editing(&self, owners: &Owners, mut random: Rng) {
        for id in (0..LINES).map(|number| format!("u{number}")) {
            let (ledger, line) = (self.near.join("user"), format!("{id}:"));
            let edited = fs::read_to_string(&ledger).unwrap().replace(&line, &format!("{line}x"));
            fs::write(ledger, edited).unwrap();
            owners.history().edits.push(id);
            let patience = if random.u8(..5) == 0 { random.u64(..300) } else { 20_000 };
            self.exchange(owners, random.usize(..2), Duration::from_millis(patience)).await;
            pause(random.u64(200..2_000)).await;
        }
    }

    /// Waits until a push and a pull have succeeded.
    pub(super) async fn settle(&self, owners: &Owners) {
        for which in 0..2 {
            while !self.exchange(owners, which, Duration::MAX).await {
                pause(1_000).await;
            }
        }
    }

    /// The ledgers, in the user's folder and in the copy.
    pub(super) fn ledgers(&self) -> [String; 2] {
        [&self.near, &self.far].map(|folder| {
            LEDGERS.map(|(name, _)| fs::read_to_string(folder.join(name)).unwrap()).concat()
        })
    }
}
