//! The screen, from top to bottom.

use outrigger_viewer::format;
use outrigger_wire::v1::{Approvals, ModalKind, SessionState};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};

use super::app::{App, TICK};
use super::text::{Row, clip, hints, rule, spread};
use super::view::Link;
use super::{places, queue, short};

const SPINNER: [&str; 8] = ["⠋", "⠙", "⠸", "⢰", "⣠", "⣄", "⡆", "⠇"];
const QUEUE_ROWS: usize = 3;
/// From this height on, a box leaves some of the conversation in sight.
const TALL: usize = 20;

impl App {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let mut below = places::status(&self.view().state, width);

        // Where the keys go elsewhere, the box to type in gives its room up.
        let focused = self.question.as_ref().filter(|it| it.has_focus);
        let typing = match focused {
            _ if self.panel.is_some() => None,
            Some(question) => question.is_freeform().then_some(&question.answer),
            None => Some(&self.composer),
        };
        let typed_rows = typing.map_or(0, |it| it.height(area.width, area.height / 3));
        let activity = (typing.is_some() && focused.is_none()).then(|| self.activity(width));
        let fixed = 2 + usize::from(activity.is_some()) + usize::from(typed_rows) + below.len();
        let room = height.saturating_sub(fixed + if height >= TALL { 4 } else { 0 });
        let mut above = self.above(area.width, room);
        above.extend(activity);
        below.insert(0, hints(&self.keys(), width));

