//! What the owner does for an agent, which runs its own turn with tools of its own.

use std::sync::Arc;

use outrigger_manifest::{Tool, typos};
use outrigger_trust::Trust;
use outrigger_wire::v1::{self, ConverseStarted, ProviderToolFilter};
use outrigger_wire::{Code, Error, Operation};

use super::{ProviderLink, StepTask};
use crate::plan::Plan;
use crate::runtime::server::Connection;
use crate::runtime::{Event, Report, Scope, ToolOffer};

impl ProviderLink {
    /// Starts the agent ahead of the first turn, so that its own tools become ready.
    pub(super) async fn start_agent(&mut self, scope: &Arc<Scope>) {
        self.agent_tools = scope.plan.agent_tools().map(|(index, _)| index);
        if self.open.is_none() {
            match self.open(scope, &ToolOffer::default()).await {
                Ok(synced) => self.open = Some(synced),
                Err(error) => drop(self.forget_conversation(error).await),
            }
        }
    }

    /// Reports the agent's own tools as ready, once its conversation has started.
    pub(super) async fn connect_agent_tools(
        &mut self,
        plan: &Plan,
        started: ConverseStarted,
        trust: Trust,
    ) -> Result<(), Error> {
        let Some((index, filter)) = plan.agent_tools() else { return Ok(()) };
        check_rules(&plan.tools[index].0, filter, &started.provider_tools)?;
        let connection = Arc::new(Connection::of_agent(started, trust));
        self.events.send(Event::Connected(index, connection)).await;
        self.agent_tools = Some(index);
        Ok(())
    }

    /// Reports the agent's own tools as failed, since they end with its conversation.
    pub(super) async fn fail_agent_tools(&mut self, error: &v1::Error) {
        if let Some(index) = self.agent_tools {
            self.events.report(Report::Failed { index, error: error.clone() }).await;
            self.agent_tools = None;
        }
    }

    /// Sends the agent each result of the step's calls as soon as it is stored. The calls cannot
    /// outlive the conversation, so a break fails the turn.
    pub(super) async fn forward_results(&mut self, step: &StepTask) {
        while let Some(synced) = &mut self.open {
            let has_results = |stored: &u64| *stored > synced.history_length;
            let stored = async { self.stored.wait_for(has_results).await.map(|stored| *stored) };
            let outcome = tokio::select! {
                received = synced.conversation.receive() => received.map(drop),
                Ok(stored) = stored => synced.sync_history(stored).await,
            };
            if let Err(error) = outcome {
                let error = self.forget_conversation(error).await;
                self.events.report(Report::Broken(step.attempt, error)).await;
            }
        }
    }
}

/// Refuses a rule that misspells one of the agent's tools. An agent lists neither its excluded
/// tools nor its subagents' tools, so only a near miss of a listed name is known to be wrong.
fn check_rules(tool: &Tool, filter: &ProviderToolFilter, listed: &[String]) -> Result<(), Error> {
    let in_rules = tool.rules.named().map(|(_, name)| name);
    let names = in_rules.chain(filter.excluded.iter().map(String::as_str));
    for name in names.filter(|name| listed.iter().all(|known| known != name)) {
        if let Some(meant) = listed.iter().find(|known| typos::is_misspelled(name, known)) {
            let message = format!(
                "A rule of `{}` names `{name:.128}`, which is none of its tools. Write `{meant:.128}`.",
                tool.name
            );
            return Err(Operation::Launch.error(Code::InvalidRequest, message));
        }
    }
    Ok(())
}
