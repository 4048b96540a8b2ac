//! One epoch's components: the link to the model, and a task for each tool and each call.

mod builtin;
mod call;
mod conversation;
mod elicitation;
mod entities;
mod mcp;
mod model;
mod questions;
mod router;
mod server;
mod summary;

use std::sync::Arc;

use outrigger_chat::{Attempt, Head, ModelEvent, Summary, ToolReport};
use outrigger_trust::{Host, Trust};
use outrigger_wire::v1::{self, Containment, LaunchContext, Modal, ModalResponse, ToolCall};
use outrigger_wire::{Error, Operation};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

pub(crate) use self::builtin::Order;
use self::model::Step;
use self::questions::{Question, Questions};
use self::router::Router;
use self::server::Connection;
use crate::Parts;
use crate::driver::Reply;
use crate::plan::{Plan, Site};

const EVENTS: usize = 256;

/// What every task of an epoch knows.
#[derive(Clone)]
pub(crate) struct Scope {
    parts: Arc<Parts>,
    plan: Arc<Plan>,
    session: Uuid,
    /// Launches are the root's, so that its subagents share the folders that hosts keep for it.
    root: LaunchContext,
    disposing: CancellationToken,
}

/// News for the chat. `index` is a tool's place in the definition.
pub(crate) enum Report {
    Model(Attempt, ModelEvent),
    Summary(Summary),
    Progress(Attempt, v1::ToolProgress),
    Result(Attempt, ToolReport),
    Ready { index: usize, containment: Containment, names: Vec<String> },
    Failed { index: usize, error: v1::Error },
    Raised { modal: Modal, subject: Option<String> },
    Withdrawn(String),
    ForViewer { attempt: Attempt, component: String, call: ToolCall },
    Order { attempt: Attempt, order: Order, reply: Reply<Value> },
}

enum Event {
    Report(Box<Report>),
    Connected(usize, Arc<Connection>),
    Asked(Box<Question>),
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
    questions: Questions,
    steps: watch::Sender<Option<Step>>,
    /// Cancels the tool calls in flight.
    calls: CancellationToken,
    events: Events,
    inbox: mpsc::Receiver<Event>,
    tasks: JoinSet<()>,
}

impl Scope {
    pub(crate) fn new(parts: Arc<Parts>, plan: Arc<Plan>, session: Uuid, root: &Head) -> Self {
        let (session_id, generation, epoch) =
            (root.session_id.clone(), root.generation, root.epoch);
        let root = LaunchContext { session_id, generation, epoch, ..Default::default() };
        Self { parts, plan, session, root, disposing: CancellationToken::new() }
    }

    fn context(&self, component: &str, site: &Site) -> LaunchContext {
        let placement = &site.placement;
        LaunchContext {
            target_json: site.target_json.clone().unwrap_or_default(),
            component: component.into(),
            trust: placement.trust.clone(),
            working_directory: placement.working_directory.clone(),
            ..self.root.clone()
        }
    }

    /// The owner's own reading of a component's profiles, if it can be reached. Its host makes another.
    async fn verify(&self, component: &str, site: &Site) -> Result<Trust, Error> {
        site.target_json.clone().map_err(|why| {
            why.about(&format!("The executor of `{component}`"), Operation::Launch)
        })?;
        let (parts, placement) = (self.parts.clone(), site.placement.clone());
        crate::blocking(move || {
            let is_owner = placement.machine_id == parts.network.me().machine_id;
            let host = Host { id: &placement.machine_id, name: &placement.machine_name, is_owner };
            parts.catalog.verify(&placement.trust, host)
        })
        .await
    }
}

impl Runtime {
    pub(crate) fn new(scope: Scope, summary: Summary) -> Self {
        let (events, inbox) = mpsc::channel(EVENTS);
        let (steps, wanted) = watch::channel(None);
        let mut runtime = Self {
            router: Router::new(scope.plan.clone()),
            questions: Questions::default(),
            calls: scope.disposing.child_token(),
            scope: Arc::new(scope),
            steps,
            events: Events(events),
            inbox,
            tasks: JoinSet::new(),
        };
        runtime.spawn(model::link(
            summary,
            wanted,
            runtime.events.clone(),
            runtime.scope.disposing.clone(),
        ));
        runtime
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        // A panic has been logged by its hook.
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(task.in_current_span());
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Report {
        let event = tokio::select! {
        biased;
        modal_id = self.questions.abandoned() => return Report::Withdrawn(modal_id),
        event = self.inbox.recv() => event,
        };
        match event {
            Some(Event::Asked(question)) => self.questions.open(*question),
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

    /// For what is launched from now on.
    pub(crate) fn replan(&mut self, plan: Arc<Plan>) {
        Arc::make_mut(&mut self.scope).plan = plan;
    }

    pub(crate) fn launch(&mut self, index: usize) {
        self.spawn(server::host(self.scope.clone(), index, self.events.clone()));
    }

    pub(crate) fn generate(&mut self, attempt: Attempt, history_length: u64, disabled: &[String]) {
        let (scope, tools) = (self.scope.clone(), self.router.offer(disabled));
        self.steps.send_replace(Some(Step { scope, attempt, history_length, tools }));
    }

    pub(crate) fn call(&mut self, attempt: Attempt, call: ToolCall, disabled: &[String]) {
        let route = self.router.route(&call, disabled);
        let own_id = self.scope.parts.network.me().machine_id.clone();
        let call =
            call::Call { attempt, call, events: self.events.clone(), cancel: self.calls.clone() };
        self.spawn(call.run(route, own_id));
    }

    pub(crate) fn answer(&mut self, response: ModalResponse) {
        self.questions.answer(response);
    }

    pub(crate) fn cancel(&mut self) {
        self.steps.send_replace(None);
        std::mem::replace(&mut self.calls, self.scope.disposing.child_token()).cancel();
    }

    pub(crate) fn begin_disposal(&mut self) {
        self.scope.disposing.cancel();
        self.inbox.close();
    }

    /// Returns once every process is gone, or its machine has been given up on.
    pub(crate) async fn dispose(&mut self) {
        self.begin_disposal();
        while self.tasks.join_next().await.is_some() {}
    }
}
