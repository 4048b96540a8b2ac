//! Admits a caller to a session's working copy or checkpoints.

use std::path::Path;

use outrigger_access::Admitted;
use outrigger_project::{Failure, Link, Scope, Storage, Workspace, project_key};
use outrigger_telemetry::log::AUDIT;
use outrigger_transport::{Peer, Responder};
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{DiffRequest, DiffResponse, LaunchContext, SyncMessage, SyncStart};
use outrigger_wire::{Code, Error, Operation};
use tonic::{Status, Streaming};

use crate::{Executor, ExecutorState};

impl Executor {
    /// Runs `work` on the session's workspace. Returns `None` if it has none here.
    pub(crate) async fn with_workspace<T: Send + 'static>(
        &self,
        caller: Peer,
        contexts: Vec<LaunchContext>,
        work: impl FnOnce(&Workspace) -> Result<T, Failure> + Send + 'static,
    ) -> Result<Option<T>, Status> {
        self.blocking(move |state| {
            for context in contexts {
                let is_copy = context.copy.is_some();
                let admitted = state.gate.admit(caller.clone(), Some(context))?;
                let _in_use = is_copy.then(|| state.drain.use_copy());
                if let Some(workspace) = state.workspace(admitted)? {
                    return work(&workspace).map(Some).map_err(state.failed());
                }
            }
            Ok(None)
        })
        .await
    }

    /// The same, but a session with no workspace is an error.
    pub(crate) async fn in_workspace<T: Send + 'static>(
        &self,
        caller: Peer,
        contexts: Vec<LaunchContext>,
        work: impl FnOnce(&Workspace) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Status> {
        let message = format!(
            "`{}` keeps no checkpoints for the session. That needs a project that its tools can write, \
             and for a guest a `disk-quota`.",
            self.0.gate.network.name()
        );
        let has_copy = contexts.iter().any(|context| context.copy.is_some());
        let done = self.with_workspace(caller, contexts, work).await?;
        if has_copy && done.is_none() {
            let message = format!(
                "`{}` takes no working copy from you. Ask its user for a `disk-quota`.",
                self.0.gate.network.name()
            );
            return Err(Operation::Mutate.error(Code::Unauthorized, message).into());
        }
        Ok(done.ok_or_else(|| Operation::Mutate.error(Code::NotFound, message))?)
    }

    pub(crate) async fn send_diff(
        self,
        caller: Peer,
        mut request: DiffRequest,
        responder: Responder<DiffResponse>,
    ) -> Result<(), Status> {
        let sender = responder.into_sender();
        self.in_workspace(caller, std::mem::take(&mut request.contexts), move |workspace| {
            workspace
                .diff(request.turn, request.format(), |part| sender.blocking_send(part).is_ok())
        })
        .await
    }

    pub(crate) async fn serve_sync(
        self,
        caller: Peer,
        mut requests: Streaming<SyncMessage>,
        responder: Responder<SyncMessage>,
    ) -> Result<(), Status> {
        let invalid = || {
            Operation::Mutate.error(
                Code::InvalidRequest,
                "Send `start` first, with a `context` that has a `copy`.",
            )
        };
        let Some(SyncMessage { kind: Some(Kind::Start(start)) }) = requests.message().await? else {
            return Err(invalid().into());
        };
        let operation = start.operation();
        let SyncStart {
            context: Some(context @ LaunchContext { copy: Some(_), .. }),
            last_turn,
            ..
        } = start
        else {
            return Err(invalid().into());
        };
        let _counted = self.0.gate.count(&caller)?;
        let Peer { user, machine_id, .. } = caller.clone();
        let session_id = context.session_id.clone();
        let mut link = Link::new(responder.into_sender(), requests, "the caller");
        self.in_workspace(caller, vec![context], move |workspace| {
            tracing::info!(target: AUDIT, user, machine_id, session_id, method = operation.as_str_name(), "synced");
            workspace.sync(operation, last_turn, &mut link)
        })
        .await
    }
}

impl ExecutorState {
    pub(crate) fn storage(&self, caller: &Peer) -> Storage {
        Storage { home: self.sandbox.host().node_home.clone(), user: caller.user.clone() }
    }

    fn failed(&self) -> impl Fn(Failure) -> Error {
        |failure| failure.on(self.gate.network.name())
    }

    /// Blocks on the disk.
    fn workspace(&self, admitted: Admitted) -> Result<Option<Workspace>, Error> {
        let storage = self.storage(&admitted.caller);
        let session = admitted.session.to_string();
        let quota = admitted.entry.as_ref().map(|entry| entry.disk_quota);
        let opened = match (&admitted.context.copy, quota) {
            (_, Some(None)) => return Ok(None),
            (Some(copy), _) => Workspace::copy(&storage, &session, copy),
            (None, _) => {
                let Some(scope) = self.writable_scope(&admitted)? else { return Ok(None) };
                let project = project_key(&self.gate.network.me().machine_id, &scope.top);
                Workspace::in_place(&storage, &session, &project, scope)
            }
        };
        let mut workspace = opened.map_err(self.failed())?;
        if let Some(quota) = quota.flatten() {
            workspace.room = quota.0.saturating_sub(storage.used_bytes());
        }
        Ok(Some(workspace))
    }

    /// Returns as much of the project as a process of this launch could write.
    fn writable_scope(&self, admitted: &Admitted) -> Result<Option<Scope>, Error> {
        let resolver = self.launch_resolver(admitted);
        let (directory, confinement) =
            resolver.compile().map_err(|failure| resolver.refusal(failure))?;
        let kept = resolver.kept_folder();
        let context = resolver.compile_context(&directory, kept.as_deref());
        if context.holds_home(&directory) || !confinement.may_write(&directory) {
            return Ok(None);
        }
        let repository = context.repository();
        let top = repository.as_ref().map_or(&directory, |found| &found.work_tree).clone();
        let mut hidden = confinement.denied_paths();
        hidden.extend(kept.is_none().then(|| self.sandbox.host().node_home.clone()));
        Ok(Some(Scope {
            subfolder: directory.strip_prefix(&top).map(Path::to_owned).unwrap_or_default(),
            is_subfolder_only: !confinement.may_write(&top),
            git_directory: repository.map(|found| found.git_directory),
            top,
            hidden,
            include: Vec::new(),
        }))
    }
}
