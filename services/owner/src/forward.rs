//! `Forward`: one connection, passed on to the machine whose sandbox listens on its port.

use std::collections::BTreeMap;

use outrigger_manifest::Runs;
use outrigger_transport::{Responder, Service, requests};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::forward_request::Kind;
use outrigger_wire::v1::{ForwardRequest, ForwardResponse, ForwardStart};
use outrigger_wire::{Code, Error, Operation};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};
use uuid::Uuid;

use crate::plan::{Plan, Site};
use crate::{Parts, no_such_session};

const OPERATION: Operation = Operation::Attach;

type Connection = (mpsc::Sender<ForwardRequest>, Streaming<ForwardResponse>);

/// The caller has been authorized.
pub(crate) async fn forward(
    parts: &Parts,
    mut from_caller: Streaming<ForwardRequest>,
    responder: Responder<ForwardResponse>,
) -> Result<(), Status> {
    let Some(ForwardRequest { kind: Some(Kind::Start(start)) }) = from_caller.message().await?
    else {
        return Err(OPERATION.error(Code::InvalidRequest, "Send `start` first.").into());
    };
    let (root, sites) = sites(parts, &start.session_id).await?;
    let start = ForwardStart { session_id: root.to_string(), ..start };
    let mut connected =
        Err(OPERATION.error(Code::NotFound, "The session has no tool that is a process."));
    for site in sites {
        if connected.is_err() {
            connected = connect(parts, &site, start.clone()).await.map(|it| (it, site));
        }
    }
    let ((to_host, mut from_host), site) = connected?;
    responder.send(ForwardResponse::default()).await?;
    let inward = async move {
        // If the host has gone, its responses say why.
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

/// The root of a running session, and one site on each machine where its tree has processes.
async fn sites(parts: &Parts, session_id: &str) -> Result<(Uuid, Vec<Site>), Error> {
    let parse = |id: &str| Uuid::try_parse(id).map_err(|_| no_such_session(OPERATION));
    let head = parts.head(parse(session_id)?, OPERATION).await?;
    if !head.is_running() {
        return Err(OPERATION
            .error(Code::NotFound, "The session is stopped. `outrigger attach` starts it."));
    }
    let root = parse(head.ancestors.first().unwrap_or(&head.session_id))?;
    let mut sites = BTreeMap::new();
    for record in parts.store.tree(root).await.map_err(parts.store_fault(OPERATION))? {
        let plan =
            Plan::new(&record, &parts.network).map_err(|it| it.about("The session", OPERATION))?;
        let processes = plan
            .tools
            .into_iter()
            .filter(|(tool, _)| matches!(tool.runs, Ok(Runs::Server(_) | Runs::Provider(_))));
        sites.extend(processes.map(|(_, site)| (site.placement.machine_id.clone(), site)));
    }
    Ok((root, sites.into_values().collect()))
}

async fn connect(parts: &Parts, site: &Site, start: ForwardStart) -> Result<Connection, Error> {
    let broken = |status| Error::from_call(&status, OPERATION, &site.placement.machine_name);
    let channel =
        parts.network.channel_by(&site.route, &site.placement.machine_id, Service::Executor);
    let (to_host, stream) = requests(ForwardRequest { kind: Some(Kind::Start(start)) });
    let mut from_host =
        ExecutorServiceClient::new(channel).forward(stream).await.map_err(broken)?.into_inner();
    from_host.message().await.map_err(broken)?;
    Ok((to_host, from_host))
}
