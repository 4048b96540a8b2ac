//! The task that drives one session: apply, commit, publish, act, and only then answer.

mod asks;
mod live;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use outrigger_chat::{Change, Chat, Effect, Now, Output, Setup};
use outrigger_telemetry::metrics;
use outrigger_wire::v1::StopReason;
use outrigger_wire::{Code, Error, Operation};
use tokio::time::Instant;
use uuid::Uuid;

use self::asks::Answer;
pub(crate) use self::asks::{Ask, Reply};
use self::live::{Live, Stirring};
use crate::plan::Plan;
use crate::registry::Mailbox;
use crate::{Parts, no_such_session};

/// How many inputs may share one commit.
const BATCH: usize = 128;

struct Driver {
    parts: Arc<Parts>,
    session: Uuid,
    plan: Arc<Plan>,
    chat: Chat,
    /// The zero of the chat's clock.
    origin: Instant,
    live: Option<Live>,
    /// Held back until their commands are on disk.
    answers: Vec<Answer>,
}

enum Input {
    Ask(Box<Ask>),
    Runtime(Stirring),
    Deadline,
    Closing,
}

/// Serves a session until it is stopped and nobody asks for it.
pub(crate) async fn run(parts: Arc<Parts>, mut mailbox: Mailbox) {
    let failure = match Driver::load(parts, mailbox.session).await {
        Ok(Some(mut driver)) => match driver.serve(&mut mailbox).await {
            Ok(()) => return,
            Err(error) => Some(driver.abort(error).await),
        },
        Ok(None) => None,
        Err(error) => Some(error),
    };
    while !mailbox.retire() {
        let Some(ask) = mailbox.asks.recv().await else { return };
        ask.refuse(|operation| failure.clone().unwrap_or_else(|| no_such_session(operation)));
    }
}

/// Stores what a crash did to a session that has no driver.
pub(crate) async fn recover(parts: &Arc<Parts>, session: Uuid) -> Result<(), Error> {
    tracing::warn!(%session, "the session was running when its owner died");
    Driver::load(parts.clone(), session).await.map(drop)
}

impl Driver {
    async fn load(parts: Arc<Parts>, session: Uuid) -> Result<Option<Self>, Error> {
        let loaded = parts.store.load(session).await;
        let Some((record, stored)) =
            loaded.map_err(|e| parts.store_fault(Operation::Attach, &e))?
        else {
            return Ok(None);
        };
        let plan = Plan::new(&record, &parts.network).map_err(|problem| {
            let message = "The stored session cannot be read by this version.";
            Operation::Attach.error(Code::InternalError, message).because(&problem)
        })?;
        let setup = Setup {
            information: plan.information.clone(),
            tools: plan.components(),
            reconnect_grace: parts.reconnect_grace,
        };
        let chat =
            Chat::restore(setup, stored, Now { wall: SystemTime::now(), elapsed: Duration::ZERO });
        let (plan, origin) = (Arc::new(plan), Instant::now());
        let mut driver =
            Self { parts, session, plan, chat, origin, live: None, answers: Vec::new() };
        driver.settle().await?;
        Ok(Some(driver))
    }

    fn now(&self) -> Now {
        Now { wall: SystemTime::now(), elapsed: self.origin.elapsed() }
    }

    async fn serve(&mut self, mailbox: &mut Mailbox) -> Result<(), Error> {
        while self.live.is_some() || !(mailbox.closing.is_cancelled() || mailbox.retire()) {
            let mut next = Some(self.input(mailbox).await);
            for taken in 1.. {
                let Some(input) = next else { break };
                self.handle(input).await?;
                let has_room = taken < BATCH && !self.chat.is_stopping();
                next = has_room.then(|| self.input(mailbox).now_or_never()).flatten();
            }
            self.settle().await?;
        }
        Ok(())
    }

    async fn input(&mut self, mailbox: &mut Mailbox) -> Input {
        let deadline = self.chat.deadline().map(|deadline| self.origin + deadline);
        let is_live = self.live.is_some();
        let runtime = futures::future::OptionFuture::from(self.live.as_mut().map(Live::next));
        let due = futures::future::OptionFuture::from(deadline.map(tokio::time::sleep_until));
        tokio::select! {
            () = mailbox.closing.cancelled(), if is_live => Input::Closing,
            Some(ask) = mailbox.asks.recv() => Input::Ask(ask.into()),
            Some(stirring) = runtime => Input::Runtime(stirring),
            Some(()) = due => Input::Deadline,
            else => Input::Closing,
        }
    }

    async fn handle(&mut self, input: Input) -> Result<(), Error> {
        let now = self.now();
        match input {
            Input::Ask(ask) => self.answer(*ask).await?,
            Input::Runtime(stirring) => stirring.apply(&mut self.chat, now),
            Input::Deadline => self.chat.tick(now),
            Input::Closing => self.chat.stop(StopReason::HostShutdown, now),
        }
        Ok(())
    }

    /// Handles the chat's output, through to the end of a stop, and gives the answers.
    async fn settle(&mut self) -> Result<(), Error> {
        self.flush().await?;
        if self.chat.is_stopping() {
            self.chat.disposed();
            self.flush().await?;
            self.live = None;
            tracing::info!(reason = self.chat.head().stop_reason().as_str_name(), "stopped");
        }
        self.answers.drain(..).for_each(Answer::give);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let Output { changes, frames, effects } = self.chat.take_output();
        self.commit(changes).await?;
        let elapsed = self.origin.elapsed();
        let Some(live) = &mut self.live else { return Ok(()) };
        live.publish(frames, elapsed);
        for effect in effects {
            match effect {
                Effect::Launch(index) => live.runtime.launch(index),
                Effect::Generate { attempt, history_length } => {
                    live.runtime.generate(attempt, history_length)
                }
                Effect::Call { attempt, call } => live.runtime.call(attempt, call),
                Effect::Cancel => live.runtime.cancel(),
                Effect::Release(viewer) => live.release(viewer),
                Effect::Dispose => live.runtime.dispose().await,
            }
        }
        Ok(())
    }

    async fn commit(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let committed = self.parts.store.commit(self.session, changes).await;
        metrics().commit(began.elapsed());
        committed.map_err(|error| self.parts.store_fault(Operation::Mutate, &error))
    }

    /// The store has failed, so the chat is ahead of it and none of its output may be used.
    async fn abort(&mut self, error: Error) -> Error {
        self.answers.drain(..).for_each(|answer| answer.fail(&error));
        if let Some(live) = self.live.take() {
            live.abort(error.clone().publish(), self.origin.elapsed()).await;
        }
        error
    }
}
