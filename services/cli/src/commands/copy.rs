//! `run --copy`, `push` and `pull`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outrigger_client::Client;
use outrigger_fleet::FoundSession;
use outrigger_project::{Origin, Project, Pushed, Reviewer, Storage};
use outrigger_viewer::changes::{self, counted};
use outrigger_viewer::format::{self, revealed, short_id};
use outrigger_wire::v1::CreateSessionRequest;
use outrigger_wire::{Code, Error, Operation};
use serde_json::json;

use super::changes::{count, report};
use super::launch::rooted;
use super::search::find;
use crate::args::{Pull, Push};
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::output::Output;

/// A smaller transfer is over before its progress could be read.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Turns a request for a session in a folder into one for a session in a copy of that.
pub(super) fn describe(request: &mut CreateSessionRequest, include: &[String]) -> Outcome {
    let machine_id = Home::locate()?.network()?.me().machine_id.clone();
    outrigger_project::ask_for_copy(request, &machine_id, include)
        .map_err(|failure| Failure::Local(failure.into()))
}

fn origin(client: Client, session_id: &str, folder: Option<PathBuf>) -> Outcome<Origin> {
    let home = Home::locate()?;
    let me = home.network()?.me().clone();
    Ok(Origin {
        client,
        session_id: session_id.into(),
        storage: Storage { home: home.host().node_home, user: me.user },
        machine_id: me.machine_id,
        folder: folder.map(rooted).transpose()?.map(Into::into),
        progress: Arc::new(show_progress),
    })
}

/// Keeps one line of a terminal up to date. Whatever is printed next overwrites it.
fn show_progress(done: u64, total: u64) {
    let mut screen = std::io::stderr();
    if screen.is_terminal() && total >= PROGRESS_BYTES {
        let line = format!("{} of {}", format::bytes(done.min(total)), format::bytes(total));
        // Progress that cannot be shown is no reason to stop.
        drop(screen.write_all(format!("{line:24}\r").as_bytes()));
    }
}

/// Makes a new session's copy, and returns the notes that it has printed.
pub(super) async fn send(client: &Client, id: &str, output: Output) -> Outcome<Vec<String>> {
    let pushed = origin(client.clone(), id, None)?.push(false).await.inspect_err(|_| {
        output.note(&format!(
            "The session has no copy yet. `outrigger push {}` goes on with it.",
            short_id(id)
        ));
    })?;
    let notes = Vec::from_iter([copied(&pushed)].into_iter().chain(left_behind(&pushed)));
    for note in &notes {
        output.note(note);
    }
    Ok(notes)
}

fn copied(pushed: &Pushed) -> String {
    format!(
        "Copied {}, of which {} had to be sent.",
        counted(count(&pushed.result.files), "file"),
        format::bytes(pushed.bytes)
    )
}

fn left_behind(pushed: &Pushed) -> impl Iterator<Item = String> {
    changes::skipped(&pushed.skipped).into_iter().map(|(why, paths)| {
        let hint =
            if why == changes::IGNORED { " (`--include GLOB` copies such files)" } else { "" };
        format!("Left behind, as {why}: {paths}{hint}")
    })
}

pub(super) async fn push(Push { session, markers, cwd }: Push, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let mut pushed = origin(client, &status.session_id, cwd)?.push(markers).await?;
    // Ignored files were named when the copy was made.
    pushed.skipped.ignored.take_if(|_| !pushed.is_first);
    for note in left_behind(&pushed) {
        output.note(&note);
    }
    let done = match count(&pushed.result.files) {
        _ if pushed.is_first => copied(&pushed),
        0 => "The copy has all of your changes.".into(),
        files => format!("Pushed {}:", counted(files, "file")),
    };
    if let Some(files) = pushed.result.files.as_mut().filter(|_| pushed.is_first && !output.json) {
        *files = Default::default();
    }
    report(
        &pushed.result,
        json!({"id": status.session_id, "sentBytes": pushed.bytes}),
        &done,
        output,
    )
}

pub(super) async fn pull(flags: Pull, output: Output) -> Outcome {
    let Pull { exchange: Push { session, markers, cwd }, branch, allow_protected } = flags;
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let id = status.session_id;
    let origin = origin(client, &id, cwd)?;
    let reviewer = Arc::new(Review { home: Home::locate()?, allow_protected, output });
    let Some(branch) = branch else {
        let result = origin.pull(markers, reviewer).await?;
        let done = match count(&result.files) {
            0 => "Your folder has all of the session's changes.".into(),
            files => format!("Pulled {}:", counted(files, "file")),
        };
        return report(&result, json!({"id": id}), &done, output);
    };
    let pulled = origin.pull_branch(branch.clone(), reviewer).await?;
    if pulled.has_uncommitted {
        output.note(&format!(
            "The copy also has changes that are in no commit. `outrigger pull {}` brings all.",
            short_id(&id)
        ));
    }
    let value = json!({"id": id, "branch": branch, "commit": pulled.commit, "hasUncommitted": pulled.has_uncommitted});
    output.result(&value, &format!("The branch `{branch}` is at {}.", short_id(&pulled.commit)))
}

struct Review {
    home: Home,
    allow_protected: bool,
    output: Output,
}

impl Reviewer for Review {
    fn protected(
        &self,
        project: &Project,
        profiles: &[String],
        paths: &[&Path],
    ) -> Result<Vec<bool>, Error> {
        outrigger_node::protection::protected(&self.home, project, profiles, paths)
    }

    fn approve(&self, patch: &str) -> Result<(), Error> {
        self.output.note("The session has changed files that can run without being asked, or that git ignores here:");
        self.output.note(revealed(patch).trim_end());
        if self.allow_protected || self.output.confirm("Pull these too?") == Some(true) {
            return Ok(());
        }
        let message = "Nothing was pulled. If those changes are safe, give `--allow-protected`.";
        Err(Operation::Mutate.error(Code::Unauthorized, message))
    }
}
