//! What keys, pastes and the wheel do.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseEventKind};
use outrigger_viewer::attachment::PartialMention;
use outrigger_viewer::commands::{self, Typed};
use outrigger_viewer::intent::Intent;
use outrigger_viewer::queue::{self, QueueEdit};
use outrigger_wire::v1::Approvals;
use tokio::time::Instant;

use super::{App, Exit};
use crate::composer::{Composer, control_letter, is_enter, typed_char};
use crate::dialog::Reaction;
use crate::panel::{Panel, Topic};
use crate::session::Connection;
use crate::sheet::next_option;

const WHEEL_ROWS: isize = 3;

impl App {
    pub(super) fn handle(&mut self, event: &Event) -> Option<Exit> {
        let page = self.view().scrollback.page_rows();
        match event {
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => {
                self.scroll(-WHEEL_ROWS)
            }
            Event::Mouse(_) => self.scroll(WHEEL_ROWS),
            Event::Key(key) if key.code == KeyCode::PageUp => self.scroll(-page),
            Event::Key(key) if key.code == KeyCode::PageDown => self.scroll(page),
            Event::Key(key) => return self.press(key),
            Event::Paste(_) => {
                self.panel = None;
                self.type_in(event);
            }
            _ => {}
        }
        None
    }

    fn scroll(&mut self, rows: isize) {
        let dialog = self.dialog.as_mut().map(|dialog| &mut dialog.sheet);
        let sheet = self.panel.as_mut().map(|panel| &mut panel.sheet).or(dialog);
        if !sheet.is_some_and(|sheet| sheet.scroll(rows)) {
            self.view_mut().scrollback.scroll(rows);
            if self.jobs.is_idle() {
                self.view_mut().awaits_older = false;
            }
        }
    }

    fn press(&mut self, key: &KeyEvent) -> Option<Exit> {
        if let Some(dialog) = &mut self.dialog {
            dialog.quiet_since = Instant::now();
        }
        let is_blank =
            self.composer.is_empty() && self.dialog.iter().all(|dialog| dialog.answer.is_empty());
        let is_leaving = self.panel.as_ref().is_some_and(|panel| panel.topic == Topic::Leave);
        match control_letter(key) {
            Some(letter @ ('c' | 'd')) if is_blank || is_leaving => {
                if is_leaving || self.root.connection != Connection::Live {
                    return Some(if letter == 'c' { Exit::Interrupted } else { Exit::Detach });
                }
                self.toggle(Topic::Leave);
            }
            Some('c') => {
                let answer = self.dialog.as_mut().filter(|dialog| !dialog.answer.is_empty());
                let cleared = answer.map_or(&mut self.composer, |dialog| &mut dialog.answer).take();
                self.remember(cleared);
            }
            Some('g') => self.toggle(Topic::Subagents),
            Some('l') => {
                self.toggle(Topic::Changes);
                self.read_changes();
            }
            Some('q') => self.toggle(Topic::Queue),
            Some('t') => self.toggle(Topic::Placement),
            Some('r') => self.toggle(Topic::Approvals),
            Some('o') => self.view_mut().scrollback.toggle_details(),
            _ if key.code == KeyCode::F(1) => self.toggle(Topic::Help),
            _ if self.panel.is_some() => return self.press_in_panel(key),
            _ if key.code == KeyCode::BackTab => self.focus_dialog(),
            _ => self.type_in(&Event::Key(*key)),
        }
        None
    }

    fn toggle(&mut self, topic: Topic) {
        let is_open = self.panel.take().is_some_and(|panel| panel.topic == topic);
        self.panel = (!is_open).then(|| Panel::new(topic));
        if let Some(dialog) = &mut self.dialog {
            dialog.blur();
        }
    }

    /// Gives a key or a paste to the dialog if that has the keyboard, or else to the composer.
    fn type_in(&mut self, event: &Event) {
        let focused = self.dialog.as_mut().filter(|dialog| dialog.has_focus && !dialog.is_answered);
        match focused.map_or(Reaction::Passed, |dialog| dialog.handle(event)) {
            Reaction::Handled => return,
            Reaction::Answered(answer) => return self.answer(answer),
            Reaction::Refused(why) => return self.notify(why),
            Reaction::Passed => {}
        }
        let is_empty = self.composer.is_empty();
        match event {
            Event::Key(key) if is_enter(key) => self.submit(|text| Intent::Send { text }),
            Event::Key(key) if key.code == KeyCode::Tab => self.tab(),
            Event::Key(key)
                if matches!(key.code, KeyCode::Up | KeyCode::Down)
                    && !self.completion.suggestions.is_empty() =>
            {
                let completion = &mut self.completion;
                completion.chosen =
                    next_option(Some(completion.chosen), key.code, completion.suggestions.len());
            }
            Event::Key(key) if key.code == KeyCode::Esc => self.escape(),
            Event::Key(key) if is_empty && typed_char(key) == Some('?') => self.toggle(Topic::Help),
            Event::Key(key) if is_empty && key.code == KeyCode::End => {
                self.view_mut().scrollback.follow()
            }
            Event::Key(key) if is_empty && key.code == KeyCode::Left => {
                self.end_edit();
                self.close_child();
            }
            Event::Key(KeyEvent {
                code: code @ (KeyCode::Up | KeyCode::Down),
                modifiers: KeyModifiers::NONE,
                ..
            }) => {
                if !self.composer.move_row(*code == KeyCode::Up) {
                    self.recall(*code == KeyCode::Up);
                }
            }
            _ => self.composer.edit(event).unwrap_or_else(|why| self.notify(why)),
        }
    }

