//! A driver for tests: its store is a few vectors, and its time is a number.

use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::*;

use super::*;
use crate::{Attempt, Feed, Mirror, ViewerId};

pub(super) const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Harness {
    pub(super) chat: Chat,
    pub(super) stored: Stored,
    pub(super) history: Vec<HistoryItem>,
    pub(super) turns: Vec<TurnCompleted>,
    pub(super) effects: Vec<Effect>,
    pub(super) mirror: Mirror,
    pub(super) attempt: Attempt,
    feed: Option<Feed>,
    setup: Setup,
    elapsed: Duration,
    commands: usize,
}

pub(crate) fn information() -> Information {
    let [session_id, agent_id, name, display_name, description] = ["s"; 5].map(String::from);
    Information {
        session_id,
        agent_id,
        name,
        display_name,
        description,
        accepts_user_input: true,
        ..Default::default()
    }
}

/// Writes a change as a store does.
pub(crate) fn write(stored: &mut Stored, history: &mut Vec<HistoryItem>, change: Change) {
    match change {
        Change::Head(head) => stored.head = *head,
        Change::Append(item) => history.push(item),
        Change::Enqueue(queued) => {
            match stored.queued.iter_mut().find(|q| q.serial == queued.serial) {
                Some(old) => *old = queued,
                None => stored.queued.push(queued),
            }
        }
        Change::Dequeue { serial } => stored.queued.retain(|q| q.serial != serial),
        Change::Remember(command) => stored.commands.push(command),
        Change::Forget { command_count } => {
            stored.commands.retain(|c| c.applied.command_count != command_count)
        }
        Change::Summary(summary) => stored.summary = summary,
        Change::Turn { .. } | Change::Content { .. } => {}
    }
}

pub(crate) fn caller() -> Caller {
    Caller { identity: "laptop".into(), user: "u".into(), is_guest: false }
}

pub(crate) fn input(queue: &str, text: &str) -> command::Kind {
    command::Kind::EnqueueInput(EnqueueInput {
        queue_id: queue.into(),
        parts: vec![ContentPart::text(text)],
    })
}

pub(crate) fn call(id: &str) -> ToolCall {
    ToolCall { call_id: id.into(), name: "read".into(), arguments_json: "{}".into() }
}

impl Harness {
    pub(super) fn new(tools: usize) -> Self {
        let tool = Component { state: ComponentState::Stopped.into(), ..Default::default() };
        let setup = Setup {
            is_agent: false,
            information: information(),
            tools: vec![tool; tools],
            reconnect_grace: GRACE,
        };
        let head = Head {
            generation: 1,
            stop_reason: StopReason::NeverStarted.into(),
            ..Default::default()
        };
        let stored = Stored { head, ..Default::default() };
        let now = Now { wall: SystemTime::UNIX_EPOCH, elapsed: Duration::ZERO };
        Self {
            chat: Chat::restore(setup.clone(), stored.clone(), now),
            stored,
            history: Vec::new(),
            turns: Vec::new(),
            effects: Vec::new(),
            mirror: Mirror::default(),
            attempt: Attempt(0),
            feed: None,
            setup,
            elapsed: Duration::ZERO,
            commands: 0,
        }
    }

    pub(super) fn running(tools: usize) -> Self {
        let mut harness = Self::new(tools);
        harness.attach("first");
        harness
    }

    /// Gives the chat an input, and handles its output.
    pub(super) fn with<T>(&mut self, input: impl FnOnce(&mut Chat, Now) -> T) -> T {
        let now = Now { wall: SystemTime::UNIX_EPOCH + self.elapsed, elapsed: self.elapsed };
        let result = input(&mut self.chat, now);
        self.settle();
        if self.chat.is_stopping() {
            self.chat.disposed();
            self.settle();
        }
        result
    }

