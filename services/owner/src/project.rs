//! Reaches a session's folder, on the machine where its tools run: `Diff`, `Undo` and `Sync`.

mod saves;

use std::sync::Arc;

use outrigger_chat::Head;
use outrigger_store::{CopyRecord, Record};
use outrigger_transport::{Channel, Responder, Route, Service, requests};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{
    CheckpointRequest, CopyOrigin, DescribeCopyRequest, DiffRequest, DiffResponse, LaunchContext,
    SyncMessage, SyncOperation, SyncStart, UndoRequest, UndoResponse,
};
use outrigger_wire::{Code, Error, MachineId, Operation, SessionId};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

pub use self::saves::Saves;
pub(crate) use self::saves::{SavedCopy, save_copy};
use crate::plan::{ParsedRecord, Plan, working_copy};
use crate::{OwnerState, no_such_session, not_a_root, parse_session_id};

const OPERATION: Operation = Operation::Mutate;

/// The executor that has a session's folder.
#[derive(Clone)]
pub(crate) struct FolderHost {
    executor: ExecutorServiceClient<Channel>,
    pub(crate) machine_id: MachineId,
    pub(crate) name: String,
    /// One for each tool that works in the folder, or one for a working copy.
    contexts: Vec<LaunchContext>,
}

pub(crate) fn root_context(root: &Head) -> LaunchContext {
    LaunchContext {
        session_id: root.session_id.clone(),
        generation: root.generation,
        epoch: root.epoch,
        ..Default::default()
    }
}

pub(crate) fn sync_start(operation: SyncOperation) -> SyncStart {
    SyncStart { operation: operation.into(), ..Default::default() }
}

impl FolderHost {
    /// `root` has the root session's id, generation and epoch.
    pub(crate) fn of(
        state: &OwnerState,
        record: &Record,
        plan: &Plan,
        root: &LaunchContext,
    ) -> Result<Self, Error> {
        let sites = || plan.folder_tools().map(|(_, site)| site);
        if let Some(copy) = &record.copy {
            let route = sites().find(|site| site.copy.is_some()).map(|site| site.route.clone());
            return Ok(Self::of_copy(state, copy, &route.unwrap_or_default(), root));
        }
        let parsed = ParsedRecord { record: record.clone(), definition: plan.definition.clone() };
        let machine_id = parsed.folder_machine(state).map_err(|why| {
            OPERATION.error(Code::Unsupported, format!("The session has no checkpoints: {why}."))
        })?;
        let tools =
            plan.folder_tools().filter(|(_, site)| site.placement.machine_id == machine_id.0);
        let contexts = tools.map(|(tool, site)| site.context(&tool.name, root)).collect();
        let route = sites().next().map(|site| site.route.clone()).unwrap_or_default();
        Ok(Self::new(state, &machine_id, &route, contexts))
    }

    /// A copy is the user's own, so it is reached under no profile, even one that has gone stale.
    pub(crate) fn of_copy(
        state: &OwnerState,
        copy: &CopyRecord,
        route: &Route,
        root: &LaunchContext,
    ) -> Self {
        let context = LaunchContext {
            component: "copy".into(),
            copy: Some(working_copy(copy)),
            ..root.clone()
        };
        Self::new(state, &copy.machine_id, route, vec![context])
    }

    fn new(
        state: &OwnerState,
        machine_id: &MachineId,
        route: &Route,
        contexts: Vec<LaunchContext>,
    ) -> Self {
        let channel = state.network.channel_by(route, machine_id.as_str(), Service::Executor);
        Self {
            executor: ExecutorServiceClient::new(channel),
            machine_id: machine_id.clone(),
            name: state.name_of(machine_id),
            contexts,
        }
    }

    /// Finds it for a root session that this machine owns.
    pub(crate) async fn find(
        state: &OwnerState,
        session: SessionId,
        operation: Operation,
    ) -> Result<(Self, Record, Plan), Error> {
        let head = state.head(session, operation).await?;
        if !head.ancestors.is_empty() {
            return Err(not_a_root(operation));
        }
        let records = state.store.tree(session).await.map_err(state.store_error(operation))?;
        let record = records.into_iter().find(|record| record.agent_session_id == session);
        let about = |problem: outrigger_manifest::Problem| problem.about("The session", operation);
        let parsed = ParsedRecord::parse(record.ok_or_else(|| no_such_session(operation))?)
            .map_err(about)?;
        let plan = Plan::new(&parsed, &state.network).map_err(about)?;
        Ok((Self::of(state, &parsed.record, &plan, &root_context(&head))?, parsed.record, plan))
    }

    /// Returns `None` unless its folder is a copy on a pool's worker.
    pub(crate) fn saved_copy(&self, state: &OwnerState, record: &Record) -> Option<SavedCopy> {
        SavedCopy::of(state, record, self.contexts.first()?)
    }

    pub(crate) fn failed(&self) -> impl Fn(Status) -> Error + use<> {
        let name = self.name.clone();
        move |status| Error::from_call(&status, OPERATION, &name)
    }

    pub(crate) async fn checkpoint(mut self, request: CheckpointRequest) -> Result<(), Error> {
        let request = CheckpointRequest { contexts: self.contexts.clone(), ..request };
        self.executor.checkpoint(request).await.map(drop).map_err(self.failed())
    }

