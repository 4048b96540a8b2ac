//! The simulated owner, disk, model and clients.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::*;

use super::checkers::Record;
use crate::chat::harness::{call, caller, information, input, write};
use crate::*;

const STEPS: usize = 150;
const VIEWERS: usize = 3;
/// Small, so that slow readers fall out of it.
const REPLAY_BYTES: usize = 600;

/// A fault in the plumbing, to show that a checker can fail.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sabotage {
    SwapFrames,
    LoseFrame,
    RepeatFrame,
    AlterFrame,
    ForgetCommands,
    AnswerBeforeCommit,
    LoseTerminal,
}

#[derive(Default)]
struct Viewer {
    token: String,
    received: Vec<Frame>,
    link: Option<Link>,
}

/// The feed that a viewer reads, the owner's place in it, and the viewer's id if it is counted.
type Link = (Rc<RefCell<Feed>>, Option<Cursor>, Option<ViewerId>);

pub(super) struct World {
    random: u64,
    sabotage: Option<Sabotage>,
    elapsed: Duration,
    chat: Chat,
    feed: Option<Rc<RefCell<Feed>>>,
    sequence: u64,
    stored: Stored,
    history: Vec<HistoryItem>,
    attempt: Attempt,
    viewers: [Viewer; VIEWERS],
    sent: Vec<MutateRequest>,
    unanswered: Vec<(String, Applied)>,
    record: Record,
}

fn setup() -> Setup {
    let tool = Component { state: ComponentState::Stopped.into(), ..Default::default() };
    Setup {
        is_agent: false,
        information: information(),
        tools: vec![tool],
        reconnect_grace: Duration::from_secs(5),
    }
}

fn at(elapsed: Duration) -> Now {
    Now { wall: SystemTime::UNIX_EPOCH + elapsed, elapsed }
}

impl World {
    pub(super) fn run(seed: u64, sabotage: Option<Sabotage>) -> Record {
        let head = Head {
            generation: 1,
            stop_reason: StopReason::NeverStarted.into(),
            ..Default::default()
        };
        let stored = Stored { head, ..Default::default() };
        let mut world = Self {
            random: seed,
            sabotage,
            elapsed: Duration::ZERO,
            chat: Chat::restore(setup(), stored.clone(), at(Duration::ZERO)),
            feed: None,
            sequence: 0,
            stored,
            history: Vec::new(),
            attempt: Attempt(0),
            viewers: Default::default(),
            sent: Vec::new(),
            unanswered: Vec::new(),
            record: Record::default(),
        };
        (0..STEPS).for_each(|_| world.step());
        world.finish()
    }

