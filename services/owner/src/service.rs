//! `SessionService`. Each call is authorized before anything is looked up.

use futures::StreamExt;
use outrigger_chat::serial_of;
use outrigger_store::{End, Place};
use outrigger_telemetry::log::AUDIT;
use outrigger_telemetry::metrics;
use outrigger_transport::{Peer, ResponseStream, respond};
use outrigger_wire::v1::session_service_server::SessionService;
use outrigger_wire::v1::{
    AddRuleRequest, AddRuleResponse, AttachRequest, AttachResponse, ChangeWorkerRequest,
    ChangeWorkerResponse, CreateSessionRequest, CreateSessionResponse, DeleteSessionRequest,
    DeleteSessionResponse, DiffRequest, DiffResponse, ExportRequest, ExportResponse,
    FindFilesRequest, FindFilesResponse, ForkRequest, ForkResponse, ForwardRequest,
    ForwardResponse, GetStatusRequest, GetStatusResponse, HandOverRequest, HandOverResponse,
    ImportRequest, ImportResponse, ListRulesRequest, ListRulesResponse, ListSessionsRequest,
    ListSessionsResponse, MachineRole, MutateRequest, MutateResponse, PromptRequest,
    PromptResponse, ReadContentRequest, ReadContentResponse, ReadFileRequest, ReadFileResponse,
    ReadHistoryRequest, ReadHistoryResponse, ReconfigureRequest, ReconfigureResponse,
    RemoveRuleRequest, RemoveRuleResponse, RepinRequest, RepinResponse, ShareRequest,
    ShareResponse, SyncMessage, TakeoverRequest, TakeoverResponse, UndoRequest, UndoResponse,
};
use outrigger_wire::{Code, Operation};
use tonic::{Request, Response, Status, Streaming};

use crate::listing::{self, page_size};
use crate::ownership::{self, DriverRequest, RuleChange};
use crate::{Owner, archive, create, fork, forward, no_such_session, project, prompt};

const HISTORY_PAGE: u32 = 1000;

#[tonic::async_trait]
impl SessionService for Owner {
    type AttachStream = ResponseStream<AttachResponse>;
    type DiffStream = ResponseStream<DiffResponse>;
    type SyncStream = ResponseStream<SyncMessage>;
    type ExportStream = ResponseStream<ExportResponse>;
    type ForwardStream = ResponseStream<ForwardResponse>;
    type HandOverStream = ResponseStream<HandOverResponse>;

    async fn create_session(
        &self,
        request: Request<CreateSessionRequest>,
    ) -> Result<Response<CreateSessionResponse>, Status> {
        let caller = self.authorize_creation(&request, Operation::Launch)?;
        Ok(create::create(&self.state, caller, request.into_inner()).await?.into())
    }

    async fn attach(
        &self,
        request: Request<AttachRequest>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (caller, session, pass) = self
            .authorize_watcher(&request, &request.get_ref().session_id, Operation::Attach)
            .await?;
        let Peer { user, machine_id, .. } = Peer::of(&request, Operation::Attach)?;
        let to_request =
            |reply| DriverRequest::Attach { caller, request: request.into_inner(), reply };
        let viewer = self.registry.request(session, Operation::Attach, to_request).await?;
        tracing::info!(target: AUDIT, user, machine_id, session_id = %session, "attached");
        let frames = viewer.into_stream();
        Ok(match pass {
            Some(pass) => pass.watch(frames, &self.state.network.me().user).into(),
            None => frames.into(),
        })
    }

    async fn mutate(
        &self,
        request: Request<MutateRequest>,
    ) -> Result<Response<MutateResponse>, Status> {
        let (caller, session, _) = self
            .authorize_watcher(&request, &request.get_ref().session_id, Operation::Mutate)
            .await?;
        let to_request =
            |reply| DriverRequest::Mutate { caller, request: request.into_inner(), reply };
        let outcome = self.registry.request(session, Operation::Mutate, to_request).await?;
        Ok(MutateResponse { outcome: Some(outcome) }.into())
    }