    fn settle(&mut self) {
        let Output { changes, frames, effects } = self.chat.take_output();
        for change in changes {
            match change {
                Change::Turn { completed, .. } => self.turns.push(completed),
                other => write(&mut self.stored, &mut self.history, other),
            }
        }
        for frame in frames {
            self.feed.as_mut().unwrap().publish(frame, self.elapsed);
        }
        while let Some(feed) = &self.feed {
            let frames = feed.read(&mut self.mirror.cursor());
            for frame in &frames {
                self.mirror.apply(frame).unwrap();
            }
            let is_last =
                |frame: &Frame| matches!(frame.kind, Some(frame::Kind::SessionTerminal(_)));
            if frames.last().is_none_or(is_last) {
                break;
            }
        }
        for effect in &effects {
            if let Effect::Generate { attempt, .. } = effect {
                self.attempt = *attempt;
            }
        }
        self.effects.extend(effects);
    }

    pub(super) fn attach(&mut self, token: &str) -> ViewerId {
        let intent = AttachIntent::StartOrAttach.into();
        let request =
            AttachRequest { intent, attachment_token: token.into(), ..Default::default() };
        match self.with(|chat, now| chat.attach(&caller(), &request, now)).unwrap() {
            Attached::Joined(viewer) => viewer,
            Attached::Started(viewer) => {
                self.feed =
                    Some(Feed::new(self.chat.epoch(), self.chat.snapshot(self.history.clone())));
                self.with(Chat::tick);
                viewer
            }
            Attached::Stopped => unreachable!(),
        }
    }

    pub(super) fn request(&mut self, command: command::Kind) -> MutateRequest {
        self.commands += 1;
        MutateRequest {
            command_id: self.commands.to_string(),
            generation: 1,
            epoch: self.chat.is_live().then_some(self.chat.head.epoch),
            command: Some(Command { kind: Some(command) }),
            ..Default::default()
        }
    }

    pub(super) fn submit(&mut self, request: MutateRequest) -> Result<Outcome, Code> {
        self.with(|chat, now| chat.mutate(&caller(), request, now)).map_err(|refusal| refusal.code)
    }

    pub(super) fn command(&mut self, command: command::Kind) -> Result<Outcome, Code> {
        let request = self.request(command);
        self.submit(request)
    }

    pub(super) fn say(&mut self, queue: &str, text: &str) {
        assert!(matches!(self.command(input(queue, text)), Ok(Outcome::Applied(_))));
    }

    pub(super) fn model(&mut self, event: ModelEvent) {
        let attempt = self.attempt;
        self.with(|chat, now| chat.model_event(attempt, event, now));
    }

    pub(super) fn stream(&mut self, text: &str) {
        self.model(ModelEvent::Delta(streaming_updated::Kind::Text(text.into())));
    }

    pub(super) fn finish(&mut self, calls: &[&str]) {
        calls.iter().for_each(|id| {
            self.model(ModelEvent::Call(ModelCall {
                call: call(id),
                concurrency: Concurrency::ReadOnly,
            }))
        });
        self.model(ModelEvent::Completed(StepCompleted::default()));
    }

    pub(super) fn answer(&mut self, attempt: Attempt, id: &str) {
        let result = call(id).result(ToolOutcome::Succeeded, "ok");
        let report = ToolReport { result, component: "files".into(), machine_id: "m".into() };
        self.with(|chat, now| chat.tool_result(attempt, report, now));
    }

    /// Moves time on, through each deadline on the way.
    pub(super) fn wait(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while let Some(deadline) = self.chat.deadline().filter(|deadline| *deadline <= end) {
            self.elapsed = self.elapsed.max(deadline);
            self.with(Chat::tick);
        }
        self.elapsed = end;
    }

    /// Loses all but the store.
    pub(super) fn crash(&mut self) {
        self.feed = None;
        let (setup, stored) = (self.setup.clone(), self.stored.clone());
        self.with(|chat, now| *chat = Chat::restore(setup, stored, now));
    }

    /// The history in brief.
    pub(super) fn transcript(&self) -> Vec<String> {
        let brief = |item: &HistoryItem| {
            let calls = item.tool_calls().map(|call| format!("?{}", call.call_id));
            let results = item.tool_results().map(|r| format!("!{}:{:?}", r.call_id, r.outcome()));
            let cut = item.incomplete.then(|| "…".to_owned());
            format!("{:?} {}", item.role(), item.text())
                + &calls.chain(results).chain(cut).collect::<String>()
        };
        self.history.iter().map(brief).collect()
    }
}
