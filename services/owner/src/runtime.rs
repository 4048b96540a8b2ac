//! A running session's components: the link to its provider, and a task for each tool and each
//! call.

mod briefing;
mod builtin;
mod call;
mod checkpoints;
mod conversation;
mod elicitation;
mod entities;
mod files;
mod handle;
mod mcp;
mod provider;
mod questions;
mod router;
mod sandbox;
mod scope;
mod server;

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Purpose, SandboxReport, Summary, ToolReport};
use outrigger_manifest::Tool;
use outrigger_telemetry::trace::Context;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::{self, Containment, Modal, ModalResponse, ToolCall, ToolResult};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub(crate) use self::builtin::SubagentCall;
use self::checkpoints::Checkpoints;
use self::files::{FileTool, ToolState};
use self::handle::ConversationHandle;
pub(crate) use self::provider::StuckCheck;
use self::provider::{Goal, ProviderLink, StepTask};
use self::questions::{Question, Questions};
use self::router::Router;
pub(crate) use self::router::{RoutedCall, ToolOffer};
pub(crate) use self::scope::Scope;
use self::server::{Connection, Source};
use crate::Reply;
use crate::files::ProjectFiles;
use crate::plan::Plan;

const EVENTS: usize = 32;

/// An event for the chat. `index` is a tool's position in the definition.
pub(crate) enum Report {
    Model(Attempt, ModelEvent),
    /// An agent's conversation broke while the calls of this step were running.
    Broken(Attempt, v1::Error),
    /// An agent has given input to a subagent of its own.
    AgentSubagentInput(v1::SubagentInput),
    AgentCommands(Vec<v1::AgentCommand>),
    Summary(Summary),
    Context(v1::ContextUse),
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
    SubagentCall {
        attempt: Attempt,
        call: SubagentCall,
        /// The trace of the tool call.
        trace: Context,
        reply: Reply<Value>,
    },
}

enum Event {
    Report(Box<Report>),
    Connected(usize, Arc<Connection>),
    Opened(ConversationHandle),
    Question(Box<Question>),
}

/// A step that the chat wants of the model.
pub(crate) struct StepRequest {
    pub(crate) attempt: Attempt,
    pub(crate) history_length: u64,
    pub(crate) offer: Arc<ToolOffer>,
    /// If this is set, a person must agree before the step is taken.
    pub(crate) stuck_check: Option<StuckCheck>,
    /// The step only summarises the history.
    pub(crate) is_compacting: bool,
}

/// The channel on which a runtime's tasks send events to the driver.
#[derive(Clone)]
struct Events(mpsc::Sender<Event>);

impl Events {
    /// Events that are sent during disposal are dropped, since nothing needs them then.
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
    checkpoints: Checkpoints,
    goals: watch::Sender<Goal>,
    /// The length of the stored history.
    stored: watch::Sender<u64>,
    file_tool: watch::Sender<ToolState>,
    handle: Option<ConversationHandle>,
    /// Cancels the tool calls in flight.
    calls: CancellationToken,
    events: Events,
    inbox: mpsc::Receiver<Event>,
    tasks: JoinSet<()>,
}

impl Runtime {
    pub(crate) fn new(scope: Scope, summary: Summary) -> Self {
        let (events, inbox) = mpsc::channel(EVENTS);
        let (goals, goal_receiver) = watch::channel(Goal::Idle);
        let (stored, on_stored) = watch::channel(0);
        let mut runtime = Self {
            router: Router::new(scope.plan.clone()),
            questions: Questions::default(),
            checkpoints: Checkpoints::default(),
            calls: scope.disposing.child_token(),
            scope: Arc::new(scope),
            goals,
            stored,
            file_tool: watch::Sender::new(None),
            handle: None,
            events: Events(events),
            inbox,
            tasks: JoinSet::new(),
        };
        let link = ProviderLink::new(&runtime.scope, summary, on_stored, runtime.events.clone());
        runtime.spawn(link.serve(goal_receiver, runtime.scope.clone()));
        runtime
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        // A panic has been logged by its hook.
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(task.in_current_span());
    }

    /// This is cancel-safe.
    pub(crate) async fn next(&mut self) -> Report {
        loop {
            let event = tokio::select! {
                biased;
                modal_id = self.questions.abandoned() => return Report::Withdrawn(modal_id),
                event = self.inbox.recv() => event,
            };
            let Some(event) = event else { return std::future::pending().await };
            if let Some(report) = self.handle_event(event) {
                return report;
            }
        }
    }