    async fn get_status(
        &self,
        request: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let (_, session, _) = self
            .authorize_watcher(&request, &request.get_ref().session_id, Operation::Attach)
            .await?;
        Ok(GetStatusResponse {
            session: Some(self.state.head(session, Operation::Attach).await?.status()),
        }
        .into())
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Result<Response<ListSessionsResponse>, Status> {
        let caller = Peer::of(&request, Operation::Attach)?;
        let request = request.into_inner();
        let listed = if caller.may_use_sessions_of(self.state.network.me()) {
            listing::list(&self.state, request).await?
        } else if caller.role == MachineRole::Worker {
            ListSessionsResponse::default()
        } else {
            listing::list_shared(&self.state, &caller.user, request).await
        };
        Ok(listed.into())
    }

    async fn read_history(
        &self,
        request: Request<ReadHistoryRequest>,
    ) -> Result<Response<ReadHistoryResponse>, Status> {
        let wanted = request.get_ref();
        let (_, session, _) =
            self.authorize_watcher(&request, &wanted.session_id, Operation::Attach).await?;
        let end = self
            .state
            .head(session, Operation::Attach)
            .await?
            .history_length
            .min(wanted.before_index.unwrap_or(u64::MAX));
        let start = end.saturating_sub(page_size(wanted.page_size, HISTORY_PAGE).into());
        let items = self.state.store.history(session, start..end, End::Newest).await;
        let items = items.map_err(self.state.store_error(Operation::Attach))?;
        Ok(ReadHistoryResponse { items }.into())
    }

    async fn read_content(
        &self,
        request: Request<ReadContentRequest>,
    ) -> Result<Response<ReadContentResponse>, Status> {
        let wanted = request.get_ref();
        let (_, session, _) =
            self.authorize_watcher(&request, &wanted.session_id, Operation::Attach).await?;
        self.state.head(session, Operation::Attach).await?;
        let missing =
            || Operation::Attach.error(Code::NotFound, "The session has no such page of content.");
        let (serial, page) =
            serial_of(&wanted.content_id).zip(wanted.page.try_into().ok()).ok_or_else(missing)?;
        let read = self.state.store.content(session, serial, page).await;
        Ok(read.map_err(self.state.store_error(Operation::Attach))?.ok_or_else(missing)?.into())
    }

    async fn prompt(
        &self,
        request: Request<PromptRequest>,
    ) -> Result<Response<PromptResponse>, Status> {
        let (caller, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let turn = prompt::prompt(self, caller, session, request.into_inner()).await?;
        Ok(PromptResponse { turn: Some(turn) }.into())
    }

    async fn repin(
        &self,
        request: Request<RepinRequest>,
    ) -> Result<Response<RepinResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        Ok(RepinResponse {
            changed: self
                .registry
                .request(session, Operation::Mutate, DriverRequest::Repin)
                .await?,
        }
        .into())
    }

    async fn reconfigure(
        &self,
        request: Request<ReconfigureRequest>,
    ) -> Result<Response<ReconfigureResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let to_request =
            |reply| DriverRequest::Reconfigure { request: request.into_inner(), reply };
        let session = self.registry.request(session, Operation::Mutate, to_request).await?;
        Ok(ReconfigureResponse { session: Some(session) }.into())
    }

