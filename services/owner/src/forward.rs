//! The `Forward` call, which passes a connection on to the machine whose sandbox listens on the
//! port.

use std::collections::BTreeMap;

use outrigger_manifest::Runs;
use outrigger_transport::{Responder, Service, requests};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::forward_request::Kind;
use outrigger_wire::v1::{ForwardRequest, ForwardResponse, ForwardStart};
use outrigger_wire::{Code, Error, Operation, SessionId};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use crate::plan::{ParsedRecord, Plan, Site};
use crate::{OwnerState, parse_session_id};

const OPERATION: Operation = Operation::Attach;

type Connection = (mpsc::Sender<ForwardRequest>, Streaming<ForwardResponse>);

/// The caller must already be authorized.
pub(crate) async fn forward(
    state: &OwnerState,
    mut from_caller: Streaming<ForwardRequest>,
    responder: Responder<ForwardResponse>,
) -> Result<(), Status> {
    let Some(ForwardRequest { kind: Some(Kind::Start(start)) }) = from_caller.message().await?
    else {
        return Err(OPERATION.error(Code::InvalidRequest, "Send `start` first.").into());
    };
    let (root, sites) = sites(state, &start.session_id).await?;
    let start = ForwardStart { session_id: root.to_string(), ..start };
    let mut connected =
        Err(OPERATION.error(Code::NotFound, "The session has no tool that is a process."));
    for site in sites {
        if connected.is_err() {
            connected =
                connect(state, &site, start.clone()).await.map(|connection| (connection, site));
        }
    }
    let ((to_host, mut from_host), site) = connected?;
    responder.send(ForwardResponse::default()).await?;
    let inward = async move {
        // If the host has gone, the response stream reports why.
        while let Some(request) = from_caller.message().await?
            && to_host.send(request).await.is_ok()
        {}
        Ok::<_, Status>(())
    };
    let outward = async {
        let broken = |status| Error::from_call(&status, OPERATION, &site.placement.machine_name);
        while let Some(response) = from_host.message().await.map_err(broken)? {
            responder.send(response).await?;
        }
        Ok(())
    };
    let mut outward = std::pin::pin!(outward);
    tokio::select! {
        ended = &mut outward => ended,
        sent = inward => match sent {
            Ok(()) => outward.await,
            broken => broken,
        },
    }
}

/// Returns the root of a running session, and a site on each machine where its tree has processes.
async fn sites(state: &OwnerState, session_id: &str) -> Result<(SessionId, Vec<Site>), Error> {
    let parse = |id: &str| parse_session_id(id, OPERATION);
    let head = state.head(parse(session_id)?, OPERATION).await?;
    if !head.is_running() {
        return Err(OPERATION
            .error(Code::NotFound, "The session is stopped. `outrigger attach` starts it."));
    }
    let root = parse(head.ancestors.first().unwrap_or(&head.session_id))?;
    let mut sites = BTreeMap::new();
    for record in state.store.tree(root).await.map_err(state.store_error(OPERATION))? {
        let plan = ParsedRecord::parse(record)
            .and_then(|parsed| Plan::new(&parsed, &state.network))
            .map_err(|problem| problem.about("The session", OPERATION))?;
        let processes = plan
            .tools
            .into_iter()
            .filter(|(tool, _)| matches!(tool.runs, Ok(Runs::Server(_) | Runs::AgentTools(_))));
        sites.extend(processes.map(|(_, site)| (site.placement.machine_id.clone(), site)));
    }
    Ok((root, sites.into_values().collect()))
}

async fn connect(
    state: &OwnerState,
    site: &Site,
    start: ForwardStart,
) -> Result<Connection, Error> {
    let broken = |status| Error::from_call(&status, OPERATION, &site.placement.machine_name);
    let channel =
        state.network.channel_by(&site.route, &site.placement.machine_id, Service::Executor);
    let (to_host, stream) = requests(ForwardRequest { kind: Some(Kind::Start(start)) });
    let mut from_host =
        ExecutorServiceClient::new(channel).forward(stream).await.map_err(broken)?.into_inner();
    from_host.message().await.map_err(broken)?;
    Ok((to_host, from_host))
}
