//! Connects the user's terminal to `exec`. Keys go to the program, or answer its sandbox's
//! questions.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use crossterm::terminal::{disable_raw_mode, enable_raw_mode, size};
use outrigger_sandbox::terminal::{discard_input, is_in_foreground};
use outrigger_sandbox::{Event, Terminal, TerminalRequest};
use outrigger_viewer::format::revealed;
use outrigger_wire::v1::SandboxDecision;
use outrigger_wire::v1::sandbox_question::Subject;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{RwLock, mpsc};

use crate::output::Output;

const KEY_BYTES: usize = 4096;
/// The columns and rows that are assumed when the terminal reports none.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

/// The program that the user interacts with.
pub(super) struct Attached {
    pub(super) events: mpsc::Receiver<Event>,
    pub(super) terminal: Option<Terminal>,
    pub(super) name: String,
}

pub(super) struct Interaction<'a> {
    events: mpsc::Receiver<Event>,
    /// The program's terminal. While it has one, the user's terminal is in raw mode.
    terminal: Option<Terminal>,
    resizes: Signal,
    /// `None` if there is nobody to ask.
    keyboard: Option<tokio::fs::File>,
    program_name: String,
    approved: HashSet<[String; 3]>,
    screen: &'a RwLock<()>,
    output: Output,
}

#[derive(Clone, Copy)]
enum Choice {
    Once,
    UntilExit,
    Project,
    Refuse,
}

fn columns_and_rows() -> (u16, u16) {
    size().ok().filter(|(columns, rows)| *columns > 0 && *rows > 0).unwrap_or(DEFAULT_SIZE)
}

/// The program gets a terminal if `exec` has one for both its input and its output.
pub(super) fn terminal() -> Option<TerminalRequest> {
    (io::stdin().is_terminal() && io::stdout().is_terminal() && is_in_foreground()).then(|| {
        let (columns, rows) = columns_and_rows();
        TerminalRequest { rows, columns, has_errors: io::stderr().is_terminal() }
    })
}

impl<'a> Interaction<'a> {
    pub(super) fn new(
        program: Attached,
        screen: &'a RwLock<()>,
        output: Output,
    ) -> io::Result<Self> {
        let Attached { events, terminal, name } = program;
        let keyboard = if terminal.is_none() && !io::stderr().is_terminal() {
            None
        } else if io::stdin().is_terminal() {
            Some(File::from(io::stdin().as_fd().try_clone_to_owned()?))
        } else {
            File::open("/dev/tty").ok()
        };
        let keyboard = keyboard.map(Into::into);
        let resizes = signal(SignalKind::window_change())?;
        let interaction = Self {
            events,
            terminal,
            resizes,
            keyboard,
            program_name: name,
            approved: HashSet::new(),
            screen,
            output,
        };
        interaction.set_raw(true).map(|()| interaction)
    }

    /// Forwards input to the program, and shows the sandbox's notices and questions.
    pub(super) async fn run(&mut self, input: pipe::Sender) -> Infallible {
        if self.keyboard.is_some() && io::stdin().is_terminal() {
            return self.serve(Some(input)).await;
        }
        let ungated = RwLock::new(());
        tokio::join!(super::copy_stream(tokio::io::stdin(), input, &ungated), self.serve(None)).1
    }

