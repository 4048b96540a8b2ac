//! Hosts an ACP agent: one process tree for each conversation.

mod folders;
mod plan;
mod sign_in;

use std::convert::Infallible;
use std::sync::Arc;

use outrigger_acp::{Agent, AgentConversation, AgentPipes, Home, Resumption, TOOL_NAMES};
use outrigger_sandbox::{Process, TreeHandle};
use outrigger_wire::v1::ConverseResponse;
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::{Code, Error};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;

use self::plan::AgentPlan;
use crate::Executor;
use crate::attempt::LaunchAttempt;
use crate::model::{Conversation, ConversationStream, ModelRequest};
use crate::start::containment;

impl Executor {
    /// Returns once the agent's tree is gone. `guard` is kept until then.
    pub(crate) async fn host_acp(
        &self,
        requested: ModelRequest,
        guard: impl Send + 'static,
        mut stream: ConversationStream,
    ) -> Result<(), Status> {
        let labels = requested.labels();
        let mut attempt = LaunchAttempt::new(&requested.admitted.context.component);
        let planned = self.blocking(|state| state.plan_agent(requested)).await;
        let AgentPlan { launch, home, config, service, link, gateway } =
            planned.inspect_err(|status| attempt.fail(status))?;
        let home = Arc::new(Mutex::new(home));
        let running = self.0.launch_agent(launch, attempt, (guard, home.clone())).await?;
        let Process { stdin, stdout, contained, tree, .. } = running.process;
        let agent = config.agent.clone();
        let mut resumption = config.resumption.subscribe();
        stream.sandbox_events = running.sandbox_events;

        let conversing = async {
            let pipes = AgentPipes { stdin, stdout };
            let mut conversation = AgentConversation::start(config, pipes, link).await?;
            stream.start(containment(contained), TOOL_NAMES.map(Into::into).into()).await?;
            stream.carry(&mut conversation, labels).await
        };
        let outcome = tokio::select! {
            carried = conversing => carried,
            exit = tree.watch().gone() => Err(agent.ended().noting(format!("{exit:?}")).into()),
            never = running.proxy => match never {},
            never = keep_saving(&home, &mut resumption) => match never {},
            Err(error) = service.serve(gateway) => Err(agent.ended().because(&error).into()),
        };
        tree.watch().end().await;
        save(&home, &resumption).await;
        outcome.map_err(|status| out_of_memory(&agent, tree.watch()).map_or(status, Into::into))
    }
}

async fn keep_saving(
    home: &Arc<Mutex<Home>>,
    resumption: &mut watch::Receiver<Option<Resumption>>,
) -> Infallible {
    while resumption.changed().await.is_ok() {
        save(home, resumption).await;
    }
    std::future::pending().await
}

/// A failure only means that the agent is told more of the history at its next start.
async fn save(home: &Arc<Mutex<Home>>, resumption: &watch::Receiver<Option<Resumption>>) {
    let home = home.clone();
    let resumption = resumption.clone();
    let saving = tokio::task::spawn_blocking(move || {
        let mut home = home.lock();
        let newest = resumption.borrow().clone();
        home.save(newest.as_ref())
    });
    if let Err(error) = saving.await.map_err(std::io::Error::from).flatten() {
        tracing::warn!(%error, "an agent's state could not be saved");
    }
}

fn out_of_memory(agent: &Agent, tree: &TreeHandle) -> Option<Error> {
    let what = "was killed because its sandbox ran out of memory. `limits.memory` in its trust profile sets the limit.";
    tree.has_run_out_of_memory().then(|| agent.error(Code::LimitExceeded, what))
}

impl Conversation for AgentConversation {
    fn ask(&mut self, request: RequestKind) -> bool {
        AgentConversation::ask(self, request)
    }

    async fn next(&mut self) -> Result<ConverseResponse, Error> {
        AgentConversation::next(self).await
    }
}
