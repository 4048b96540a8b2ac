//! The link to the model: it runs each step that the chat wants.

mod checkpoint;
mod told;
mod window;

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Summary};
use outrigger_telemetry::trace::Context;
use outrigger_wire::Error;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{AbandonStep, ConverseStart};
use tokio::sync::watch;
use tracing::Instrument;

pub(crate) use self::checkpoint::Checkpoint;
use self::told::{Ended, Told};
use self::window::Window;
use super::conversation::{Conversation, Opened};
use super::server::Connection;
use super::summary::Summariser;
use super::{Event, Events, Offer, Report, Scope};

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
    pub(super) offer: Arc<Offer>,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) trace: Context,
}

pub(super) struct Link {
    events: Events,
    summary: Summary,
    window: Window,
    /// The length of the stored history.
    stored: watch::Receiver<u64>,
    /// Opened at first use, and again after it breaks or the summary changes.
    open: Option<Told>,
    /// The index of the provider's own tools, while the chat takes them to be ready or starting.
    provider_tools: Option<usize>,
}

impl Link {
    pub(super) fn new(
        scope: &Scope,
        summary: Summary,
        stored: watch::Receiver<u64>,
        events: Events,
    ) -> Self {
        // An agent fits the history to its model by itself.
        let window =
            Window::new(scope.plan.context_window.filter(|_| !scope.plan.has_agent_provider()));
        Self { events, summary, window, stored, open: None, provider_tools: None }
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
                if self.open.is_none() {
                    match self.open(&scope, &Offer::default()).await {
                        Ok(told) => self.open = Some(told),
                        Err(error) => drop(self.lose(error).await),
                    }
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

    async fn open(&mut self, scope: &Arc<Scope>, offer: &Offer) -> Result<Told, Error> {
        let (index, filter) = scope.plan.provider_tools().unzip();
        let start = ConverseStart {
            instructions: format!("{}{}", scope.plan.instructions, offer.instructions),
            provider_tools: filter.cloned(),
            subagent_id: scope.plan.provider_subagent_id.clone().unwrap_or_default(),
            ..Default::default()
        };
        let Opened { conversation, started, trust } =
            Conversation::open(scope.clone(), start, self.events.clone()).await?;
        self.events.send(Event::Opened(conversation.line.clone())).await;
        if let Some((index, filter)) = index.zip(filter) {
            check_provider_rules(&scope.plan.tools[index].0, filter, &started.provider_tools)?;
            let connection = Arc::new(Connection::of_provider(started, trust));
            self.events.send(Event::Connected(index, connection)).await;
        }
        self.provider_tools = index;
        Ok(Told::new(conversation, scope.clone(), &self.summary, offer).await)
    }

    async fn close(&mut self) {
        if let Some(told) = self.open.take() {
            told.conversation.close().await;
        }
    }

    /// Gives the step's last event. Each round that does not end it makes the prompt smaller.
    async fn run(&mut self, step: &Step) -> Result<ModelEvent, Error> {
        if let Some(checkpoint) = step.checkpoint
            && let Err(error) = checkpoint.pass(&self.events).await
        {
            return Ok(ModelEvent::Failed(error.publish()));
        }
        // The size is only a guess, so it leads to one summary, and then the provider judges.
        let mut may_guess = true;
        loop {
            let result_bytes = self.window.result_bytes();
            if self.open.as_mut().is_some_and(|told| !told.adopt(&step.offer, result_bytes)) {
                self.close().await;
            }
            let Some(told) = &mut self.open else {
                self.open = Some(self.open(&step.scope, &step.offer).await?);
                continue;
            };
            told.tell(step.history_length).await?;
            told.offer(&step.offer).await?;
            let mut overflow = None;
            if !(may_guess && self.window.is_nearly_full(told.prompt_bytes())) {
                match told.generate(step.attempt, &mut self.window, &self.events).await? {
                    Ended::TooLong(refusal) if step.scope.plan.provider_subagent_id.is_none() => {
                        overflow = Some(refusal);
                    }
                    Ended::TooLong(last) | Ended::With(last) => return Ok(last),
                }
            }
            let largest_result = told.largest_result;
            if largest_result.min(result_bytes) > self.window.result_bytes() {
                // The window has just been learned, and cutting a result to its share may be enough.
                continue;
            }
            may_guess = false;
            let room = told.bytes.min(self.window.bytes().unwrap_or(usize::MAX));
            if !self.summarise(step, room).await?
                && let Some(refusal) = overflow
                && !self.window.squeeze(largest_result)
            {
                self.window.relax();
                return Ok(refusal);
            }
        }
    }

    /// False if there was nothing more to summarise.
    async fn summarise(&mut self, step: &Step, room: usize) -> Result<bool, Error> {
        // If this is cancelled, the summary may have grown past what the conversation was told.
        let told = self.open.take();
        let before = self.summary.end;
        Summariser { step, events: &self.events, room }.extend(&mut self.summary).await?;
        self.open = told;
        if self.summary.end == before {
            return Ok(false);
        }
        self.window.relax();
        self.close().await;
        Ok(true)
    }
}

/// A provider lists neither the tools that are left out nor those of its subagents, so only a near
/// miss of one that it does list is known to be wrong.
fn check_provider_rules(
    tool: &outrigger_manifest::Tool,
    filter: &outrigger_wire::v1::ProviderToolFilter,
    listed: &[String],
) -> Result<(), Error> {
    let names = tool.rules.named().map(|it| it.1).chain(filter.excluded.iter().map(String::as_str));
    for name in names.filter(|name| listed.iter().all(|it| it != name)) {
        if let Some(meant) =
            listed.iter().find(|it| outrigger_manifest::slips::is_misspelled(name, it))
        {
            let message = format!(
                "A rule of `{}` names `{name:.128}`, which is none of its tools. Write `{meant:.128}`.",
                tool.name
            );
            return Err(outrigger_wire::Operation::Launch
                .error(outrigger_wire::Code::InvalidRequest, message));
        }
    }
    Ok(())
}
