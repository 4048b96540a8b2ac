//! `ExecutorService`. Each call is authorized before anything is looked up.

use outrigger_transport::{Peer, ResponseStream, respond};
use outrigger_wire::v1::executor_service_server::ExecutorService;
use outrigger_wire::v1::{
    CheckLaunchRequest, CheckLaunchResponse, CheckpointRequest, CheckpointResponse,
    DescribeCopyRequest, DescribeCopyResponse, DescribeHostRequest, DescribeHostResponse,
    DiffRequest, DiffResponse, DrainRequest, DrainResponse, EndLaunchRequest, EndLaunchResponse,
    ForgetSessionRequest, ForgetSessionResponse, ForwardRequest, ForwardResponse, LaunchRequest,
    LaunchResponse, ListLaunchesRequest, ListLaunchesResponse, SignInRequest, SignInResponse,
    SyncMessage, UndoRequest, UndoResponse,
};
use outrigger_wire::{Code, Operation};
use tonic::{Request, Response, Status, Streaming};

use crate::Executor;

#[tonic::async_trait]
impl ExecutorService for Executor {
    type DiffStream = ResponseStream<DiffResponse>;
    type SyncStream = ResponseStream<SyncMessage>;
    type LaunchStream = ResponseStream<LaunchResponse>;
    type ForwardStream = ResponseStream<ForwardResponse>;
    type SignInStream = ResponseStream<SignInResponse>;

    async fn forward(
        &self,
        request: Request<Streaming<ForwardRequest>>,
    ) -> Result<Response<Self::ForwardStream>, Status> {
        let caller = self.authorize(&request, Operation::Attach)?;
        Ok(respond(|responder| self.clone().forward_port(caller, request.into_inner(), responder)))
    }

    async fn launch(
        &self,
        request: Request<Streaming<LaunchRequest>>,
    ) -> Result<Response<Self::LaunchStream>, Status> {
        let caller = self.authorize(&request, Operation::Launch)?;
        Ok(respond(|responder| self.clone().run_launch(caller, request.into_inner(), responder)))
    }

    async fn check_launch(
        &self,
        request: Request<CheckLaunchRequest>,
    ) -> Result<Response<CheckLaunchResponse>, Status> {
        let caller = self.authorize(&request, Operation::Launch)?;
        self.check(caller, request.into_inner()).await?;
        Ok(Response::new(CheckLaunchResponse {}))
    }

    async fn checkpoint(
        &self,
        request: Request<CheckpointRequest>,
    ) -> Result<Response<CheckpointResponse>, Status> {
        let caller = self.authorize(&request, Operation::Launch)?;
        let mut request = request.into_inner();
        let contexts = std::mem::take(&mut request.contexts);
        self.with_workspace(caller, contexts, move |workspace| workspace.checkpoint(&request))
            .await?;
        Ok(Response::new(CheckpointResponse {}))
    }

    async fn describe_copy(
        &self,
        request: Request<DescribeCopyRequest>,
    ) -> Result<Response<DescribeCopyResponse>, Status> {
        let caller = self.authorize(&request, Operation::Launch)?;
        let contexts = Vec::from_iter(request.into_inner().context);
        let found =
            self.with_workspace(caller, contexts, |workspace| workspace.has_unpulled_work());
        Ok(Response::new(DescribeCopyResponse { has_unpulled_work: found.await? == Some(true) }))
    }

    async fn diff(
        &self,
        request: Request<DiffRequest>,
    ) -> Result<Response<Self::DiffStream>, Status> {
        let caller = self.authorize(&request, Operation::Attach)?;
        Ok(respond(|responder| self.clone().send_diff(caller, request.into_inner(), responder)))
    }

    async fn undo(&self, request: Request<UndoRequest>) -> Result<Response<UndoResponse>, Status> {
        let caller = self.authorize(&request, Operation::Mutate)?;
        let mut request = request.into_inner();
        let contexts = std::mem::take(&mut request.contexts);
        Ok(self
            .in_workspace(caller, contexts, move |workspace| workspace.undo(&request))
            .await?
            .into())
    }

    async fn sync(
        &self,
        request: Request<Streaming<SyncMessage>>,
    ) -> Result<Response<Self::SyncStream>, Status> {
        let caller = self.authorize(&request, Operation::Mutate)?;
        Ok(respond(|responder| self.clone().serve_sync(caller, request.into_inner(), responder)))
    }

    async fn sign_in(
        &self,
        request: Request<Streaming<SignInRequest>>,
    ) -> Result<Response<Self::SignInStream>, Status> {
        let caller = self.authorize(&request, Operation::Launch)?;
        Ok(respond(|responder| self.clone().run_sign_in(caller, request.into_inner(), responder)))
    }

    async fn forget_session(
        &self,
        request: Request<ForgetSessionRequest>,
    ) -> Result<Response<ForgetSessionResponse>, Status> {
        let caller = self.authorize(&request, Operation::Launch)?;
        self.blocking(move |state| state.forget_session(&caller, &request.get_ref().session_id))
            .await?;
        Ok(Response::new(ForgetSessionResponse {}))
    }

    async fn list_launches(
        &self,
        request: Request<ListLaunchesRequest>,
    ) -> Result<Response<ListLaunchesResponse>, Status> {
        self.authorize_operator(&request)?;
        Ok(Response::new(ListLaunchesResponse { launches: self.0.running.list() }))
    }

    async fn describe_host(
        &self,
        request: Request<DescribeHostRequest>,
    ) -> Result<Response<DescribeHostResponse>, Status> {
        self.authorize(&request, Operation::Launch)?;
        let sandbox_backends =
            self.0.sandbox.working().iter().map(|backend| backend.name().into()).collect();
        let (launches, draining) = (self.0.running.count(), self.0.drain.has_begun());
        Ok(Response::new(DescribeHostResponse { sandbox_backends, launches, draining }))
    }

    async fn drain(
        &self,
        request: Request<DrainRequest>,
    ) -> Result<Response<DrainResponse>, Status> {
        self.authorize_operator(&request)?;
        self.0.drain.begin();
        Ok(Response::new(DrainResponse {
            launches: self.0.running.count(),
            copies_in_use: self.0.drain.has_copies_in_use(),
        }))
    }

    async fn end_launch(
        &self,
        request: Request<EndLaunchRequest>,
    ) -> Result<Response<EndLaunchResponse>, Status> {
        self.authorize_operator(&request)?;
        let was_running = self.0.running.end(&request.get_ref().launch_id).await;
        Ok(Response::new(EndLaunchResponse { was_running }))
    }
}

impl Executor {
    fn authorize<T>(&self, request: &Request<T>, operation: Operation) -> Result<Peer, Status> {
        let caller = Peer::of(request, operation)?;
        self.0.gate.authorize(&caller)?;
        Ok(caller)
    }

    fn authorize_operator<T>(&self, request: &Request<T>) -> Result<(), Status> {
        if Peer::of(request, Operation::Launch)? == *self.0.gate.network.me() {
            return Ok(());
        }
        let message = "Only a machine itself may list or end its processes. Run the command there.";
        Err(Operation::Launch.error(Code::Unauthorized, message).into())
    }
}