    pub(crate) async fn undo(mut self, request: UndoRequest) -> Result<UndoResponse, Error> {
        let request = UndoRequest { contexts: self.contexts.clone(), ..request };
        Ok(self.executor.undo(request).await.map_err(self.failed())?.into_inner())
    }

    pub(crate) async fn has_unpulled_work(&self) -> Result<bool, Error> {
        let request = DescribeCopyRequest { context: self.contexts.first().cloned() };
        let described = self.executor.clone().describe_copy(request).await;
        Ok(described.map_err(self.failed())?.into_inner().has_unpulled_work)
    }

    /// Has `to` fetch this whole working copy, and says whether that applied one.
    pub(crate) async fn send_copy(&self, to: &Self, start: SyncStart) -> Result<bool, Error> {
        self.export(SyncOperation::Export, to, start).await
    }

    /// Passes an export of this kind to `to`, where `start` asks for an import, a prefetch or a save.
    pub(crate) async fn export(
        &self,
        export: SyncOperation,
        to: &Self,
        start: SyncStart,
    ) -> Result<bool, Error> {
        let (to_old, from_old) = self.open_sync(sync_start(export)).await?;
        let (to_new, mut from_new) = to.open_sync(start).await?;
        let inward = async { pass_on(from_old, to_new.clone()).await.map_err(self.failed()) };
        let outward = async {
            while let Some(message) = from_new.message().await.map_err(to.failed())? {
                if let Some(Kind::Result(result)) = message.kind {
                    return Ok(result.applied);
                }
                // If the old machine has gone, its own stream says why.
                drop(to_old.send(message).await);
            }
            Err(OPERATION.error(Code::Unavailable, "The working copy's transfer was cut short."))
        };
        tokio::try_join!(inward, outward).map(|((), applied)| applied)
    }

    async fn open_sync(
        &self,
        start: SyncStart,
    ) -> Result<(mpsc::Sender<SyncMessage>, Streaming<SyncMessage>), Error> {
        let start = SyncStart { context: self.contexts.first().cloned(), ..start };
        let (sender, stream) = requests(SyncMessage { kind: Some(Kind::Start(start)) });
        Ok((sender, self.executor.clone().sync(stream).await.map_err(self.failed())?.into_inner()))
    }
}

/// The caller must already be authorized.
pub(crate) async fn diff(
    state: &OwnerState,
    session: SessionId,
    request: DiffRequest,
) -> Result<impl futures::Stream<Item = Result<DiffResponse, Status>> + use<>, Error> {
    let (mut host, ..) = FolderHost::find(state, session, Operation::Attach).await?;
    let failed = host.failed();
    let parts = host
        .executor
        .diff(DiffRequest { contexts: host.contexts, ..request })
        .await
        .map_err(&failed)?;
    Ok(futures::TryStreamExt::map_err(parts.into_inner(), move |status| failed(status).into()))
}

/// The caller must already be authorized.
pub(crate) async fn sync(
    state: &Arc<OwnerState>,
    mut from_caller: Streaming<SyncMessage>,
    responder: Responder<SyncMessage>,
) -> Result<(), Status> {
    let invalid = |message| Status::from(OPERATION.error(Code::InvalidRequest, message));
    let start = match from_caller.message().await?.and_then(|first| first.kind) {
        Some(Kind::Start(start))
            if matches!(
                start.operation(),
                SyncOperation::Push | SyncOperation::Pull | SyncOperation::PullBranch
            ) =>
        {
            start
        }
        _ => return Err(invalid("Send `start` first, for a push or a pull.")),
    };
    let (host, record, plan) =
        FolderHost::find(state, parse_session_id(&start.session_id, OPERATION)?, OPERATION).await?;
    let saved = host.saved_copy(state, &record);
    let (Some(copy), Some(folder)) = (&record.copy, record.caller_directory) else {
        return Err(invalid(
            "The session works in its folder itself, and has no copy. `outrigger run --copy` makes one that has.",
        ));
    };
    let profiles = plan.folder_tools().flat_map(|(_, site)| &site.placement.trust);
    let origin = CopyOrigin {
        machine_name: state.name_of(&folder.machine_id),
        machine_id: folder.machine_id.0,
        directory: folder.path,
        copy: Some(working_copy(copy)),
        trust_profiles: profiles.map(|profile| profile.name.clone()).collect(),
    };
    let (to_host, from_host) = host.open_sync(sync_start(start.operation())).await?;
    responder.send(SyncMessage { kind: Some(Kind::Origin(origin)) }).await?;
    // This also runs if the caller leaves as soon as it has its result.
    let ended = CancellationToken::new();
    let _at_end = ended.clone().drop_guard();
    if let Some(saved) = saved {
        save_copy(state, saved, ended.cancelled_owned());
    }
    let inward = async {
        // A caller that has gone is noticed when the next response is sent.
        drop(pass_on(from_caller, to_host).await);
        std::future::pending().await
    };
    tokio::select! {
        ended = pass_on(from_host, responder.into_sender()) => Ok(ended.map_err(host.failed())?),
        never = inward => never,
    }
}

/// Returns once either end has gone. An error is that of `from`.
async fn pass_on(
    mut from: Streaming<SyncMessage>,
    to: mpsc::Sender<SyncMessage>,
) -> Result<(), Status> {
    while let Some(message) = from.message().await?
        && to.send(message).await.is_ok()
    {}
    Ok(())
}
