//! Has the session's folder recorded at the start and the end of each turn.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use outrigger_chat::SandboxReport;
use outrigger_manifest::{ProviderKind, Tool};
use outrigger_wire::v1::frame::Kind as Frame;
use outrigger_wire::v1::{CheckpointKind, CheckpointRequest, HistoryItem, ToolCall, ToolOutcome};
use outrigger_wire::{Code, limits};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{Report, Runtime};
use crate::project::FolderHost;

const PATH_ARGUMENTS: [&str; 3] = ["path", "source", "destination"];
/// Past this, a file counts as one that no file tool wrote.
const WRITTEN_BYTES: usize = limits::PAGE_BYTES;
/// How long a session that stops waits for its last checkpoint. The next start makes up for it.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// It is ready once every checkpoint that had been asked for is taken, or has failed.
pub(crate) type Taken = Shared<BoxFuture<'static, ()>>;

pub(super) struct Checkpoints {
    turn: Option<OpenTurn>,
    pub(super) taken: Taken,
    /// Whether a failure has been shown, which is done once for each start of the session.
    has_failed: Arc<AtomicBool>,
}

struct OpenTurn {
    number: u32,
    host: FolderHost,
    may_have_written: bool,
    /// The paths of each call of a file tool that has no result yet.
    writing: HashMap<String, Vec<String>>,
    written: BTreeSet<String>,
}

impl Default for Checkpoints {
    fn default() -> Self {
        Self {
            turn: None,
            taken: std::future::ready(()).boxed().shared(),
            has_failed: Default::default(),
        }
    }
}

fn written_paths(call: &ToolCall) -> Vec<String> {
    let arguments: Value = serde_json::from_str(&call.arguments_json).unwrap_or_default();
    let more = arguments["more"].as_array().into_iter().flatten();
    let values = more.chain([&arguments]).flat_map(|one| PATH_ARGUMENTS.map(|name| &one[name]));
    values.filter_map(Value::as_str).map(Into::into).collect()
}

impl OpenTurn {
    fn observe(&mut self, item: &HistoryItem) {
        for call in item.tool_calls() {
            self.may_have_written = true;
            if Tool::FILE_WRITERS.contains(&call.name.as_str()) {
                self.writing.insert(call.call_id.clone(), written_paths(call));
            }
        }
        for result in item.tool_results() {
            let paths = self.writing.remove(&result.call_id);
            self.written.extend(
                paths.filter(|_| result.outcome() == ToolOutcome::Succeeded).into_iter().flatten(),
            );
        }
    }
}

impl Runtime {
    pub(crate) fn checkpoints_taken(&self) -> Taken {
        self.checkpoints.taken.clone()
    }

    pub(crate) fn has_open_turn(&self) -> bool {
        self.checkpoints.turn.is_some()
    }

    pub(crate) fn begin_turn(&mut self, number: u32, host: FolderHost) {
        let request = CheckpointRequest {
            turn: number,
            kind: CheckpointKind::TurnStart.into(),
            ..Default::default()
        };
        self.request_checkpoint(host.clone(), request);
        // An agent may have acted without yet reporting it.
        let may_have_written = self.scope.plan.provider_kind == ProviderKind::Agent;
        self.checkpoints.turn = Some(OpenTurn {
            number,
            host,
            may_have_written,
            writing: HashMap::new(),
            written: BTreeSet::new(),
        });
    }

    /// Follows the frames that are about to be published. If they end a turn that may have changed
    /// files, it returns the checkpoint of that end.
    pub(crate) fn observe_turn(&mut self, frames: &[Frame]) -> Option<Taken> {
        let turn = self.checkpoints.turn.as_mut()?;
        frames.iter().find(|frame| {
            if let Frame::HistoryAppended(item) = frame {
                turn.observe(item);
            }
            matches!(frame, Frame::TurnCompleted(_))
        })?;
        let OpenTurn { number, host, may_have_written, written, .. } =
            self.checkpoints.turn.take()?;
        let kind =
            if may_have_written { CheckpointKind::TurnEnd } else { CheckpointKind::IdleTurnEnd };
        let mut bytes = 0;
        let written = written.into_iter().take_while(|path| {
            bytes += path.len();
            bytes <= WRITTEN_BYTES
        });
        let request = CheckpointRequest {
            turn: number,
            kind: kind.into(),
            written: written.collect(),
            contexts: Vec::new(),
        };
        self.request_checkpoint(host, request);
        may_have_written.then(|| self.checkpoints_taken())
    }

    fn request_checkpoint(&mut self, host: FolderHost, request: CheckpointRequest) {
        let (done, on_done) = oneshot::channel::<()>();
        let earlier =
            std::mem::replace(&mut self.checkpoints.taken, on_done.map(drop).boxed().shared());
        let has_failed = self.checkpoints.has_failed.clone();
        let (events, disposing) = (self.events.clone(), self.scope.disposing.clone());
        self.spawn(async move {
            let (machine_id, turn) = (host.machine_id.clone(), request.turn);
            let outcome = tokio::select! {
                outcome = earlier.then(|()| host.checkpoint(request)) => outcome,
                () = disposing.cancelled().then(|()| tokio::time::sleep(STOP_TIMEOUT)) => return,
            };
            drop(done);
            let Err(error) = outcome else { return };
            error.log();
            // Any other failure keeps the tools from running too, and they say so.
            let is_own = matches!(error.code(), Code::LimitExceeded | Code::InternalError | Code::DataLoss | Code::Unsupported);
            if is_own && !has_failed.swap(true, Ordering::Relaxed) {
                let text = format!("Turn {turn} has no checkpoint, so it cannot be undone, nor can later ones until this is mended. {}", error.members().message);
                events.report(Report::Sandbox(SandboxReport { component: "outrigger".into(), machine_id, text })).await;
            }
        });
    }
}
