//! The link to a session's provider. What is specific to a kind of provider is in `model` or
//! `agent`.

mod agent;
mod model;
mod stuck;
mod summary;
mod synced;
mod window;

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Summary};
use outrigger_manifest::ProviderKind;
use outrigger_telemetry::trace::Context;
use outrigger_wire::Error;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::{AbandonStep, ConverseStart};
use tokio::sync::watch;
use tracing::Instrument;

pub(crate) use self::stuck::StuckCheck;
use self::synced::SyncedConversation;
use self::window::Window;
use super::checkpoints::Taken;
use super::conversation::{Conversation, Opened};
use super::{Event, Events, Report, Scope, ToolOffer};

/// What the chat wants from the provider. A new goal cancels the previous one.
#[derive(Clone)]
pub(super) enum Goal {
    Idle,
    /// Start an agent, so that its own tools become ready.
    StartAgent(Arc<Scope>, Context),
    Step(StepTask),
}

#[derive(Clone)]
pub(super) struct StepTask {
    pub(super) scope: Arc<Scope>,
    pub(super) attempt: Attempt,
    pub(super) history_length: u64,
    pub(super) offer: Arc<ToolOffer>,
    pub(super) stuck_check: Option<StuckCheck>,
    pub(super) is_compacting: bool,
    pub(super) checkpoints: Taken,
    pub(super) trace: Context,
}

pub(super) struct ProviderLink {
    events: Events,
    summary: Summary,
    window: Window,
    /// The model that the window and the conversation are of, as its definition has it.
    model_json: String,
    /// The length of the stored history.
    stored: watch::Receiver<u64>,
    /// The conversation is opened on first use, and again after it breaks or the summary changes.
    open: Option<SyncedConversation>,
    /// The index of the agent's own tools, while the chat considers them ready or starting.
    agent_tools: Option<usize>,
}

impl ProviderLink {
    pub(super) fn new(
        scope: &Scope,
        summary: Summary,
        stored: watch::Receiver<u64>,
        events: Events,
    ) -> Self {
        let window = match scope.plan.provider_kind {
            ProviderKind::Model => Window::new(scope.plan.definition.model.context_window),
            // An agent fits the history to its model by itself.
            ProviderKind::Agent => Window::default(),
        };
        let model_json = scope.plan.model_json.clone();
        Self { events, summary, window, model_json, stored, open: None, agent_tools: None }
    }

    /// Pursues each new goal until the runtime is disposed.
    pub(super) async fn serve(
        mut self,
        mut goal_receiver: watch::Receiver<Goal>,
        scope: Arc<Scope>,
    ) {
        loop {
            let goal = goal_receiver.borrow_and_update().clone();
            let carrier = match &goal {
                Goal::StartAgent(_, trace) | Goal::Step(StepTask { trace, .. }) => trace.carrier(),
                Goal::Idle => Context::default().carrier(),
            };
            tokio::select! {
                biased;
                () = scope.disposing.cancelled() => break,
                changed = goal_receiver.changed() => if changed.is_err() { break },
                () = self.pursue(goal).instrument(carrier) => {}
            }
        }
    }

    /// Carries out the goal, then watches the conversation until this future is dropped.
    async fn pursue(&mut self, goal: Goal) {
        match (goal, &mut self.open) {
            (Goal::Step(step), _) => {
                let last = match self.run_step(&step).await {
                    Ok(last) => last,
                    Err(error) => ModelEvent::Failed(self.forget_conversation(error).await),
                };
                self.events.report(Report::Model(step.attempt, last)).await;
                if step.scope.plan.provider_kind == ProviderKind::Agent {
                    self.forward_results(&step).await;
                }
            }
            (Goal::StartAgent(scope, _), _) => self.start_agent(&scope).await,
            (Goal::Idle, Some(synced)) => {
                synced.conversation.send(Request::Interrupt(AbandonStep {})).await
            }
            (Goal::Idle, None) => {}
        }
        while let Some(synced) = &mut self.open {
            // A break between steps fails no turn: the next step opens a new conversation.
            if let Err(error) = synced.conversation.receive().await {
                self.forget_conversation(error).await;
            }
        }
        std::future::pending().await
    }

    /// Forgets a conversation that has failed.
    async fn forget_conversation(&mut self, error: Error) -> outrigger_wire::v1::Error {
        self.open = None;
        let error = error.publish();
        self.fail_agent_tools(&error).await;
        error
    }

    async fn open(
        &mut self,
        scope: &Arc<Scope>,
        offer: &ToolOffer,
    ) -> Result<SyncedConversation, Error> {
        let start = ConverseStart {
            instructions: format!("{}{}", scope.plan.definition.instructions, offer.instructions),
            provider_tools: scope.plan.agent_tools().map(|(_, filter)| filter.clone()),
            subagent_id: scope.plan.provider_subagent_id.clone().unwrap_or_default(),
            session_id: scope.session.to_string(),
            has_tools: scope.plan.has_other_tools(),
            ..Default::default()
        };
        let Opened { conversation, started, trust } =
            Conversation::open(scope.clone(), start, self.events.clone()).await?;
        self.events.send(Event::Opened(conversation.handle.clone())).await;
        self.connect_agent_tools(&scope.plan, started, trust).await?;
        Ok(SyncedConversation::new(conversation, &self.summary, offer).await)
    }

    async fn close(&mut self) {
        if let Some(synced) = self.open.take() {
            synced.conversation.close().await;
        }
    }
}