    /// SplitMix64.
    fn below(&mut self, bound: usize) -> usize {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn pick<T: Clone + Default>(&mut self, from: &[T]) -> T {
        from.get(self.below(from.len().max(1))).cloned().unwrap_or_default()
    }

    fn step(&mut self) {
        let (viewer, now) = (self.below(VIEWERS), at(self.elapsed));
        match self.below(40) {
            0..=9 => {
                let request = self.new_command();
                self.sent.push(request.clone());
                self.submit(request);
            }
            10..=12 => {
                let repeat = self.pick(&self.sent.clone());
                self.submit(repeat);
            }
            13..=21 => self.model_or_tool(),
            22..=26 => self.connect(viewer, AttachIntent::StartOrAttach),
            // The last viewer is the slow one.
            27..=34 => (0..VIEWERS - 1).for_each(|viewer| self.read(viewer)),
            35 => self.read(VIEWERS - 1),
            36 | 37 => {
                if let Some((.., Some(id))) = self.viewers[viewer].link.take() {
                    self.chat.lose(id, now);
                }
            }
            38 => {
                let pause = self.below(8000) as u64;
                self.elapsed += Duration::from_millis(pause);
                self.chat.tick(at(self.elapsed));
            }
            _ => self.crash(),
        }
        // Inputs share a commit now and then, and a crash can come before it.
        if self.chat.is_stopping() || self.below(4) > 0 {
            self.settle();
        }
    }

    fn new_command(&mut self) -> MutateRequest {
        let state = self.chat.snapshot(Vec::new());
        let (item_id, other) = (self.pick(&state.queue_items).id, self.pick(&state.queue_items).id);
        let (queue_id, modal_id) = (self.pick(&state.queues).id, self.pick(&state.modals).id);
        let text = format!("text {}", self.sent.len());
        let kind = match self.below(18) {
            0..=5 => input(&queue_id, &text),
            6 => {
                Kind::EditQueueItem(EditQueueItem { item_id, parts: vec![ContentPart::text(text)] })
            }
            7 => Kind::RemoveQueueItem(RemoveQueueItem { item_id }),
            8 => Kind::MoveQueueItem(MoveQueueItem {
                item_id,
                queue_id,
                before_item_id: self.pick(&[other, String::new()]),
            }),
            9 => Kind::CreateQueue(CreateQueue { name: text, priority: self.below(200) as i32 }),
            10 => Kind::ConfigureQueue(ConfigureQueue {
                queue_id,
                immediacy: Some(self.below(4) as i32),
                ..Default::default()
            }),
            11 => Kind::DeleteQueue(DeleteQueue { queue_id }),
            12 => Kind::Interrupt(Interrupt {}),
            13 => Kind::ModalResponse(ModalResponse {
                modal_id,
                answer: Some(modal_response::Answer::Declined(true)),
            }),
            14 => Kind::SetToolEnabled(SetToolEnabled {
                enabled: self.below(2) == 0,
                ..Default::default()
            }),
            15 => Kind::SetContinueInBackground(SetContinueInBackground {
                enabled: self.below(2) == 0,
            }),
            16 => Kind::Detach(Detach {
                attachment_token: self.viewers[self.sent.len() % VIEWERS].token.clone(),
            }),
            _ => Kind::TerminateSession(TerminateSession {}),
        };
        MutateRequest {
            command_id: self.sent.len().to_string(),
            generation: 1,
            epoch: (!kind.is_for_queues()).then_some(self.chat.head().epoch),
            expected_queue_revision: kind
                .is_queue_edit()
                .then(|| state.queue_revision + u64::from(self.below(5) == 0)),
            command: Some(Command { kind: Some(kind) }),
            ..Default::default()
        }
    }

    fn submit(&mut self, request: MutateRequest) {
        let id = request.command_id.clone();
        if let Ok(Outcome::Applied(applied) | Outcome::Duplicate(applied)) =
            self.chat.mutate(&caller(), request, at(self.elapsed))
        {
            let is_early = self.sabotage == Some(Sabotage::AnswerBeforeCommit);
            if is_early { &mut self.record.acknowledged } else { &mut self.unanswered }
                .push((id, applied));
        }
    }

    fn model_or_tool(&mut self) {
        let (attempt, now) = (self.attempt, at(self.elapsed));
        let event = match self.below(12) {
            _ if !self.chat.is_live() => return,
            0..=2 => ModelEvent::Delta(streaming_updated::Kind::Text("word ".into())),
            3 => {
                ModelEvent::Call(ModelCall { call: call("a"), concurrency: Concurrency::Exclusive })
            }
            4 | 5 => ModelEvent::Completed(StepCompleted::default()),
            6 => ModelEvent::Usage(Usage { input_tokens: Some(3), ..Default::default() }),
            7 => ModelEvent::Failed(Error::default()),
            8 => {
                let modal =
                    Modal { id: self.random.to_string(), ..approval("?".into(), Some(call("a"))) };
                return self.chat.raise(modal, Purpose::Question);
            }
            9 | 10 => return self.chat.tool_ready(0, Containment::default(), Vec::new(), now),
            _ => {
                let result = call("a").result(ToolOutcome::Succeeded, "ok");
                let report = ToolReport { result, component: String::new(), machine_id: "".into() };
                return self.chat.tool_result(attempt, report, now);
            }
        };
        self.chat.model_event(attempt, event, now);
    }

    /// A viewer that has seen frames comes back with its token and cursor, and starts nothing.
    fn connect(&mut self, index: usize, first_intent: AttachIntent) {
        self.settle();
        let viewer = &mut self.viewers[index];
        if viewer.link.is_some() {
            return;
        }
        let cursor = viewer
            .received
            .last()
            .map(|last| Cursor { epoch: last.epoch, sequence: last.sequence });
        if cursor.is_none() {
            viewer.token = self.random.to_string();
        }
        let intent = if cursor.is_some() { AttachIntent::Attach } else { first_intent }.into();
        let request =
            AttachRequest { intent, attachment_token: viewer.token.clone(), ..Default::default() };
        let attached = self.chat.attach(&caller(), &request, at(self.elapsed)).unwrap();
        let state = self.chat.snapshot(self.history.clone());
        let shared = |feed| Rc::new(RefCell::new(feed));
        self.viewers[index].link = Some(match attached {
            Attached::Stopped => {
                (shared(Feed::stopped(self.chat.head(), state, cursor)), None, None)
            }
            Attached::Joined(id) => (self.feed.clone().unwrap(), cursor, Some(id)),
            Attached::Started(id) => {
                let mut feed = Feed::new(self.chat.epoch(), state);
                feed.set_share(REPLAY_BYTES);
                (self.feed, self.sequence) = (Some(shared(feed)), 0);
                self.chat.tick(at(self.elapsed));
                (self.feed.clone().unwrap(), cursor, Some(id))
            }
        });
        self.settle();
    }

    fn read(&mut self, index: usize) {
        let Some((feed, cursor, _)) = &mut self.viewers[index].link else { return };
        let mut frames = feed.borrow().read(cursor);
        let is_over = matches!(
            frames.last().and_then(|frame| frame.kind.as_ref()),
            Some(frame::Kind::SessionTerminal(_))
        );
        match (self.sabotage, frames.len()) {
            (Some(Sabotage::SwapFrames), 2..) => frames.swap(0, 1),
            (Some(Sabotage::LoseFrame), 2..) => drop(frames.remove(0)),
            (Some(Sabotage::RepeatFrame), 2..) => frames.insert(0, frames[0].clone()),
            (Some(Sabotage::AlterFrame), 2..) => frames[0].kind = None,
            (Some(Sabotage::LoseTerminal), _) if is_over => drop(frames.pop()),
            _ => {}
        }
        self.viewers[index].received.extend(frames);
        if is_over {
            self.record.views.push(std::mem::take(&mut self.viewers[index]).received);
        }
    }

    /// Commit, publish, act, answer.
    fn settle(&mut self) {
        let Output { changes, frames, effects } = self.chat.take_output();
        for change in changes {
            if let Change::Remember(command) = &change {
                self.record.committed.push(command.command_id.clone());
                self.record.inputs.push(command.removed_item_id.clone());
            }
            write(&mut self.stored, &mut self.history, change);
        }
        if let Some(feed) = self.feed.as_ref().filter(|_| !frames.is_empty()) {
            self.sequence +=
                frames.iter().filter(|f| !matches!(f, frame::Kind::SessionTerminal(_))).count()
                    as u64;
            frames.into_iter().for_each(|frame| feed.borrow_mut().publish(frame, self.elapsed));
            let state = self.chat.snapshot(self.history.clone());
            self.record.states.insert((self.chat.head().epoch, self.sequence), state);
        }
        for effect in effects {
            match effect {
                Effect::Generate { attempt, .. } => self.attempt = attempt,
                Effect::Release(id) => {
                    let is_match = |viewer: &&mut Viewer| {
                        viewer.link.as_ref().is_some_and(|link| link.2 == Some(id))
                    };
                    self.viewers.iter_mut().filter(is_match).for_each(|viewer| viewer.link = None);
                }
                _ => {}
            }
        }
        if self.chat.is_stopping() {
            self.chat.disposed();
            return self.settle();
        }
        self.record.acknowledged.append(&mut self.unanswered);
    }

    fn crash(&mut self) {
        if self.sabotage == Some(Sabotage::ForgetCommands) {
            self.stored.commands.clear();
        }
        self.unanswered.clear();
        self.viewers.iter_mut().for_each(|viewer| viewer.link = None);
        (self.chat, self.feed) =
            (Chat::restore(setup(), self.stored.clone(), at(self.elapsed)), None);
    }

    /// Stops the session, and lets every viewer read to its end.
    fn finish(mut self) -> Record {
        self.chat.stop(StopReason::HostShutdown, at(self.elapsed));
        for index in 0..VIEWERS {
            self.connect(index, AttachIntent::Attach);
            while self.viewers[index].link.is_some() {
                self.read(index);
            }
        }
        let queued = self.stored.queued.iter().map(|queued| queued.item.id.clone());
        self.record.inputs.extend(queued.chain(self.history.iter().map(|item| item.id.clone())));
        self.record
    }
}