    async fn fork(&self, request: Request<ForkRequest>) -> Result<Response<ForkResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach).await?;
        let fork = fork::fork(self.clone(), session, request.get_ref().turn);
        let session = self.registry.run_to_completion(Operation::Attach, fork).await?;
        Ok(ForkResponse { session: Some(session) }.into())
    }

    async fn share(
        &self,
        request: Request<ShareRequest>,
    ) -> Result<Response<ShareResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let Peer { user, machine_id, .. } = Peer::of(&request, Operation::Mutate)?;
        let request = request.into_inner();
        let (guest, event) =
            (request.user.clone(), if request.remove { "unshared" } else { "shared" });
        let right = (!request.remove).then_some(if request.may_steer { "steer" } else { "watch" });
        // The guest's machine may have joined a moment ago.
        if !request.remove && !guest.is_empty() {
            self.state.network.machines().await?;
        }
        let to_request = |reply| DriverRequest::Share { request, reply };
        let guests = self.registry.request(session, Operation::Mutate, to_request).await?;
        if !guest.is_empty() {
            tracing::info!(target: AUDIT, user, machine_id, session_id = %session, guest, right, "{event}");
        }
        Ok(ShareResponse { guests }.into())
    }

    async fn change_worker(
        &self,
        request: Request<ChangeWorkerRequest>,
    ) -> Result<Response<ChangeWorkerResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let to_request =
            |reply| DriverRequest::ChangeWorker { request: request.into_inner(), reply };
        Ok(self.registry.request(session, Operation::Mutate, to_request).await?.into())
    }

    async fn list_rules(
        &self,
        request: Request<ListRulesRequest>,
    ) -> Result<Response<ListRulesResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach).await?;
        let rules =
            self.registry.request(session, Operation::Attach, DriverRequest::ListRules).await?;
        Ok(ListRulesResponse { rules }.into())
    }

    async fn add_rule(
        &self,
        request: Request<AddRuleRequest>,
    ) -> Result<Response<AddRuleResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let change = RuleChange::Add(request.into_inner().rule.unwrap_or_default());
        let to_request = |reply| DriverRequest::ChangeRules { change, reply };
        self.registry.request(session, Operation::Mutate, to_request).await?;
        Ok(AddRuleResponse {}.into())
    }

    async fn remove_rule(
        &self,
        request: Request<RemoveRuleRequest>,
    ) -> Result<Response<RemoveRuleResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let change = RuleChange::Remove(request.into_inner().rule.unwrap_or_default());
        let to_request = |reply| DriverRequest::ChangeRules { change, reply };
        self.registry.request(session, Operation::Mutate, to_request).await?;
        Ok(RemoveRuleResponse {}.into())
    }

    async fn find_files(
        &self,
        request: Request<FindFilesRequest>,
    ) -> Result<Response<FindFilesResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach).await?;
        let files = self.registry.request(session, Operation::Attach, DriverRequest::Files).await?;
        Ok(FindFilesResponse { paths: files.find(&request.get_ref().text).await? }.into())
    }

    async fn read_file(
        &self,
        request: Request<ReadFileRequest>,
    ) -> Result<Response<ReadFileResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach).await?;
        let files = self.registry.request(session, Operation::Attach, DriverRequest::Files).await?;
        Ok(ReadFileResponse { file: Some(files.read(&request.get_ref().path).await?) }.into())
    }

    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<Self::ExportStream>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach).await?;
        archive::check_exportable(&self.state, session).await?;
        Ok(respond(|responder| archive::export(self.state.clone(), session, responder)))
    }

    async fn import(
        &self,
        request: Request<Streaming<ImportRequest>>,
    ) -> Result<Response<ImportResponse>, Status> {
        self.authorize_creation(&request, Operation::Launch)?;
        let import = archive::import(self.state.clone(), request.into_inner(), Default::default());
        Ok(ImportResponse {
            session: Some(self.registry.run_to_completion(Operation::Launch, import).await?),
        }
        .into())
    }

    async fn delete_session(
        &self,
        request: Request<DeleteSessionRequest>,
    ) -> Result<Response<DeleteSessionResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        match self.state.find(session, Operation::Mutate).await?.map(|found| found.custody) {
            Some(copy) if copy.place == Place::Leaving && copy.root == session => {
                let _hold = self.registry.hold(session).await?;
                let removed = self.state.store.remove(copy.claim()).await;
                removed.map_err(self.state.store_error(Operation::Mutate))?;
            }
            found => {
                let delete =
                    |reply| DriverRequest::Delete { force: request.get_ref().force, reply };
                match self.registry.request(session, Operation::Mutate, delete).await {
                    // Its driver could not read or write it, as on a full disk, and has ended all that ran.
                    Err(error) if matches!(error.code(), Code::InternalError | Code::DataLoss) => {
                        let claim =
                            found.filter(|custody| custody.root == session).ok_or(error)?.claim();
                        let removed = self.state.store.remove(claim).await;
                        removed.map_err(self.state.store_error(Operation::Mutate))?;
                    }
                    other => other?,
                }
            }
        }
        Ok(DeleteSessionResponse {}.into())
    }

    async fn forward(
        &self,
        request: Request<Streaming<ForwardRequest>>,
    ) -> Result<Response<Self::ForwardStream>, Status> {
        self.authorize_viewer(&request, Operation::Attach)?;
        let state = self.state.clone();
        Ok(respond(|responder| async move {
            forward::forward(&state, request.into_inner(), responder).await
        }))
    }

    async fn diff(
        &self,
        request: Request<DiffRequest>,
    ) -> Result<Response<Self::DiffStream>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach).await?;
        Ok(project::diff(&self.state, session, request.into_inner()).await?.boxed().into())
    }

    async fn undo(&self, request: Request<UndoRequest>) -> Result<Response<UndoResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate).await?;
        let to_request = |reply| DriverRequest::Undo { request: request.into_inner(), reply };
        Ok(self.registry.request(session, Operation::Mutate, to_request).await?.into())
    }

    async fn sync(
        &self,
        request: Request<Streaming<SyncMessage>>,
    ) -> Result<Response<Self::SyncStream>, Status> {
        self.authorize_viewer(&request, Operation::Mutate)?;
        let state = self.state.clone();
        Ok(respond(|responder| async move {
            project::sync(&state, request.into_inner(), responder).await
        }))
    }

    async fn takeover(
        &self,
        request: Request<TakeoverRequest>,
    ) -> Result<Response<TakeoverResponse>, Status> {
        let Peer { user, machine_id, .. } =
            self.authorize_creation(&request, Operation::Takeover)?;
        let takeover = ownership::take_over(self.clone(), request.into_inner());
        let taken = self.registry.run_to_completion(Operation::Takeover, takeover).await;
        metrics().takeover(taken.as_ref().map_or_else(|error| error.code().as_str(), |_| "ok"));
        let session = taken?;
        tracing::info!(target: AUDIT, user, machine_id, session_id = session.session_id, "took-over");
        Ok(TakeoverResponse { session: Some(session) }.into())
    }

    async fn hand_over(
        &self,
        request: Request<Streaming<HandOverRequest>>,
    ) -> Result<Response<Self::HandOverStream>, Status> {
        let taker = Peer::of(&request, Operation::Takeover)?;
        let me = self.state.network.me();
        let may_own = taker.role != MachineRole::Client && taker.machine_id != me.machine_id;
        if !taker.may_use_sessions_of(me) || !may_own {
            let refusal = no_such_session(Operation::Takeover);
            return Err(refusal.noting(format!("{taker} may not take sessions from here")).into());
        }
        let owner = self.clone();
        Ok(respond(|responder| async move {
            let handover =
                ownership::hand_over(owner.clone(), taker, request.into_inner(), responder);
            Ok(owner.registry.run_to_completion(Operation::Takeover, handover).await?)
        }))
    }
}
