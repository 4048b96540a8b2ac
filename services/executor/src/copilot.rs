//! Hosts Copilot: one CLI for each conversation, which its subagents' conversations join.

mod plan;
mod start;

use std::collections::HashMap;

use outrigger_copilot::{CliConfig, CopilotSession, Subagents};
use outrigger_sandbox::TreeHandle;
use outrigger_transport::Peer;
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::v1::{Containment, ConverseResponse};
use outrigger_wire::{Code, Error, Operation};
use parking_lot::Mutex;
use tonic::Status;

use self::plan::CopilotPlan;
use self::start::{CopilotStarter, StartedCopilot};
use crate::Executor;
use crate::attempt::LaunchAttempt;
use crate::model::{Conversation, ConversationStream, ModelRequest, StepLabels};
use crate::start::containment;

/// The running CLIs, by launch id.
#[derive(Default)]
pub(crate) struct Copilots(Mutex<HashMap<String, HostedCopilot>>);

struct HostedCopilot {
    caller: Peer,
    containment: Containment,
    labels: StepLabels,
    subagents: Subagents,
}

/// Removes a CLI from the [`Copilots`] when it is dropped.
struct CopilotGuard<'a>(&'a Copilots, &'a str);

impl Copilots {
    fn list<'a>(&'a self, launch_id: &'a str, hosted: HostedCopilot) -> CopilotGuard<'a> {
        self.0.lock().insert(launch_id.into(), hosted);
        CopilotGuard(self, launch_id)
    }
}

impl Drop for CopilotGuard<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(self.1);
    }
}

impl Executor {
    /// Returns once the CLI's tree is gone. `held` is kept until then.
    pub(crate) async fn host_copilot(
        &self,
        requested: ModelRequest,
        guard: impl Send + 'static,
        mut stream: ConversationStream,
    ) -> Result<(), Status> {
        let labels = requested.labels();
        let mut attempt = LaunchAttempt::new(&requested.admitted.context.component);
        let planned = self.blocking(|state| state.plan_copilot(requested)).await;
        let CopilotPlan { admitted, setup, unpacking, launch, egress, sandbox_events } =
            planned.inspect_err(|status| attempt.fail(status))?;
        let mut starting =
            CopilotStarter { state: &self.0, admitted: &admitted, setup: &setup, attempt };
        if let Some(unpacking) = unpacking {
            starting.unpack(unpacking).await?;
        }
        let StartedCopilot { mut copilot, contained, tree, proxy } =
            starting.start(launch, egress, guard).await?;

        let containment = containment(contained);
        let hosted = HostedCopilot {
            caller: admitted.caller.clone(),
            containment: containment.clone(),
            labels: labels.clone(),
            subagents: copilot.subagents(),
        };
        let listing = self.0.copilots.list(&setup.launch_id, hosted);
        let mut seat = copilot.seat();
        stream.start(containment, copilot.tools.clone()).await?;
        stream.sandbox_events = sandbox_events;
        let outcome = tokio::select! {
            carried = stream.carry(&mut seat, labels) => carried,
            error = copilot.run() => Err(error.into()),
            exit = tree.watch().gone() => Err(ended(&setup, tree.watch()).noting(format!("{exit:?}")).into()),
            never = proxy => match never {},
        };
        drop((listing, seat, copilot));
        tree.watch().end().await;
        outcome
    }

    pub(crate) async fn join_subagent(
        &self,
        caller: &Peer,
        subagent_id: &str,
        mut stream: ConversationStream,
    ) -> Result<(), Status> {
        let join = |hosted: &HostedCopilot| {
            Some((
                hosted.subagents.join(subagent_id)?,
                hosted.containment.clone(),
                hosted.labels.clone(),
            ))
        };
        let Copilots(running) = &self.0.copilots;
        let joined =
            running.lock().values().filter(|hosted| hosted.caller == *caller).find_map(join);
        let message = "That subagent has ended with the Copilot that ran it.";
        let (mut seat, containment, labels) =
            joined.ok_or_else(|| Operation::Model.error(Code::NotFound, message))?;
        stream.start(containment, Vec::new()).await?;
        stream.carry(&mut seat, labels).await
    }
}

fn ended(setup: &CliConfig, tree: &TreeHandle) -> Error {
    if !tree.has_run_out_of_memory() {
        return setup.ended();
    }
    let message = format!(
        "Copilot on `{}` was killed because its sandbox ran out of memory. `limits.memory` in its trust profile sets the limit.",
        setup.host.name
    );
    Operation::Model.error(Code::LimitExceeded, message).under(&setup.launch_id)
}

impl Conversation for CopilotSession {
    fn ask(&mut self, request: RequestKind) -> bool {
        CopilotSession::ask(self, request)
    }

    async fn next(&mut self) -> Result<ConverseResponse, Error> {
        CopilotSession::next(self).await
    }
}
