//! Draws the screen, from top to bottom.

use std::time::Duration;

use outrigger_viewer::attachment;
use outrigger_viewer::format::{self, short_id};
use outrigger_viewer::placement::PlacementSummary;
use outrigger_viewer::queue;
use outrigger_viewer::status::{self, Header};
use outrigger_wire::v1::Approvals;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};

use super::{App, SPINNER_TICK};
use crate::session::Connection;
use crate::text::{Row, clip, hints, rule, spread};
use crate::{panel, placement};

const SPINNER: [&str; 8] = ["⠋", "⠙", "⠸", "⢰", "⣠", "⣄", "⡆", "⠇"];
const SUGGESTION_ROWS: usize = 8;
const QUEUE_ROWS: usize = 3;
const OUTPUT_ROWS: usize = 6;
/// From this height on, a box leaves some of the conversation in sight.
const TALL: usize = 20;

impl App {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let width = usize::from(area.width);
        let height = usize::from(area.height);
        let state = &self.view().state;
        let mut below =
            placement::status_line(&PlacementSummary::of(state), &Header::of(state).usage, width);

        // The composer is hidden while the keys go to a panel or to a list of options.
        let focused = self.dialog.as_ref().filter(|dialog| dialog.has_focus);
        let typing = match focused {
            _ if self.panel.is_some() => None,
            Some(dialog) => dialog.takes_text().then_some(&dialog.answer),
            None => Some(&self.composer),
        };
        let typed_rows = typing.map_or(0, |composer| composer.height(area.width, area.height / 3));
        let activity = (typing.is_some() && focused.is_none()).then(|| self.activity(width));
        let fixed = 2 + usize::from(activity.is_some()) + usize::from(typed_rows) + below.len();
        let room = height.saturating_sub(fixed + if height >= TALL { 4 } else { 0 });
        let mut above = self.above_composer(area.width, room);
        above.extend(activity);
        below.insert(0, hints(&self.keys(), width));

