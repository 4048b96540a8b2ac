//! One epoch's components: the link to the model, and a task for each tool and each call.

mod call;
mod mcp;
mod model;
mod router;
mod server;

use std::sync::Arc;

use outrigger_chat::{Attempt, Head, ModelEvent, ToolReport};
use outrigger_wire::v1::{self, Containment, LaunchContext, Placement, ToolCall};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use self::model::Step;
use self::router::Router;
use self::server::Connection;
use crate::Parts;
use crate::plan::Plan;

const EVENTS: usize = 256;

/// What every task of an epoch knows.
pub(crate) struct Scope {
    parts: Arc<Parts>,
    plan: Arc<Plan>,
    session: Uuid,
    generation: u64,
    epoch: u64,
    disposing: CancellationToken,
}

/// News for the chat. `index` is a tool's place in the definition.
pub(crate) enum Report {
    Model(Attempt, ModelEvent),
    Result(Attempt, ToolReport),
    Ready { index: usize, containment: Containment, names: Vec<String> },
    Failed { index: usize, error: v1::Error },
}

enum Event {
    Report(Box<Report>),
    Connected(usize, Arc<Connection>),
}

/// The tasks' way to the driver.
#[derive(Clone)]
struct Events(mpsc::Sender<Event>);

impl Events {
    /// Nobody listens during disposal, and nothing is lost by that.
    async fn send(&self, event: Event) {
        drop(self.0.send(event).await);
    }

    async fn report(&self, report: Report) {
        self.send(Event::Report(report.into())).await;
    }
}

pub(crate) struct Runtime {
    scope: Arc<Scope>,
    router: Router,
    steps: watch::Sender<Option<Step>>,
    /// Cancels the tool calls in flight.
    calls: CancellationToken,
    events: Events,
    inbox: mpsc::Receiver<Event>,
    tasks: JoinSet<()>,
}

impl Scope {
    pub(crate) fn new(parts: Arc<Parts>, plan: Arc<Plan>, session: Uuid, head: &Head) -> Self {
        let (generation, epoch) = (head.generation, head.epoch);
        Self { parts, plan, session, generation, epoch, disposing: CancellationToken::new() }
    }

    fn context(&self, component: &str, placement: &Placement) -> LaunchContext {
        LaunchContext {
            session_id: self.session.to_string(),
            generation: self.generation,
            epoch: self.epoch,
            component: component.into(),
            trust: placement.trust.clone(),
            working_directory: placement.working_directory.clone(),
        }
    }

    /// The owner's own reading of a component's profiles. Its host makes another.
    async fn verify(
        &self,
        placement: &Placement,
    ) -> Result<outrigger_trust::Trust, outrigger_wire::Error> {
        let (parts, placement) = (self.parts.clone(), placement.clone());
        crate::blocking(move || {
            let is_owner = placement.machine_id == parts.network.me().machine_id;
            let host = outrigger_trust::Host {
                id: &placement.machine_id,
                name: &placement.machine_name,
                is_owner,
            };
            parts.catalog.verify(&placement.trust, host)
        })
        .await
    }
}

impl Runtime {
    pub(crate) fn new(scope: Scope) -> Self {
        let (events, inbox) = mpsc::channel(EVENTS);
        let (steps, wanted) = watch::channel(None);
        let mut runtime = Self {
            router: Router::new(scope.plan.clone()),
            calls: scope.disposing.child_token(),
            scope: Arc::new(scope),
            steps,
            events: Events(events),
            inbox,
            tasks: JoinSet::new(),
        };
        runtime.spawn(model::link(runtime.scope.clone(), wanted, runtime.events.clone()));
        runtime
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        // A panic has been logged by its hook.
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(task.in_current_span());
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Report {
        match self.inbox.recv().await {
            Some(Event::Connected(index, connection)) => {
                let names =
                    connection.functions.iter().map(|function| function.name.clone()).collect();
                let containment = connection.containment.clone();
                self.router.set(index, Ok(connection));
                Report::Ready { index, containment, names }
            }
            Some(Event::Report(report)) => {
                if let Report::Failed { index, error } = &*report {
                    self.router.set(*index, Err(error.clone()));
                }
                *report
            }
            None => std::future::pending().await,
        }
    }

    pub(crate) fn launch(&mut self, index: usize) {
        self.spawn(server::host(self.scope.clone(), index, self.events.clone()));
    }

    pub(crate) fn generate(&mut self, attempt: Attempt, history_length: u64) {
        self.steps.send_replace(Some(Step { attempt, history_length, tools: self.router.offer() }));
    }

    pub(crate) fn call(&mut self, attempt: Attempt, call: ToolCall) {
        let (route, events, cancel) =
            (self.router.route(&call), self.events.clone(), self.calls.clone());
        let own_id = self.scope.parts.network.me().machine_id.clone();
        self.spawn(async move {
            let report = match route {
                Ok(route) => call::dispatch(route, &call, &cancel).await,
                Err(result) => {
                    Some(ToolReport { result: *result, component: call.name, machine_id: own_id })
                }
            };
            if let Some(report) = report {
                events.report(Report::Result(attempt, report)).await;
            }
        });
    }

    pub(crate) fn cancel(&mut self) {
        self.steps.send_replace(None);
        std::mem::replace(&mut self.calls, self.scope.disposing.child_token()).cancel();
    }

    /// Returns once every process is gone, or its machine has been given up on.
    pub(crate) async fn dispose(&mut self) {
        self.scope.disposing.cancel();
        self.inbox.close();
        while self.tasks.join_next().await.is_some() {}
    }
}
