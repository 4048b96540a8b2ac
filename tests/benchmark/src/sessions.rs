//! Three session servers, each before the same instant model.

pub(crate) mod codex;
pub(crate) mod opencode;
pub(crate) mod outrigger;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::codex::Codex;
use self::opencode::OpenCode;
use self::outrigger::Outrigger;
use crate::model::{self, Model, Pace};
use crate::process::Memory;
use crate::report::Target::AtMost;
use crate::report::{Samples, compare};

const STARTS: usize = 7;
const SHORT_TURNS: usize = 51;
const LONG_TURNS: usize = 11;
const ADDED_SESSIONS: usize = 100;
/// Before memory is read.
const SETTLE: Duration = Duration::from_secs(2);

/// A server and its home, which is kept from one start to the next.
pub(crate) trait Server {
    type Session;

    /// Returns when the server has answered a request.
    async fn start(&mut self) -> Result<()>;
    async fn stop(&mut self) -> Result<()>;
    fn processes(&self) -> Vec<u32>;
    async fn session(&mut self) -> Result<Self::Session>;
    /// A session that has shell and file tools in this folder, and asks for no approval.
    async fn coder(&mut self, folder: &Path) -> Result<Self::Session>;
    /// Sends the prompt, hands over each delta, and returns at the end of the turn.
    async fn turn(&mut self, session: &mut Self::Session, heard: &mut Heard) -> Result<()>;
}

/// One turn, as its client sees it.
pub(crate) struct Heard {
    prompt: String,
    expected: String,
    start: Instant,
    first: Option<Duration>,
    text: String,
}

impl Heard {
    fn new(prompt: String, expected: String) -> Self {
        Self { prompt, expected, start: Instant::now(), first: None, text: String::new() }
    }

    pub(crate) fn asking_for(deltas: usize) -> Self {
        Self::new(model::prompt(deltas), model::answer(deltas))
    }

    pub(crate) fn making_calls(calls: usize) -> Self {
        Self::new(model::calls::prompt(calls), model::calls::DONE.into())
    }

    pub(crate) fn prompt(&self) -> &str {
        &self.prompt
    }

    pub(crate) fn delta(&mut self, text: &str) {
        self.first.get_or_insert_with(|| self.start.elapsed());
        self.text.push_str(text);
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.text == self.expected, "a wrong answer: {:.2000}", self.text);
        Ok(())
    }
}

/// Milliseconds to the first delta, and to the end.
pub(crate) async fn turn<S: Server>(
    server: &mut S,
    session: &mut S::Session,
    mut heard: Heard,
) -> Result<(f64, f64)> {
    server.turn(session, &mut heard).await?;
    let (first, whole) = (heard.first.unwrap_or_default(), heard.start.elapsed());
    heard.check()?;
    Ok((first.as_secs_f64() * 1e3, whole.as_secs_f64() * 1e3))
}

/// A session that has had one short turn.
async fn used_session<S: Server>(server: &mut S) -> Result<S::Session> {
    let mut session = server.session().await?;
    turn(server, &mut session, Heard::asking_for(10)).await?;
    Ok(session)
}

pub(crate) async fn memory(server: &impl Server) -> Memory {
    tokio::time::sleep(SETTLE).await;
    Memory::of(&server.processes())
}

struct Figures {
    start: f64,
    idle: Memory,
    first_delta: f64,
    long_turn: f64,
    added_session: f64,
}

async fn measure(mut server: impl Server) -> Result<Figures> {
    let (mut starts, mut first_deltas, mut long_turns) = <(Samples, Samples, Samples)>::default();
    for _ in 0..STARTS {
        let start = Instant::now();
        server.start().await?;
        starts.add_milliseconds_since(start);
        server.stop().await?;
    }
    server.start().await?;
    let idle = memory(&server).await;

    let mut sessions = vec![used_session(&mut server).await?];
    let before = memory(&server).await;
    for _ in 0..ADDED_SESSIONS {
        sessions.push(used_session(&mut server).await?);
    }
    let added_session = (memory(&server).await.pss - before.pss) / ADDED_SESSIONS as f64;

    for session in &mut sessions[..SHORT_TURNS] {
        first_deltas.0.push(turn(&mut server, session, Heard::asking_for(10)).await?.0);
    }
    for session in &mut sessions[..LONG_TURNS] {
        long_turns.0.push(turn(&mut server, session, Heard::asking_for(2000)).await?.1);
    }
    server.stop().await?;
    let (start, first_delta, long_turn) =
        (starts.median(), first_deltas.median(), long_turns.median());
    Ok(Figures { start, idle, first_delta, long_turn, added_session })
}

pub(crate) async fn run() -> Result<()> {
    let model = Model::start(Pace::INSTANT)?;
    let mut ours = Outrigger::new(&model).await?;
    ours.stop().await?;
    let all = [
        ("outrigger", measure(ours).await?),
        ("codex", measure(Codex::new(&model)?).await?),
        ("opencode", measure(OpenCode::new(&model, None)?).await?),
    ];
    let each =
        |of: fn(&Figures) -> f64| all.iter().map(move |(name, figures)| (*name, of(figures)));
    compare("Prompt to first delta, ms", AtMost(0.2), each(|it| it.first_delta));
    compare("A turn of 2,000 deltas, ms", AtMost(0.25), each(|it| it.long_turn));
    compare("Idle memory, PSS MiB", AtMost(0.5), each(|it| it.idle.pss));
    compare("Each added session, PSS MiB", AtMost(0.25), each(|it| it.added_session));
    compare("Start to ready, ms", AtMost(1.0), each(|it| it.start));
    Ok(())
}
