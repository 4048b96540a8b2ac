//! What keys, pastes and the wheel do.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseEventKind};
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{ContentPart, EnqueueInput, Interrupt};

use super::app::App;
use super::composer::{control, is_enter, typed};
use super::leave::Leaving;
use super::panel::{Panel, Topic};
use super::question::Reaction;
use super::view::Link;

const WHEEL_ROWS: isize = 3;

impl App {
    pub(super) fn react(&mut self, event: &Event) -> Option<Leaving> {
        let page = self.view().log.page_rows();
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
                self.enter(event);
            }
            _ => {}
        }
        None
    }

    fn scroll(&mut self, rows: isize) {
        let question = self.question.as_mut().map(|question| &mut question.sheet);
        let sheet = self.panel.as_mut().map(|panel| &mut panel.sheet).or(question);
        if !sheet.is_some_and(|sheet| sheet.scroll(rows)) {
            self.view_mut().log.scroll(rows);
            if self.jobs.is_idle() {
                self.view_mut().awaits_older = false;
            }
        }
    }

    fn press(&mut self, key: &KeyEvent) -> Option<Leaving> {
        self.question.iter_mut().for_each(|it| it.disturbed = tokio::time::Instant::now());
        let is_blank =
            self.composer.is_empty() && self.question.iter().all(|it| it.answer.is_empty());
        let is_leaving = self.panel.as_ref().is_some_and(|panel| panel.topic == Topic::Leave);
        match control(key) {
            Some(letter @ ('c' | 'd')) if is_blank || is_leaving => {
                if is_leaving || self.root.link != Link::Live {
                    return Some(if letter == 'c' { Leaving::Interrupted } else { Leaving::AsSet });
                }
                self.toggle(Topic::Leave);
            }
            Some('c') => {
                let answer = self.question.as_mut().filter(|it| !it.answer.is_empty());
                let cleared = answer.map_or(&mut self.composer, |it| &mut it.answer).take();
                self.remember(cleared);
            }
            Some('g') => self.toggle(Topic::Agents),
            Some('q') => self.toggle(Topic::Queue),
            Some('t') => self.toggle(Topic::Places),
            Some('r') => self.toggle(Topic::Approvals),
            Some('o') => self.view_mut().log.toggle_details(),
            _ if key.code == KeyCode::F(1) => self.toggle(Topic::Help),
            _ if self.panel.is_some() => return self.press_in_panel(key),
            _ if key.code == KeyCode::BackTab => {
                self.question.iter_mut().for_each(|question| question.has_focus = true);
            }
            _ => self.enter(&Event::Key(*key)),
        }
        None
    }

    fn toggle(&mut self, topic: Topic) {
        let is_open = self.panel.take().is_some_and(|panel| panel.topic == topic);
        self.panel = (!is_open).then(|| Panel::new(topic));
        self.question.iter_mut().for_each(|question| question.blur());
    }

    /// For the modal, if it has the keyboard, or else for the composer.
    pub(super) fn enter(&mut self, event: &Event) {
        let focused = self.question.as_mut().filter(|it| it.has_focus && !it.is_answered);
        match focused.map_or(Reaction::Passed, |question| question.react(event)) {
            Reaction::Taken => return,
            Reaction::Answered(answer) => return self.answer(answer),
            Reaction::Refused(why) => return self.say(why),
            Reaction::Passed => {}
        }
        let is_empty = self.composer.is_empty();
        match event {
            Event::Key(key) if is_enter(key) => self.submit("default"),
            Event::Key(key) if key.code == KeyCode::Tab => self.submit("next"),
            Event::Key(key) if key.code == KeyCode::Esc => self.escape(),
            Event::Key(key) if is_empty && typed(key) == Some('?') => self.toggle(Topic::Help),
            Event::Key(key) if is_empty && key.code == KeyCode::End => self.view_mut().log.follow(),
            Event::Key(key) if is_empty && key.code == KeyCode::Left => {
                self.end_edit();
                self.close_child();
            }
            Event::Key(KeyEvent {
                code: code @ (KeyCode::Up | KeyCode::Down),
                modifiers: KeyModifiers::NONE,
                ..
            }) => {
                if !self.composer.step(*code == KeyCode::Up) {
                    self.recall(*code == KeyCode::Up);
                }
            }
            _ => self.composer.edit(event).unwrap_or_else(|why| self.say(why)),
        }
    }

    fn escape(&mut self) {
        if self.editing.is_some() {
            self.end_edit();
        } else if self.view().is_busy() {
            self.command(Command::Interrupt(Interrupt {}));
        } else if self.view().log.is_following() {
            self.close_child();
        } else {
            self.view_mut().log.follow();
        }
    }

    fn submit(&mut self, queue: &str) {
        if self.editing.is_some() {
            return self.save_edit();
        }
        if !self.composer.text().trim().is_empty() {
            let text = self.composer.take();
            self.remember(text.clone());
            let input =
                EnqueueInput { queue_id: queue.into(), parts: vec![ContentPart::text(&text)] };
            self.send(Command::EnqueueInput(input), text);
        }
        self.view_mut().log.follow();
        if matches!(self.view().link, Link::Over(_)) {
            self.view_mut().link = Link::Starting;
            self.open(self.view().id.clone());
        }
    }
}