    fn handle_event(&mut self, event: Event) -> Option<Report> {
        Some(match event {
            Event::Question(question) => self.questions.open(*question),
            Event::Opened(handle) => {
                self.handle = Some(handle);
                return None;
            }
            Event::Connected(index, connection) => {
                let names =
                    connection.functions.iter().map(|function| function.name.clone()).collect();
                let containment = connection.containment.clone();
                self.set_tool(index, Ok(connection));
                Report::Ready { index, containment, names }
            }
            Event::Report(report) => {
                if let Report::Failed { index, error } = &*report {
                    self.set_tool(*index, Err(error.clone()));
                }
                *report
            }
        })
    }

    fn set_tool(&mut self, index: usize, state: Result<Arc<Connection>, v1::Error>) {
        self.note_file_tool(index, Some(state.clone()));
        self.router.set(index, state);
    }

    fn note_file_tool(&self, index: usize, state: ToolState) {
        if self.scope.plan.file_tool().is_some_and(|(at, _)| at == index) {
            self.file_tool.send_replace(state);
        }
    }

    /// `tool` is the plan's file tool.
    pub(crate) fn files(&self, tool: Tool) -> Arc<dyn ProjectFiles> {
        Arc::new(FileTool { tool, state: self.file_tool.subscribe() })
    }

    /// Replaces the plan for components that are launched from now on.
    pub(crate) fn replan(&mut self, plan: Arc<Plan>) {
        Arc::make_mut(&mut self.scope).plan = plan;
    }

    pub(crate) fn launch(&mut self, index: usize) {
        self.note_file_tool(index, None);
        let scope = self.scope.clone();
        match Source::of(&scope.plan.tools[index].0, &scope) {
            Some(source) => self.spawn(server::host(scope, index, source, self.events.clone())),
            None => drop(self.goals.send_replace(Goal::StartAgent(scope, Context::current()))),
        }
    }

    pub(crate) fn offer(&mut self, disabled: &[String]) -> Arc<ToolOffer> {
        self.router.offer(disabled)
    }

    pub(crate) fn generate(&mut self, request: StepRequest) {
        let StepRequest { attempt, history_length, offer, stuck_check, is_compacting } = request;
        let scope = self.scope.clone();
        let trace = Context::current();
        let checkpoints = self.checkpoints_taken();
        let step = StepTask {
            checkpoints,
            scope,
            attempt,
            history_length,
            offer,
            stuck_check,
            is_compacting,
            trace,
        };
        self.goals.send_replace(Goal::Step(step));
    }

    /// Records that the history has been stored up to this length.
    pub(crate) fn stored(&self, length: u64) {
        self.stored.send_if_modified(|stored| std::mem::replace(stored, length) != length);
    }

    /// Checks a call and finds its tool. On failure, the error is the result to record for the
    /// call.
    pub(crate) fn route(
        &self,
        call: &ToolCall,
        disabled: &[String],
    ) -> Result<RoutedCall, Box<ToolResult>> {
        self.router.route(call, disabled)
    }

    pub(crate) fn call(
        &mut self,
        attempt: Attempt,
        call: ToolCall,
        route: Result<RoutedCall, Box<ToolResult>>,
    ) {
        let own_id = self.scope.state.own_id().clone();
        let task = call::Call {
            attempt,
            call,
            events: self.events.clone(),
            cancel: self.calls.clone(),
            handle: self.handle.clone(),
            last_active: self.scope.last_active,
        };
        let (taken, cancel) = (self.checkpoints_taken(), self.calls.clone());
        self.spawn(async move {
            if taken.peek().is_some() || cancel.run_until_cancelled(taken).await.is_some() {
                task.run(route, own_id).await;
            }
        });
    }

    /// Tells the agent that one of its own subagents will get no session.
    pub(crate) fn dismiss(&mut self, subagent_id: String) {
        let Some(handle) = self.handle.clone() else { return };
        let disposing = self.scope.disposing.clone();
        self.spawn(async move {
            disposing.run_until_cancelled(handle.send(Request::DismissSubagent(subagent_id))).await;
        });
    }

    pub(crate) fn answer(&mut self, response: ModalResponse) {
        self.questions.answer(response);
    }

    pub(crate) fn cancel(&mut self) {
        self.goals.send_replace(Goal::Idle);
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
