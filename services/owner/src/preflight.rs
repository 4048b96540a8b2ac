//! Asks the machines of a session whether they could start its components.

use std::time::Duration;

use outrigger_manifest::{Runs, Tool};
use outrigger_transport::Service;
use outrigger_wire::v1::check_launch_request::Kind;
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{CheckLaunchRequest, LaunchContext, open_start};
use outrigger_wire::{Code, Error, Operation};

use crate::OwnerState;
use crate::plan::{Plan, Site};

const TIMEOUT: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60 * 60);

async fn check(state: &OwnerState, site: &Site, request: CheckLaunchRequest) -> Result<(), Error> {
    let machine = &site.placement.machine_name;
    site.target_json.clone().map_err(|why| why.about("An executor", Operation::Launch))?;
    let channel =
        state.network.channel_by(&site.route, &site.placement.machine_id, Service::Executor);
    let mut executor = ExecutorServiceClient::new(channel);
    let timeout = if request.fetch_image { FETCH_TIMEOUT } else { TIMEOUT };
    let answer =
        tokio::time::timeout(timeout, executor.check_launch(request)).await.map_err(|_| {
            Operation::Launch.error(
                Code::Unavailable,
                format!("`{machine}` does not answer. Check that its node is up."),
            )
        })?;
    match answer {
        // A machine that cannot be asked may still launch.
        Err(status) if status.code() != tonic::Code::Unimplemented => {
            Err(Error::from_call(&status, Operation::Launch, machine))
        }
        _ => Ok(()),
    }
}

/// `root` has the session's id, generation and epoch.
pub(crate) async fn check_model(
    state: &OwnerState,
    plan: &Plan,
    root: &LaunchContext,
) -> Result<(), Error> {
    let kind = Some(Kind::ModelJson(plan.model_json.clone()));
    let context = Some(plan.model.context("model", root));
    check(state, &plan.model, CheckLaunchRequest { context, kind, fetch_image: false }).await
}

pub(crate) async fn check_tool(
    state: &OwnerState,
    (tool, site): &(Tool, Site),
    root: &LaunchContext,
    fetch_image: bool,
) -> Result<(), Error> {
    let kind = match &tool.runs {
        Ok(Runs::Server(open_start::Server::Program(program))) => {
            Some(Kind::Program(program.clone()))
        }
        Ok(Runs::Server(_) | Runs::AgentTools(_)) => None,
        _ => return Ok(()),
    };
    let context = Some(site.context(&tool.name, root));
    check(state, site, CheckLaunchRequest { context, kind, fetch_image }).await
}

/// Checks all that a session runs on one machine.
pub(crate) async fn check_machine(
    state: &OwnerState,
    plan: &Plan,
    machine_id: &str,
    root: &LaunchContext,
) -> Result<(), Error> {
    let tools = plan.tools.iter().filter(|(_, site)| site.placement.machine_id == machine_id);
    futures::future::try_join_all(tools.map(|tool| check_tool(state, tool, root, false))).await?;
    if plan.model.placement.machine_id == machine_id {
        check_model(state, plan, root).await?;
    }
    Ok(())
}

/// One error for each kind of problem on each machine, since components mostly fail together.
pub(crate) async fn problems(state: &OwnerState, plan: &Plan, root: &LaunchContext) -> Vec<Error> {
    let of_tools = futures::future::join_all(
        plan.tools.iter().map(|tool| check_tool(state, tool, root, false)),
    );
    let (of_model, of_tools) = tokio::join!(check_model(state, plan, root), of_tools);
    let sites = [&plan.model].into_iter().chain(plan.tools.iter().map(|(_, site)| site));
    let mut seen = Vec::new();
    let mut problems = Vec::new();
    for (site, checked) in sites.zip([of_model].into_iter().chain(of_tools)) {
        let Err(error) = checked else { continue };
        let kind = (&site.placement.machine_id, error.code());
        if !seen.contains(&kind) {
            seen.push(kind);
            problems.push(error);
        }
    }
    problems
}
