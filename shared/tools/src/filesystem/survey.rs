//! What a model should know of a project before it starts: facts, and which files to read.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use outrigger_sandbox::group::ProcessGroup;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

/// In each folder, the first of these counts.
const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const SKILL_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
const MAX_SKILLS: usize = 100;
const STATUS_LINES: usize = 20;
const GIT_BYTES: u64 = 64 << 10;
const GIT_TIMEOUT: Duration = Duration::from_secs(2);
/// Nobody approves this, so it takes no program or setting from where an agent can write unasked.
const GIT: [&str; 8] = [
    "/usr/bin/env",
    "PATH=/usr/local/bin:/usr/bin:/bin",
    "GIT_CONFIG_GLOBAL=/dev/null",
    "GIT_CONFIG_NOSYSTEM=1",
    "GIT_ALLOW_PROTOCOL=",
    "git",
    "-c",
    "core.fsmonitor=false",
];

pub(super) async fn survey() -> Value {
    let folder = std::env::current_dir().unwrap_or_default();
    let top = folder.ancestors().find(|above| above.join(".git").exists());
    let mut facts = format!(
        "Platform: {} on {}\nWorking directory: {}\n",
        std::env::consts::OS,
        std::env::consts::ARCH,
        folder.display()
    );
    match top {
        Some(top) => facts += &format!("Git repository: {}\n{}", top.display(), git_state().await),
        None => facts += "It is not in a git repository.\n",
    }
    let top = top.unwrap_or(&folder);
    let mut folders = Vec::from_iter(folder.ancestors().take_while(|above| above.starts_with(top)));
    folders.reverse();
    let instructions = folders.iter().filter_map(|folder| {
        INSTRUCTION_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
    });
    json!({"facts": facts, "instructions": texts(instructions), "skills": texts(skills(&folders))})
}

fn texts(paths: impl IntoIterator<Item = PathBuf>) -> Vec<String> {
    paths.into_iter().flat_map(|path| path.into_os_string().into_string()).collect()
}

/// Lists each `SKILL.md` once, even if one folder of skills is a link to the other.
fn skills(folders: &[&Path]) -> Vec<PathBuf> {
    let homes = folders.iter().flat_map(|folder| SKILL_FOLDERS.map(|name| folder.join(name)));
    let entries = homes.flat_map(fs::read_dir).flatten().flatten();
    let mut files = Vec::from_iter(entries.map(|entry| entry.path().join("SKILL.md")));
    files.sort();
    let mut seen = HashSet::new();
    files.retain(|file| file.is_file() && file.canonicalize().is_ok_and(|real| seen.insert(real)));
    files.truncate(MAX_SKILLS);
    files
}

async fn git_state() -> String {
    // `git status` would run the repository's filters.
    let has_no_filter = git(&["config", "--list", "--name-only"])
        .await
        .is_some_and(|keys| !keys.contains("filter."));
    let status = ["--no-optional-locks", "status", "--short", "--branch", "--ignore-submodules"];
    let branch = ["branch", "--show-current"];
    let log = ["log", "--oneline", "--no-show-signature", "--max-count=5"];
    let (title, state) =
        if has_no_filter { ("Git status", &status[..]) } else { ("Branch", &branch[..]) };
    let (state, log) = tokio::join!(git(state), git(&log));

    let mut text = String::new();
    for (title, output) in [(title, state), ("Latest commits", log)] {
        let Some(output) = output else { continue };
        let mut lines = output.split_inclusive('\n');
        text += &format!("{title}:\n{}", String::from_iter(lines.by_ref().take(STATUS_LINES)));
        if lines.next().is_some() {
            text += "[There are more.]\n";
        }
    }
    text
}

/// Returns `None` if git fails, or takes too long.
async fn git(args: &[&str]) -> Option<String> {
    let (mut group, output) = ProcessGroup::spawn(&[&GIT[..], args].concat(), ".".as_ref()).ok()?;
    let run = async {
        let mut bytes = Vec::new();
        let length = output.take(GIT_BYTES).read_to_end(&mut bytes).await.ok()?;
        let is_good = length as u64 == GIT_BYTES || group.wait().await.ok()?.success();
        is_good.then(|| String::from_utf8_lossy(&bytes).into())
    };
    tokio::time::timeout(GIT_TIMEOUT, run).await.ok()?
}