    /// A Tab that comes before the files have been found must not send the message.
    fn tab(&mut self) {
        let typed = self.composer.text();
        match self.completion.completed(&typed) {
            Some(text) => self.composer = Composer::with_text(text),
            None if PartialMention::of(&typed).is_some() => {}
            None => self.submit(|text| Intent::Queue { text }),
        }
    }

    fn escape(&mut self) {
        if self.editing.is_some() {
            self.end_edit();
        } else if self.view().is_busy() {
            self.command(Intent::Interrupt.into());
        } else if self.view().scrollback.is_following() {
            self.close_child();
        } else {
            self.view_mut().scrollback.follow();
        }
    }

    fn submit(&mut self, intent: fn(String) -> Intent) {
        if self.editing.is_some() {
            return self.save_edit();
        }
        if !self.composer.text().trim().is_empty() {
            let typed = commands::read(&self.view().state, &self.composer.text());
            if let Typed::Unknown(hint) | Typed::Misused(hint) = &typed {
                return self.notify(hint);
            }
            let text = self.composer.take();
            self.remember(text.clone());
            if let Typed::Command(slash) = typed {
                return self.run_slash(slash, text);
            }
            self.send_text(intent(text.clone()).into(), text);
        }
        self.view_mut().scrollback.follow();
        if matches!(self.view().connection, Connection::Stopped | Connection::Failed) {
            self.view_mut().connection = Connection::Starting;
            self.open(self.view().id.clone());
        }
    }

    fn press_in_panel(&mut self, key: &KeyEvent) -> Option<Exit> {
        let mut panel = self.panel.take()?;
        let chosen = panel.chosen().cloned();
        let item = chosen.as_ref().and_then(|id| queue::find_item(&self.view().state, id));
        match (panel.topic, key.code, item.cloned()) {
            (_, KeyCode::Esc, _) => return None,
            _ if control_letter(key).is_some() => {}
            (_, KeyCode::Up | KeyCode::Down, _) if panel.ids.is_empty() => {
                panel.sheet.scroll(if key.code == KeyCode::Up { -1 } else { 1 });
            }
            (_, KeyCode::Up | KeyCode::Down, _) => {
                panel.sheet.chosen =
                    Some(next_option(panel.sheet.chosen, key.code, panel.ids.len()));
                panel.sheet.rewind();
            }
            (Topic::Leave, KeyCode::Enter, _) => return Some(Exit::Detach),
            (Topic::Leave, _, _) if typed_char(key) == Some('b') => return Some(Exit::Background),
            (Topic::Leave, _, _) if typed_char(key) == Some('s') => return Some(Exit::Stop),
            (Topic::Queue, KeyCode::Enter | KeyCode::Char('e'), Some(item)) => {
                self.start_edit(item);
                return None;
            }
            (Topic::Queue, KeyCode::Delete | KeyCode::Char('d'), Some(item)) => {
                self.remember(item.text());
                self.edit_queue(QueueEdit::Remove { item: item.id });
            }
            (Topic::Queue, KeyCode::Tab, Some(item)) => {
                self.edit_queue(QueueEdit::Toggle { item: item.id })
            }
            (Topic::Approvals, _, _) if is_enter(key) => {
                if let Some(mode) = chosen.and_then(|name| Approvals::from_str_name(&name)) {
                    self.set_approvals(mode);
                }
                return None;
            }
            _ if is_enter(key) => {
                match chosen.filter(|id| panel.topic == Topic::Subagents && *id != self.view().id) {
                    Some(id) if id == self.root.id => {
                        self.end_edit();
                        self.close_child();
                    }
                    Some(id) => self.open(id),
                    None => {}
                }
                return None;
            }
            (Topic::Help | Topic::Placement, KeyCode::Char(_), _) => {
                self.composer.edit(&Event::Key(*key)).unwrap_or_else(|why| self.notify(why));
                return None;
            }
            _ => {}
        }
        self.panel = Some(panel);
        None
    }
}
