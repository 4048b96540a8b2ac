//! The terminal, which is taken over and given back however the program ends.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::event::{
    DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, Event,
    EventStream, KeyEventKind, MouseEventKind,
};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, style};
use futures::StreamExt;
use outrigger_viewer::format::is_unsafe;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::style::Color;
use ratatui::{Frame, Terminal};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{self, Failure, Outcome};

const UNUSABLE: &str = "The terminal cannot be used. With TERM=dumb, plain lines are printed.";

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub(super) struct Screen {
    /// Its own clean-up panics if the terminal has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    events: EventStream,
    has_colour: bool,
}

impl Screen {
    pub(super) fn take() -> Outcome<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                report(panic);
            }));
        });
        let take = || {
            terminal::enable_raw_mode()?;
            IS_TAKEN.store(true, Ordering::SeqCst);
            execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, EnableMouseCapture)?;
            Terminal::new(CrosstermBackend::new(io::stdout()))
        };
        let terminal = take().inspect_err(|_| give_back()).map_err(failure::local(UNUSABLE))?;
        Ok(Self {
            terminal: ManuallyDrop::new(terminal),
            events: EventStream::new(),
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        })
    }

    pub(super) fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> Outcome {
        let drawn = self.terminal.draw(|frame| {
            paint(frame);
            scrub(frame.buffer_mut(), self.has_colour);
        });
        drawn.map(drop).map_err(failure::local(UNUSABLE))
    }

    /// The next key, paste, turn of the wheel or new size. Safe to cancel.
    pub(super) async fn event(&mut self) -> Outcome<Event> {
        use MouseEventKind::{ScrollDown, ScrollUp};
        loop {
            let event = self.events.next().await.ok_or(Failure::ClosedPipe)?;
            match event.map_err(failure::local(UNUSABLE))? {
                Event::Key(key) if key.kind == KeyEventKind::Release => {}
                Event::Mouse(mouse) if !matches!(mouse.kind, ScrollUp | ScrollDown) => {}
                event => return Ok(event),
            }
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

/// This fails only if the terminal has gone, and then there is nowhere to say so.
fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        drop(execute!(
            io::stdout(),
            DisableMouseCapture,
            DisableBracketedPaste,
            style::SetAttribute(style::Attribute::Reset),
            LeaveAlternateScreen,
            cursor::Show
        ));
        drop(terminal::disable_raw_mode());
    }
}

/// Every cell passes here, also those whose text was not spelled out, such as a draft's.
fn scrub(buffer: &mut Buffer, has_colour: bool) {
    for cell in &mut buffer.content {
        if cell.symbol().contains(is_unsafe) {
            cell.set_char(char::REPLACEMENT_CHARACTER);
        }
        if !has_colour {
            cell.set_fg(Color::Reset).set_bg(Color::Reset);
        }
    }
}

/// Drops the work at a signal that asks the program to end, with the status that a shell expects.
pub(crate) async fn until_signal<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let catch = |kind| signal(kind).map_err(failure::local("Signals cannot be caught."));
    let (mut hangup, mut interrupt) =
        (catch(SignalKind::hangup())?, catch(SignalKind::interrupt())?);
    let (mut quit, mut terminate) = (catch(SignalKind::quit())?, catch(SignalKind::terminate())?);
    tokio::select! {
        biased;
        _ = hangup.recv() => Err(Failure::Status(129)),
        _ = interrupt.recv() => Err(Failure::Interrupted),
        _ = quit.recv() => Err(Failure::Status(131)),
        _ = terminate.recv() => Err(Failure::Status(143)),
        outcome = work => outcome,
    }
}
