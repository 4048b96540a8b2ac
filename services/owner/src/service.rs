//! `SessionService`. Each call is authorized before anything is looked up.

use outrigger_chat::{Caller, Head};
use outrigger_store::End;
use outrigger_transport::{Peer, ResponseStream};
use outrigger_wire::v1::session_service_server::SessionService;
use outrigger_wire::v1::{
    AttachRequest, AttachResponse, CreateSessionRequest, CreateSessionResponse, GetStatusRequest,
    GetStatusResponse, ListSessionsRequest, ListSessionsResponse, MutateRequest, MutateResponse,
    ReadHistoryRequest, ReadHistoryResponse,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::driver::Ask;
use crate::{Owner, create, no_such_session};

const SESSIONS_PAGE: u32 = 200;
const HISTORY_PAGE: u32 = 1000;

fn page_size(asked: u32, most: u32) -> u32 {
    if asked == 0 { most } else { asked.min(most) }
}

impl Owner {
    /// The caller and the session that it names, if it may see this machine's sessions.
    fn authorize<T>(
        &self,
        request: &Request<T>,
        id: &str,
        operation: Operation,
    ) -> Result<(Caller, Uuid), Error> {
        let peer = Peer::of(request, operation)?;
        if !peer.may_use_sessions_of(self.parts.network.me()) {
            return Err(
                no_such_session(operation).noting(format!("{peer} may not see sessions here"))
            );
        }
        let session = Uuid::try_parse(id).map_err(|_| no_such_session(operation))?;
        Ok((Caller { identity: peer.to_string(), user: peer.user }, session))
    }

    async fn head(&self, session: Uuid) -> Result<Head, Error> {
        let head = self.parts.store.head(session).await;
        let head = head.map_err(|error| self.parts.store_fault(Operation::Attach, &error))?;
        head.ok_or_else(|| no_such_session(Operation::Attach))
    }
}

#[tonic::async_trait]
impl SessionService for Owner {
    type AttachStream = ResponseStream<AttachResponse>;

    async fn create_session(
        &self,
        request: Request<CreateSessionRequest>,
    ) -> Result<Response<CreateSessionResponse>, Status> {
        let (caller, me) = (Peer::of(&request, Operation::Launch)?, self.parts.network.me());
        if !caller.may_use_sessions_of(me) || !me.may_use_sessions_of(me) {
            let message = "Sessions are for a machine's own user, and a `worker` has none. Run \
                           this on another of your machines.";
            return Err(Operation::Launch.error(Code::Unauthorized, message).into());
        }
        Ok(create::create(&self.parts, caller, request.into_inner()).await?.into())
    }

    async fn attach(
        &self,
        request: Request<AttachRequest>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (caller, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach)?;
        let ask = |reply| Ask::Attach { caller, request: request.into_inner(), reply };
        Ok(self.registry.ask(session, Operation::Attach, ask).await?.into_stream().into())
    }

    async fn mutate(
        &self,
        request: Request<MutateRequest>,
    ) -> Result<Response<MutateResponse>, Status> {
        let (caller, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Mutate)?;
        let ask = |reply| Ask::Mutate { caller, request: request.into_inner(), reply };
        let outcome = self.registry.ask(session, Operation::Mutate, ask).await?;
        Ok(MutateResponse { outcome: Some(outcome) }.into())
    }

    async fn get_status(
        &self,
        request: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let (_, session) =
            self.authorize(&request, &request.get_ref().session_id, Operation::Attach)?;
        Ok(GetStatusResponse { session: Some(self.head(session).await?.status()) }.into())
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Result<Response<ListSessionsResponse>, Status> {
        if !Peer::of(&request, Operation::Attach)?.may_use_sessions_of(self.parts.network.me()) {
            return Ok(ListSessionsResponse::default().into());
        }
        let ListSessionsRequest { id_prefix, page_size: asked, page_token } = request.into_inner();
        let after = Some(page_token).filter(|token| !token.is_empty()).map(|token| token.parse());
        let after = after.transpose().map_err(|_| {
            Operation::Attach
                .error(Code::InvalidRequest, "`page_token` is not from an earlier page.")
        })?;
        let size = page_size(asked, SESSIONS_PAGE) as usize;
        let heads = self.parts.store.heads(&id_prefix.to_ascii_lowercase(), after, size + 1).await;
        let heads = heads.map_err(|error| self.parts.store_fault(Operation::Attach, &error))?;
        let last = heads.get(size).map(|_| heads[size - 1].session_id.clone());
        let sessions = heads.iter().take(size).map(Head::status).collect();
        Ok(ListSessionsResponse { sessions, next_page_token: last.unwrap_or_default() }.into())
    }

    async fn read_history(
        &self,
        request: Request<ReadHistoryRequest>,
    ) -> Result<Response<ReadHistoryResponse>, Status> {
        let asked = request.get_ref();
        let (_, session) = self.authorize(&request, &asked.session_id, Operation::Attach)?;
        let end =
            self.head(session).await?.history_length.min(asked.before_index.unwrap_or(u64::MAX));
        let start = end.saturating_sub(page_size(asked.page_size, HISTORY_PAGE).into());
        let items = self.parts.store.history(session, start..end, End::Newest).await;
        let items = items.map_err(|error| self.parts.store_fault(Operation::Attach, &error))?;
        Ok(ReadHistoryResponse { items }.into())
    }
}