        let [top, history, middle, typed, bottom] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(above.len() as u16),
            Constraint::Length(typed_rows),
            Constraint::Length(below.len() as u16),
        ])
        .areas(area);
        frame.render_widget(self.header(width), top);
        frame.render_widget(
            Text::from(self.view_mut().scrollback.visible(history.width, history.height)),
            history,
        );
        frame.render_widget(Text::from(above), middle);
        frame.render_widget(Text::from(below), bottom);
        if !typed.is_empty() {
            let hint = self.placeholder();
            let cursor = match self.dialog.as_mut().filter(|dialog| dialog.has_focus) {
                Some(dialog) if dialog.question.is_approval => {
                    dialog.answer.draw(frame, typed, "What should it do instead?")
                }
                Some(dialog) => dialog.answer.draw(frame, typed, "Your answer"),
                None => self.composer.draw(frame, typed, hint),
            };
            frame.set_cursor_position(cursor);
        }
    }

    fn header(&self, width: usize) -> Row {
        let root = &self.root.state;
        let view = self.view();
        let header = Header::of(root);
        let mut title = Line::from(header.title.bold());
        if let Some(child) = root.subagents.iter().find(|child| child.session_id == view.id) {
            title.extend([" › ".dim(), child.name.as_str().bold()]);
        }
        let id = format!(" {} on ", short_id(&view.id));
        let mut owner = Line::from(vec![id.dim(), view.owner_name().cyan()]);
        if header.continues_in_background && width >= 60 {
            owner.push_span(" · background".dim());
        }
        if let Some(sharing) = &header.sharing {
            title.push_span(format!(" · {sharing}").cyan());
        }
        let mode = status::approval_mode(root, self.client.turn_approvals());
        let approvals = format!(" · approvals: {}", format::approvals(mode));
        if mode != Approvals::Ask {
            title.push_span(approvals.yellow());
        } else if width >= 80 {
            title.push_span(approvals.dim());
        }
        spread([title, owner], " ", width)
    }

    /// A panel, a dialog, completions, or a command's output and what waits to be sent, in at most `room` rows.
    fn above_composer(&mut self, width: u16, room: usize) -> Vec<Row> {
        let root = &self.root;
        let view = self.child.as_ref().unwrap_or(root);
        if let Some(panel) = &mut self.panel {
            panel.lay_out([&root.state, &view.state], width);
            return panel.sheet.rows(width.into(), room);
        }
        if let Some(dialog) = &mut self.dialog {
            let question = &dialog.question;
            let mut context = String::new();
            let asker = [view, root].into_iter().find(|view| view.id == question.session_id);
            if let Some((asker, call)) = asker.zip(question.call.as_ref()) {
                let machine = asker.scrollback.machines.of_function(&call.name);
                if !machine.is_empty() {
                    context += &format!(" to run on {machine}");
                }
            }
            if let Some(name) = question.subagent(&root.state) {
                context += &format!(" from {name} {}", short_id(&question.session_id));
            }
            if root.state.modals.len() > 1 {
                context += &format!(" · {} more", root.state.modals.len() - 1);
            }
            dialog.lay_out(width, &context);
            return dialog.sheet.rows(width.into(), room);
        }
        let width = usize::from(width);
        if !self.completion.suggestions.is_empty() {
            return self.completion.rows(width, SUGGESTION_ROWS.min(room));
        }
        let waiting = queue::rows(&view.state);
        let max_rows = QUEUE_ROWS.min(room / 3).max(1);
        let shown = if waiting.len() > max_rows { max_rows - 1 } else { max_rows };
        let label = |row| panel::queue_label(row, width.saturating_sub(2));
        let mut rows: Vec<_> = waiting.iter().take(shown).map(label).collect();
        if waiting.len() > shown {
            let more = if shown == 0 { "waiting" } else { "more" };
            rows.push(clip(format!("{} {more}", waiting.len() - shown).dim(), width));
        }
        for row in &mut rows {
            row.spans.insert(0, "↳ ".dim());
        }
        let output = format::last_lines(
            &view.progress,
            if view.is_busy() { OUTPUT_ROWS.min(room / 3) } else { 0 },
        );
        let output = output.into_iter().map(|line| clip(format!("  │ {line}").dim(), width));
        let files = self
            .files
            .iter()
            .map(|file| clip(format!("+ {}", attachment::label(file)).dim(), width));
        output.chain(rows).chain(files.take(room / 3)).collect()
    }

    fn activity(&self, width: usize) -> Row {
        let view = self.view();
        let mut parts = Vec::from_iter(match (view.connection, view.busy_since, &self.dialog) {
            (Connection::Lost, ..) => Some("Connection lost; trying again".red().bold()),
            (Connection::Stopped, ..) => Some("Stopped; Enter starts it again".yellow()),
            (Connection::Failed, ..) => Some("Not attached; Enter tries again".yellow()),
            (Connection::Starting, ..) => Some("Starting".yellow()),
            _ if self.editing.is_some() => Some("Editing a queued message".yellow()),
            (.., Some(dialog)) if dialog.question.is_approval => {
                Some("Waiting for your approval".yellow())
            }
            (.., Some(_)) => Some("Waiting for your answer".yellow()),
            (_, Some(since), _) => {
                let elapsed = since.elapsed();
                let ticks = (elapsed.as_millis() / SPINNER_TICK.as_millis()) as usize;
                let time = humantime::format_duration(Duration::from_secs(elapsed.as_secs()));
                Some(format!("{} Working {time}", SPINNER[ticks % SPINNER.len()]).cyan())
            }
            _ => (!self.jobs.unsent.is_empty()).then(|| "Sending".dim()),
        });
        if let Some(wait) = Header::of(&view.state).wait.filter(|_| view.is_busy()) {
            parts.push(wait.yellow());
        }
        if !view.scrollback.is_following() {
            parts.push("Scrolled back; End returns".yellow());
        }
        let subagents = status::subagent_tree(&self.root.state);
        let working = subagents.iter().filter(|subagent| subagent.is_working).count();
        parts.extend(match (subagents.len(), working) {
            (0, _) => None,
            (1, 0) => Some("1 subagent".dim()),
            (1, _) => Some("1 subagent, working".dim()),
            (count, 0) => Some(format!("{count} subagents").dim()),
            (count, _) => Some(format!("{count} subagents, {working} working").dim()),
        });
        rule(Line::from_iter(parts.into_iter().flat_map(|part| [" · ".dim(), part]).skip(1)), width)
    }

    fn placeholder(&self) -> &'static str {
        let header = Header::of(&self.view().state);
        if header.is_guest {
            if header.accepts_input {
                "Send a message, which gets a turn of its own"
            } else {
                "You are watching"
            }
        } else if !header.accepts_input {
            "This subagent takes no input"
        } else if self.view().is_busy() {
            "Steer the turn, or queue a message"
        } else if self.child.is_some() {
            "Message the subagent"
        } else {
            "Type a message"
        }
    }

    /// The keys that matter now and what they do, most useful first.
    fn keys(&self) -> Vec<(&'static str, &'static str)> {
        match (&self.panel, &self.dialog) {
            (Some(panel), _) => return panel.keys().into(),
            (_, Some(dialog)) if dialog.has_focus => return dialog.keys().into(),
            _ if self.editing.is_some() => return vec![("Enter", "saves"), ("Esc", "cancels")],
            _ => {}
        }
        let view = self.view();
        let is_empty = self.composer.is_empty();
        let can_complete = !self.completion.suggestions.is_empty();
        let keys = [
            (self.dialog.is_some(), ("Shift-Tab", "answers")),
            (self.child.is_some() && is_empty, ("←", "goes back")),
            (!is_empty, ("Enter", if view.is_busy() { "steers" } else { "sends" })),
            (can_complete, ("Tab", "completes")),
            (!is_empty && view.is_busy() && !can_complete, ("Tab", "queues")),
            (view.is_busy(), ("Esc", "interrupts")),
            (!is_empty, ("Ctrl-J", "new line")),
            (!view.state.queue_items.is_empty(), ("Ctrl-Q", "queue")),
            (!self.root.state.subagents.is_empty(), ("Ctrl-G", "subagents")),
            (is_empty, ("/", "commands")),
            (is_empty, ("?", "keys")),
            (is_empty, ("Ctrl-D", "leaves")),
            (is_empty, ("Ctrl-T", "machines")),
        ];
        keys.into_iter().filter(|(applies, _)| *applies).map(|(_, key)| key).collect()
    }
}
