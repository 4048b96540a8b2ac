//! Working copies and checkpoints.

mod checkpoints;
mod copies;
mod forks;
mod hostile;
mod on_hosts;
mod property;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// Runs a script with no sandbox, which must succeed.
#[track_caller]
fn sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(folder).env_clear();
    shell.env("PATH", "/usr/bin:/bin").env("LC_ALL", "C.UTF-8");
    Running::start(&mut shell).wait().ok().stdout
}

/// Makes `work` a repository with one commit, of `a` and `b`, which have the numbers from 1 to 9.
pub(crate) fn repository(machine: &Machine) -> PathBuf {
    let script =
        "git init -qb main; git config user.name Ann; git config user.email ann@example.com
        seq 9 | tee a >b; git add .; git commit -qm First";
    sh(&machine.path("work"), script);
    machine.path("work")
}

/// The name, the kind, the run bit and the content of each file below a folder, but not of git's own.
fn files(folder: &Path) -> String {
    sh(
        folder,
        r#"find . -name .git -prune -o -type l -printf '%p -> %l\n' -o -type f -perm -100 -printf '%p runs\n' | sort
        find . -name .git -prune -o -type f -exec sha1sum {} + | sort -k2"#,
    )
}

/// A session of `coder`, whose model makes the calls that it is sent, with no approvals.
struct Session<'a> {
    machine: &'a Machine,
    id: String,
    /// What `run` printed on standard error.
    said: String,
}

impl<'a> Session<'a> {
    #[track_caller]
    fn start(machine: &'a Machine, flags: &[&str]) -> Self {
        let ran = machine
            .run(&[&["run", "--model", "echo/echo", "--detach", "--yes"], flags].concat())
            .ok();
        Self { machine, id: ran.stdout.trim().into(), said: ran.stderr }
    }

    /// Runs `outrigger COMMAND ID FLAGS...`.
    fn run(&self, words: &str) -> Ran {
        let mut words = Vec::from_iter(words.split(' '));
        words.insert(if words[0] == "sessions" { 2 } else { 1 }, &self.id);
        self.machine.run(&words)
    }

    #[track_caller]
    fn say(&self, text: &str) -> String {
        self.machine.run(&["send", &self.id, "--wait", text]).ok().stdout
    }

    /// Has the agent run a command, which must succeed, in a turn of its own.
    #[track_caller]
    fn shell(&self, command: &str) -> String {
        let output = self.say(&shell_call(&format!("set -e\n{command}\necho succeeded")));
        assert!(output.contains("succeeded\n"), "{command}: {output}");
        output
    }

    #[track_caller]
    fn call(&self, name: &str, arguments: Value) {
        self.say(&format!("/tool {name} {arguments}"));
    }

    /// Its copy, or the folder that is kept for it, on the machine where its tools run.
    fn folder(&self, host: &Machine) -> PathBuf {
        host.path("home/workspaces")
            .read_dir()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
            .join(&self.id)
    }

    #[track_caller]
    fn changed(&self, flags: &str) -> Vec<String> {
        let listed = self.run(&format!("diff --json{flags}")).ok().json();
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|file| file["path"].as_str().unwrap().into())
            .collect()
    }
}