        let [top, log, middle, typed, bottom] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(above.len() as u16),
            Constraint::Length(typed_rows),
            Constraint::Length(below.len() as u16),
        ])
        .areas(area);
        frame.render_widget(self.header(width), top);
        frame.render_widget(Text::from(self.view_mut().log.visible(log.width, log.height)), log);
        frame.render_widget(Text::from(above), middle);
        frame.render_widget(Text::from(below), bottom);
        if !typed.is_empty() {
            let hint = self.placeholder();
            let cursor = match self.question.as_mut().filter(|it| it.has_focus) {
                Some(question) => question.answer.draw(frame, typed, "Your answer"),
                None => self.composer.draw(frame, typed, hint),
            };
            frame.set_cursor_position(cursor);
        }
    }

    fn header(&self, width: usize) -> Row {
        let (root, view) = (&self.root.state, self.view());
        let mut title =
            Line::from_iter(root.information.iter().map(|it| it.display_name.as_str().bold()));
        if let Some(child) = root.subagents.iter().find(|it| it.session_id == view.id) {
            title.extend([" › ".dim(), child.name.as_str().bold()]);
        }
        let owner = view.log.places.name(&view.state.owner_machine_id);
        let mut place = Line::from(vec![format!(" {} on ", short(&view.id)).dim(), owner.cyan()]);
        let goes_on = root.retention.is_some_and(|held| held.continue_in_background);
        place.extend((goes_on && width >= 60).then(|| " · background".dim()));
        let mode = self.approvals();
        let shown = format!(" · approvals: {}", format::approvals(mode));
        match mode {
            Approvals::Ask => title.extend((width >= 80).then(|| shown.dim())),
            _ => title.push_span(shown.yellow()),
        }
        spread([title, place], " ", width)
    }

    /// A panel, or else a modal, or else the start of the queue.
    fn above(&mut self, width: u16, room: usize) -> Vec<Row> {
        let (root, view) = (&self.root, self.child.as_ref().unwrap_or(&self.root));
        if let Some(panel) = &mut self.panel {
            panel.lay_out([&root.state, &view.state], width);
            return panel.sheet.rows(width.into(), room);
        }
        if let Some(question) = &mut self.question {
            let (modal, mut about) = (&question.modal, String::new());
            let asker = [view, root].into_iter().find(|view| view.id == modal.session_id);
            if let Some((asker, call)) = asker.zip(modal.tool_call.as_ref()) {
                let machine = Some(asker.log.places.of_function(&call.name));
                about.extend(
                    machine.filter(|it| !it.is_empty()).map(|it| format!(" to run on {it}")),
                );
            }
            let child = root.state.subagents.iter().find(|it| it.session_id == modal.session_id);
            about.extend(child.map(|it| format!(" from {} {}", it.name, short(&it.session_id))));
            let more = root.state.modals.len().saturating_sub(1);
            about.extend((more > 0).then(|| format!(" · {more} more")));
            question.lay_out(width, &about);
            return question.sheet.rows(width.into(), room);
        }
        let (waiting, width) = (queue::waiting(&view.state), usize::from(width));
        let most = QUEUE_ROWS.min(room / 3).max(1);
        let shown = if waiting.len() > most { most - 1 } else { most };
        let mut rows: Vec<_> = waiting
            .iter()
            .take(shown)
            .map(|it| queue::label(*it, width.saturating_sub(2)))
            .collect();
        let more = if shown == 0 { "waiting" } else { "more" };
        rows.extend(
            (waiting.len() > shown)
                .then(|| clip(format!("{} {more}", waiting.len() - shown).dim(), width)),
        );
        rows.iter_mut().for_each(|row| row.spans.insert(0, "↳ ".dim()));
        rows
    }

    fn activity(&self, width: usize) -> Row {
        let view = self.view();
        let mut said = Vec::from_iter(match (view.link, view.busy_since, &self.question) {
            (Link::Lost, ..) => Some("Connection lost; trying again".red().bold()),
            (Link::Over(Some(_)), ..) => Some("Stopped; Enter starts it again".yellow()),
            (Link::Over(None), ..) => Some("Not attached; Enter tries again".yellow()),
            (Link::Starting, ..) => Some("Starting".yellow()),
            _ if self.editing.is_some() => Some("Editing a queued message".yellow()),
            (.., Some(question)) if question.modal.kind() == ModalKind::Approval => {
                Some("Waiting for your approval".yellow())
            }
            (.., Some(_)) => Some("Waiting for your answer".yellow()),
            (_, Some(since), _) => {
                let lasted = since.elapsed();
                let glyph =
                    SPINNER[(lasted.as_millis() / TICK.as_millis()) as usize % SPINNER.len()];
                let time =
                    humantime::format_duration(std::time::Duration::from_secs(lasted.as_secs()));
                Some(format!("{glyph} Working {time}").cyan())
            }
            _ => (!self.jobs.unsent.is_empty()).then(|| "Sending".dim()),
        });
        let wait = view.state.wait.as_ref().filter(|_| view.is_busy()).and_then(format::wait);
        said.extend(wait.map(|wait| format::escape(&wait, &[]).yellow()));
        said.extend((!view.log.is_following()).then(|| "Scrolled back; End returns".yellow()));
        let all = &self.root.state.subagents;
        let working =
            all.iter().filter(|it| it.busy && it.state() == SessionState::Running).count();
        said.extend(match (all.len(), working) {
            (0, _) => None,
            (1, 0) => Some("1 subagent".dim()),
            (1, _) => Some("1 subagent, working".dim()),
            (count, 0) => Some(format!("{count} subagents").dim()),
            (count, _) => Some(format!("{count} subagents, {working} working").dim()),
        });
        said.extend(
            (view.is_busy() && !view.progress.is_empty()).then(|| view.progress.as_str().dim()),
        );
        rule(Line::from_iter(said.into_iter().flat_map(|it| [" · ".dim(), it]).skip(1)), width)
    }

    fn placeholder(&self) -> &'static str {
        let view = self.view();
        match &view.state.information {
            Some(it) if !it.accepts_user_input => "This subagent takes no input",
            _ if view.is_busy() => "Steer the turn, or queue a message",
            _ if self.child.is_some() => "Message the subagent",
            _ => "Type a message",
        }
    }

    /// Those that matter now, the most useful first.
    fn keys(&self) -> Vec<(&'static str, &'static str)> {
        match (&self.panel, &self.question) {
            (Some(panel), _) => return panel.keys().into(),
            (_, Some(question)) if question.has_focus => return question.keys().into(),
            _ if self.editing.is_some() => return vec![("Enter", "saves"), ("Esc", "cancels")],
            _ => {}
        }
        let (view, is_empty) = (self.view(), self.composer.is_empty());
        let keys = [
            (self.question.is_some(), ("Shift-Tab", "answers")),
            (self.child.is_some() && is_empty, ("←", "goes back")),
            (!is_empty, ("Enter", if view.is_busy() { "steers" } else { "sends" })),
            (!is_empty && view.is_busy(), ("Tab", "queues")),
            (view.is_busy(), ("Esc", "interrupts")),
            (!is_empty, ("Ctrl-J", "new line")),
            (!view.state.queue_items.is_empty(), ("Ctrl-Q", "queue")),
            (!self.root.state.subagents.is_empty(), ("Ctrl-G", "subagents")),
            (is_empty, ("?", "keys")),
            (is_empty, ("Ctrl-D", "leaves")),
            (is_empty, ("Ctrl-T", "machines")),
        ];
        keys.into_iter().filter(|(applies, _)| *applies).map(|(_, key)| key).collect()
    }
}
