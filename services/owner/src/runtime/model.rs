//! The link to the model: it runs each step that the chat wants.

mod told;

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Summary};
use outrigger_telemetry::trace::Context;
use outrigger_wire::Error;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{AbandonStep, ConverseStart, ToolDefinition};
use tokio::sync::watch;
use tracing::Instrument;

use self::told::{Ended, Told};
use super::conversation::{Conversation, Opened};
use super::server::Connection;
use super::summary::{BYTES_PER_TOKEN, Summariser};
use super::{Event, Events, Report, Scope};

/// What the chat wants of the model. A newer wish ends the one before it.
#[derive(Clone)]
pub(super) enum Wish {
    Rest,
    /// The provider's own tools are to start.
    Open(Arc<Scope>, Context),
    Step(Step),
}

#[derive(Clone)]
pub(super) struct Step {
    pub(super) scope: Arc<Scope>,
    pub(super) attempt: Attempt,
    pub(super) history_length: u64,
    pub(super) tools: Arc<Vec<ToolDefinition>>,
    pub(super) trace: Context,
}

pub(super) struct Link {
    events: Events,
    summary: Summary,
    /// The length of the stored history.
    stored: watch::Receiver<u64>,
    /// Opened at first use, and again after it breaks or the summary changes.
    open: Option<Told>,
    /// The index of the provider's own tools, while the chat takes them to be ready or starting.
    provider_tools: Option<usize>,
}

impl Link {
    pub(super) fn new(summary: Summary, stored: watch::Receiver<u64>, events: Events) -> Self {
        Self { events, summary, stored, open: None, provider_tools: None }
    }

    /// Serves wishes until the epoch is disposed.
    pub(super) async fn serve(mut self, mut wanted: watch::Receiver<Wish>, scope: Arc<Scope>) {
        loop {
            let wish = wanted.borrow_and_update().clone();
            let carrier = match &wish {
                Wish::Open(_, trace) | Wish::Step(Step { trace, .. }) => trace.carrier(),
                Wish::Rest => Context::default().carrier(),
            };
            tokio::select! {
                biased;
                () = scope.disposing.cancelled() => break,
                changed = wanted.changed() => if changed.is_err() { break },
                () = self.pursue(wish).instrument(carrier) => {}
            }
        }
    }

    /// Carries the wish out, then watches the conversation for ever.
    async fn pursue(&mut self, wish: Wish) {
        let mut agents_step = None;
        match (wish, &mut self.open) {
            (Wish::Step(step), _) => {
                let last = match self.run(&step).await {
                    Ok(last) => last,
                    Err(error) => ModelEvent::Failed(self.lose(error).await),
                };
                self.events.report(Report::Model(step.attempt, last)).await;
                agents_step = step.scope.plan.has_agent_provider().then_some(step);
            }
            (Wish::Open(scope, _), _) => {
                self.provider_tools = scope.plan.provider_tools().map(|(index, _)| index);
                if let Err(error) = self.open(&scope).await {
                    self.lose(error).await;
                }
            }
            (Wish::Rest, Some(told)) => {
                told.conversation.send(Asked::Interrupt(AbandonStep {})).await
            }
            (Wish::Rest, None) => {}
        }
        while let Some(told) = &mut self.open {
            let has_results = |stored: &u64| *stored > told.history_length;
            let stored = async { self.stored.wait_for(has_results).await.map(|stored| *stored) };
            let watched = tokio::select! {
                received = told.conversation.receive() => received.map(drop),
                Ok(stored) = stored, if agents_step.is_some() => told.tell(stored).await,
            };
            // A break between turns fails no turn: the next one opens a new conversation. An agent's
            // calls do not outlive theirs.
            if let Err(error) = watched {
                let error = self.lose(error).await;
                if let Some(step) = &agents_step {
                    self.events.report(Report::Broken(step.attempt, error)).await;
                }
            }
        }
        std::future::pending().await
    }

    /// Forgets a conversation that has failed.
    async fn lose(&mut self, error: Error) -> outrigger_wire::v1::Error {
        self.open = None;
        let error = error.publish();
        if let Some(index) = self.provider_tools {
            self.events.report(Report::Failed { index, error: error.clone() }).await;
            self.provider_tools = None;
        }
        error
    }

    async fn open(&mut self, scope: &Arc<Scope>) -> Result<&mut Told, Error> {
        if let Some(told) = self.open.take() {
            return Ok(self.open.insert(told));
        }
        let (index, filter) = scope.plan.provider_tools().unzip();
        let start = ConverseStart {
            instructions: scope.plan.instructions.clone(),
            provider_tools: filter.cloned(),
            subagent_id: scope.plan.provider_subagent_id.clone().unwrap_or_default(),
            ..Default::default()
        };
        let Opened { conversation, started, trust } =
            Conversation::open(scope.clone(), start, self.events.clone()).await?;
        self.events.send(Event::Opened(conversation.line.clone())).await;
        if let Some(index) = index {
            let connection = Arc::new(Connection::of_provider(started, trust));
            self.events.send(Event::Connected(index, connection)).await;
        }
        self.provider_tools = index;
        Ok(self.open.insert(Told::new(conversation, scope.clone(), &self.summary).await))
    }

    /// Gives the step's last event. Each round that does not end it summarises more of the history.
    async fn run(&mut self, step: &Step) -> Result<ModelEvent, Error> {
        let (plan, events) = (&step.scope.plan, self.events.clone());
        let window = plan.context_window.map(|tokens| tokens.get() as usize * BYTES_PER_TOKEN);
        let mut may_be_near = !plan.has_agent_provider();
        loop {
            let told = self.open(&step.scope).await?;
            told.tell(step.history_length).await?;
            told.offer(&step.tools).await?;
            let near =
                window.filter(|window| may_be_near && told.bytes + told.overhead > window / 5 * 4);
            let last = match near {
                Some(_) => None,
                None => match told.generate(step.attempt, &events).await? {
                    Ended::TooLong(refusal) if plan.provider_subagent_id.is_none() => Some(refusal),
                    Ended::TooLong(last) | Ended::With(last) => return Ok(last),
                },
            };
            may_be_near = false;
            let room = told.bytes.min(window.unwrap_or(usize::MAX));
            let told = self.open.take();
            let before = self.summary.end;
            Summariser { step, events: &events, room }.extend(&mut self.summary).await?;
            match told {
                Some(told) if self.summary.end != before => told.conversation.close().await,
                unchanged => {
                    self.open = unchanged;
                    if let Some(refusal) = last {
                        return Ok(refusal);
                    }
                }
            }
        }
    }
}