    /// `input` is the program's standard input, if the keys are to be forwarded to it.
    async fn serve(&mut self, mut input: Option<pipe::Sender>) -> Infallible {
        let mut typed = Vec::new();
        loop {
            let (keyboard, program) = (self.keyboard.as_mut(), input.as_mut());
            tokio::select! {
                is_open = forward_keys(keyboard.zip(program), &mut typed) => input = input.filter(|_| is_open),
                Some(event) = self.events.recv() => self.handle(event).await,
                Some(()) = self.resizes.recv() => {
                    let (columns, rows) = columns_and_rows();
                    // A program that has gone needs no size.
                    if let Some(terminal) = &self.terminal {
                        terminal.resize(rows, columns).ok();
                    }
                }
            }
        }
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Notice(notice) => self.notify(&notice.text),
            Event::Question(subject, mut reply) => {
                let choice = tokio::select! {
                    biased;
                    () = reply.closed() => None,
                    choice = self.decide(&subject) => choice.ok(),
                };
                if let Err(error) = self.set_raw(true) {
                    tracing::warn!(%error, "the terminal could not be set up again");
                }
                let decision = match choice {
                    Some(Choice::Once | Choice::UntilExit) => SandboxDecision::Once,
                    Some(Choice::Project) => SandboxDecision::Project,
                    Some(Choice::Refuse) | None => SandboxDecision::Unspecified,
                };
                // The process that asked may have gone.
                reply.send(decision).ok();
            }
        }
    }

    async fn decide(&mut self, subject: &Subject) -> io::Result<Choice> {
        if self.approved.contains(&subject.scope()) {
            return Ok(Choice::Once);
        }
        if self.keyboard.is_none() || !is_in_foreground() {
            return Ok(Choice::Refuse);
        }
        let _paused = self.screen.write().await;
        self.set_raw(false)?;
        let mut choices =
            vec![(Choice::Once, "Allow once"), (Choice::UntilExit, "Allow for this session")];
        if subject.can_be_kept() {
            choices.push((Choice::Project, "Always allow for this project"));
        }
        choices.push((Choice::Refuse, "Refuse"));
        let prompt = subject.prompt(&self.program_name);
        let mut text =
            format!("\x1b[0m\n? {}\n", Vec::from_iter(prompt.lines().map(revealed)).join("\n  "));
        text.extend(
            (1..).zip(&choices).map(|(number, (_, label))| format!("  {number}  {label}\n")),
        );
        loop {
            let index = self
                .read_answer(&text)
                .await?
                .trim()
                .parse::<usize>()
                .ok()
                .and_then(|number| number.checked_sub(1));
            if let Some((choice, _)) = index.and_then(|index| choices.get(index)) {
                if matches!(choice, Choice::UntilExit) {
                    self.approved.insert(subject.scope());
                }
                return Ok(*choice);
            }
            text = format!("Type a number from 1 to {}, and Enter.\n", choices.len());
        }
    }

    /// What was typed before the question was shown is not its answer.
    async fn read_answer(&mut self, question: &str) -> io::Result<String> {
        let keyboard = self.keyboard.as_mut().ok_or(io::ErrorKind::NotFound)?;
        discard_input(&*keyboard)?;
        match self.terminal {
            Some(_) => io::stdout().write_all(question.as_bytes()),
            None => io::stderr().write_all(question.as_bytes()),
        }?;
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.push(keyboard.read_u8().await?);
        }
        Ok(String::from_utf8_lossy(&line).into())
    }

    fn notify(&self, text: &str) {
        self.output.note(&format!("outrigger: {text}"));
        if self.terminal.is_some() {
            // In raw mode a line feed only moves down.
            drop(io::stdout().write_all(b"\r").and(io::stdout().flush()));
        }
    }

    fn set_raw(&self, is_raw: bool) -> io::Result<()> {
        match (&self.terminal, is_raw) {
            (None, _) => Ok(()),
            (Some(_), true) => enable_raw_mode(),
            (Some(_), false) => disable_raw_mode(),
        }
    }

    /// Shows the last notices.
    pub(super) fn finish(mut self) {
        while let Ok(event) = self.events.try_recv() {
            if let Event::Notice(notice) = event {
                self.notify(&notice.text);
            }
        }
    }
}

impl Drop for Interaction<'_> {
    /// The terminal's answers to the program's escape sequences must not reach the user's shell.
    fn drop(&mut self) {
        if self.terminal.is_some()
            && let Err(error) = discard_input(io::stdin()).and(disable_raw_mode())
        {
            tracing::warn!(%error, "the terminal could not be restored");
        }
    }
}

/// Does one read into `typed` or one write from it, and returns whether more can come. It is cancel
/// safe.
async fn forward_keys(
    ends: Option<(&mut tokio::fs::File, &mut pipe::Sender)>,
    typed: &mut Vec<u8>,
) -> bool {
    let Some((keyboard, program)) = ends else { return std::future::pending().await };
    if typed.is_empty() {
        typed.reserve(KEY_BYTES);
        return matches!(keyboard.read_buf(typed).await, Ok(1..));
    }
    program.write(typed).await.map(|written| drop(typed.drain(..written))).is_ok()
}
