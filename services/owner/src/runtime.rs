//! One epoch's components: the link to the model, and a task for each tool and each call.

mod builtin;
mod call;
mod conversation;
mod elicitation;
mod entities;
mod line;
mod mcp;
mod model;
mod questions;
mod router;
mod sandbox;
mod scope;
mod server;
mod summary;

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Purpose, SandboxReport, Summary, ToolReport};
use outrigger_telemetry::trace::Context;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{self, Containment, Modal, ModalResponse, ToolCall, ToolResult};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub(crate) use self::builtin::Order;
use self::line::Line;
pub(crate) use self::model::Checkpoint;
use self::model::{Link, Step, Wish};
use self::questions::{Question, Questions};
use self::router::Router;
pub(crate) use self::router::{Offer, Route};
pub(crate) use self::scope::Scope;
use self::server::{Connection, Source};
use crate::driver::Reply;
use crate::plan::Plan;

const EVENTS: usize = 256;

/// News for the chat. `index` is a tool's place in the definition.
pub(crate) enum Report {
    Model(Attempt, ModelEvent),
    /// The conversation in which that step's calls run is gone.
    Broken(Attempt, v1::Error),
    Subagent(v1::SubagentInput),
    Summary(Summary),
    Progress(Attempt, v1::ToolProgress),
    Wait(Attempt, v1::Wait),
    Result(Attempt, ToolReport),
    Sandbox(SandboxReport),
    Ready {
        index: usize,
        containment: Containment,
        names: Vec<String>,
    },
    Failed {
        index: usize,
        error: v1::Error,
    },
    Raised {
        modal: Modal,
        purpose: Purpose,
    },
    Withdrawn(String),
    ForViewer {
        attempt: Attempt,
        component: String,
        call: ToolCall,
    },
    Order {
        attempt: Attempt,
        order: Order,
        /// Of the call that gives it.
        trace: Context,
        reply: Reply<Value>,
    },
}

enum Event {
    Report(Box<Report>),
    Connected(usize, Arc<Connection>),
    Opened(Line),
    Asked(Box<Question>),
}

/// A step that the chat wants of the model.
pub(crate) struct StepRequest {
    pub(crate) attempt: Attempt,
    pub(crate) history_length: u64,
    pub(crate) offer: Arc<Offer>,
    /// A person must first say to go on.
    pub(crate) checkpoint: Option<Checkpoint>,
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
    wishes: watch::Sender<Wish>,
    /// The length of the stored history.
    stored: watch::Sender<u64>,
    line: Option<Line>,
    /// Cancels the tool calls in flight.
    calls: CancellationToken,
    events: Events,
    inbox: mpsc::Receiver<Event>,
    tasks: JoinSet<()>,
}

impl Runtime {
    pub(crate) fn new(scope: Scope, summary: Summary) -> Self {
        let (events, inbox) = mpsc::channel(EVENTS);
        let ((wishes, wanted), (stored, on_stored)) =
            (watch::channel(Wish::Rest), watch::channel(0));
        let mut runtime = Self {
            router: Router::new(scope.plan.clone()),
            questions: Questions::default(),
            calls: scope.disposing.child_token(),
            scope: Arc::new(scope),
            wishes,
            stored,
            line: None,
            events: Events(events),
            inbox,
            tasks: JoinSet::new(),
        };
        let link = Link::new(&runtime.scope, summary, on_stored, runtime.events.clone());
        runtime.spawn(link.serve(wanted, runtime.scope.clone()));
        runtime
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        // A panic has been logged by its hook.
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(task.in_current_span());
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Report {
        loop {
            let event = tokio::select! {
                biased;
                modal_id = self.questions.abandoned() => return Report::Withdrawn(modal_id),
                event = self.inbox.recv() => event,
            };
            let Some(event) = event else { return std::future::pending().await };
            if let Some(report) = self.take_in(event) {
                return report;
            }
        }
    }

    fn take_in(&mut self, event: Event) -> Option<Report> {
        Some(match event {
            Event::Asked(question) => self.questions.open(*question),
            Event::Opened(line) => {
                self.line = Some(line);
                return None;
            }
            Event::Connected(index, connection) => {
                let names =
                    connection.functions.iter().map(|function| function.name.clone()).collect();
                let containment = connection.containment.clone();
                self.router.set(index, Ok(connection));
                Report::Ready { index, containment, names }
            }
            Event::Report(report) => {
                if let Report::Failed { index, error } = &*report {
                    self.router.set(*index, Err(error.clone()));
                }
                *report
            }
        })
    }

    /// For what is launched from now on.
    pub(crate) fn replan(&mut self, plan: Arc<Plan>) {
        Arc::make_mut(&mut self.scope).plan = plan;
    }

    pub(crate) fn launch(&mut self, index: usize) {
        let scope = self.scope.clone();
        match Source::of(&scope.plan.tools[index].0, &scope) {
            Some(source) => self.spawn(server::host(scope, index, source, self.events.clone())),
            None => drop(self.wishes.send_replace(Wish::Open(scope, Context::current()))),
        }
    }

    pub(crate) fn offer(&mut self, disabled: &[String]) -> Arc<Offer> {
        self.router.offer(disabled)
    }

    pub(crate) fn generate(&mut self, request: StepRequest) {
        let StepRequest { attempt, history_length, offer, checkpoint } = request;
        let (scope, trace) = (self.scope.clone(), Context::current());
        let step = Step { scope, attempt, history_length, offer, checkpoint, trace };
        self.wishes.send_replace(Wish::Step(step));
    }

    /// The history has been stored up to this length.
    pub(crate) fn stored(&self, length: u64) {
        self.stored.send_if_modified(|stored| std::mem::replace(stored, length) != length);
    }

    /// The error is the call's result.
    pub(crate) fn route(
        &self,
        call: &ToolCall,
        disabled: &[String],
    ) -> Result<Route, Box<ToolResult>> {
        self.router.route(call, disabled)
    }

    pub(crate) fn call(
        &mut self,
        attempt: Attempt,
        call: ToolCall,
        route: Result<Route, Box<ToolResult>>,
    ) {
        let own_id = self.scope.parts.network.me().machine_id.clone();
        let (events, cancel, line) = (self.events.clone(), self.calls.clone(), self.line.clone());
        let last_active = self.scope.last_active;
        self.spawn(
            call::Call { attempt, call, events, cancel, line, last_active }.run(route, own_id),
        );
    }

    /// Tells the provider that a subagent of its own will get no session.
    pub(crate) fn dismiss(&mut self, subagent_id: String) {
        let (Some(line), disposing) = (self.line.clone(), self.scope.disposing.clone()) else {
            return;
        };
        self.spawn(async move {
            disposing.run_until_cancelled(line.send(Asked::DismissSubagent(subagent_id))).await;
        });
    }

    pub(crate) fn answer(&mut self, response: ModalResponse) {
        self.questions.answer(response);
    }

    pub(crate) fn cancel(&mut self) {
        self.wishes.send_replace(Wish::Rest);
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
        self.scope.closings.close();
        self.scope.closings.wait().await;
    }
}
