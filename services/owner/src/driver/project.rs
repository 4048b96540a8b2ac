//! What is done to a session's files only while no turn can start.

use outrigger_wire::v1::{UndoRequest, UndoResponse};
use outrigger_wire::{Code, Error, Operation};

use super::requests::Handled;
use super::{Driver, ROOT};
use crate::project::{FolderHost, root_context};

const OPERATION: Operation = Operation::Mutate;
/// How many files the model is told of by name.
const NAMED_FILES: usize = 50;

impl Driver {
    pub(super) fn folder_host(&self) -> Result<FolderHost, Error> {
        let root = &self.nodes[ROOT];
        FolderHost::of(&self.state, &root.record, &root.plan, &root_context(root.chat.head()))
    }

    pub(super) fn check_idle(&self) -> Result<(), Error> {
        let message = "A turn is running. Wait for it, or end it with `outrigger interrupt`.";
        let is_idle = !self.nodes.iter().any(|node| node.chat.has_work());
        is_idle.then_some(()).ok_or_else(|| OPERATION.error(Code::Conflict, message))
    }

    pub(super) async fn undo(&mut self, request: UndoRequest) -> Handled<UndoResponse> {
        self.settle().await?;
        if let Err(error) = self.check_idle() {
            return Ok(Err(error));
        }
        if let Some(live) = &self.nodes[ROOT].live {
            live.runtime.checkpoints_taken().await;
        }
        let undone = match self.folder_host() {
            Ok(host) => host.undo(request).await,
            Err(error) => Err(error),
        };
        if let Some(text) = undone.as_ref().ok().and_then(note_for_model) {
            let now = self.now();
            self.nodes[ROOT].chat.inform(text, now);
            self.save_copy();
            self.settle().await?;
        }
        Ok(undone)
    }

    /// Refuses to go on if removing the session's working copy could lose work.
    pub(super) async fn check_all_pulled(&self) -> Result<(), Error> {
        if self.nodes[ROOT].record.copy.is_none() {
            return Ok(());
        }
        let host = self.folder_host()?;
        let refusal = |why: &str| {
            let message = format!(
                "The session's working copy on `{}` {why}, or delete it with `--force`.",
                host.name
            );
            OPERATION.error(Code::Conflict, message)
        };
        match host.has_unpulled_work().await {
            Ok(false) => Ok(()),
            Ok(true) => {
                Err(refusal("has changes or commits that were never pulled. Run `outrigger pull`"))
            }
            Err(error) => {
                Err(refusal("cannot be checked for changes. Bring that machine up").because(&error))
            }
        }
    }
}

fn note_for_model(undone: &UndoResponse) -> Option<String> {
    let files = undone.result.as_ref().filter(|result| result.applied)?.files.as_ref()?;
    let named = &files.paths[..files.paths.len().min(NAMED_FILES)];
    let more = files.count.saturating_sub(named.len() as u64);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let done = if undone.redo { "restored" } else { "taken back" };
    (!named.is_empty()).then(|| {
        format!(
            "[The user has {done} the changes of turn {} to {}{more}. Read a file again before you edit it.]",
            undone.turn,
            serde_json::json!(named)
        )
    })
}
