//! The terminal, which is put in raw mode and restored however the program ends.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::event::{
    DisableBracketedPaste, DisableFocusChange, DisableMouseCapture, EnableBracketedPaste,
    EnableFocusChange, EnableMouseCapture, Event, EventStream, KeyEventKind, MouseEventKind,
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

use crate::error::{Error, Result};

static IS_RAW: AtomicBool = AtomicBool::new(false);

pub(crate) struct Screen {
    /// It is never dropped, because its clean-up panics if the terminal has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    events: EventStream,
    has_colour: bool,
}

impl Screen {
    pub(crate) fn open() -> Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        let enter = || {
            terminal::enable_raw_mode()?;
            IS_RAW.store(true, Ordering::SeqCst);
            execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, EnableMouseCapture)?;
            execute!(io::stdout(), EnableFocusChange)?;
            Terminal::new(CrosstermBackend::new(io::stdout()))
        };
        let terminal = enter().inspect_err(|_| restore()).map_err(Error::Terminal)?;
        Ok(Self {
            terminal: ManuallyDrop::new(terminal),
            events: EventStream::new(),
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        })
    }

    pub(crate) fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> Result {
        let drawn = self.terminal.draw(|frame| {
            paint(frame);
            scrub(frame.buffer_mut(), self.has_colour);
        });
        drawn.map(drop).map_err(Error::Terminal)
    }

    /// Rings the bell, and asks for a desktop notification with OSC 9. The text must be our own.
    pub(crate) fn ring(&self, text: &'static str) -> Result {
        let sequence = format!("\x1b]9;Outrigger: {text}\x1b\\\x07");
        execute!(io::stdout(), style::Print(sequence)).map_err(Error::Terminal)
    }

    /// The next key, paste, turn of the wheel, change of focus or new size. It is safe to cancel.
    pub(crate) async fn event(&mut self) -> Result<Event> {
        use MouseEventKind::{ScrollDown, ScrollUp};
        loop {
            let event = self.events.next().await.ok_or(Error::Closed)?;
            match event.map_err(Error::Terminal)? {
                Event::Key(key) if key.kind == KeyEventKind::Release => {}
                Event::Mouse(mouse) if !matches!(mouse.kind, ScrollUp | ScrollDown) => {}
                event => return Ok(event),
            }
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// This fails only if the terminal has gone, and then there is nowhere to say so.
fn restore() {
    if IS_RAW.swap(false, Ordering::SeqCst) {
        drop(execute!(
            io::stdout(),
            DisableFocusChange,
            DisableMouseCapture,
            DisableBracketedPaste,
            style::SetAttribute(style::Attribute::Reset),
            LeaveAlternateScreen,
            cursor::Show
        ));
        drop(terminal::disable_raw_mode());
    }
}

/// Replaces unsafe characters in every cell, which covers text that was not escaped, such as a draft.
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

/// Cancels the work at a signal that asks the program to end.
pub async fn until_signal<T, E: From<Error>>(
    work: impl Future<Output = std::result::Result<T, E>>,
) -> std::result::Result<T, E> {
    let catch = |kind| signal(kind).map_err(Error::SignalHandler);
    let mut hangup = catch(SignalKind::hangup())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    let mut quit = catch(SignalKind::quit())?;
    let mut terminate = catch(SignalKind::terminate())?;
    let error = tokio::select! {
        biased;
        _ = hangup.recv() => Error::Signal(1),
        _ = interrupt.recv() => Error::Interrupted,
        _ = quit.recv() => Error::Signal(3),
        _ = terminate.recv() => Error::Signal(15),
        outcome = work => return outcome,
    };
    Err(error.into())
}
