//! The boxes that a key opens above the composer.

use crossterm::event::{Event, KeyCode, KeyEvent};
use outrigger_wire::v1::{Approvals, SessionState, Snapshot, Subagent};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::app::App;
use super::approvals::CHOICES;
use super::composer::{control, is_enter, typed};
use super::leave::{self, Leaving};
use super::sheet::{Sheet, option, step};
use super::text::{Page, Row, clip};
use super::{places, queue, short};

const KEYS: &[(&str, &str)] = &[
    ("Enter", "Send; this steers a running turn"),
    ("Tab", "Queue for the next turn"),
    ("Ctrl-J", "New line, as does Alt-Enter"),
    ("Esc", "Interrupt the turn"),
    ("↑ ↓", "Earlier messages"),
    ("PgUp PgDn", "Scroll, as does the wheel; End goes back"),
    ("Ctrl-O", "Unfold reasoning, arguments and results"),
    ("Ctrl-Q", "Edit the queue"),
    ("Ctrl-G", "Open a subagent"),
    ("Ctrl-T", "Show where everything runs"),
    ("Ctrl-R", "Choose whether you are asked for approvals"),
    ("Ctrl-C", "Clear the message, or leave"),
    ("Ctrl-D", "Leave"),
    ("?", "This list; twice types a question mark"),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Topic {
    Help,
    Places,
    Queue,
    Agents,
    Approvals,
    Leave,
}

pub(super) struct Panel {
    pub(super) topic: Topic,
    pub(super) sheet: Sheet,
    /// Of the options as they were last drawn, so that a key acts on what the person saw.
    ids: Vec<String>,
}

impl Panel {
    pub(super) fn new(topic: Topic) -> Self {
        Self { topic, sheet: Sheet::default(), ids: Vec::new() }
    }

    fn chosen(&self) -> Option<&String> {
        self.ids.get(self.sheet.chosen?)
    }

    pub(super) fn keys(&self) -> &'static [(&'static str, &'static str)] {
        match self.topic {
            Topic::Leave => &[("Esc", "stays")],
            Topic::Queue if !self.ids.is_empty() => {
                &[("Enter", "edits"), ("d", "removes"), ("Tab", "steer or next"), ("Esc", "closes")]
            }
            Topic::Agents if !self.ids.is_empty() => &[("Enter", "opens"), ("Esc", "closes")],
            Topic::Approvals => &[("Enter", "chooses"), ("Esc", "closes")],
            _ => &[("Esc", "closes")],
        }
    }

    /// `shown` is the root, or the subagent that is open.
    pub(super) fn lay_out(&mut self, [root, shown]: [&Snapshot; 2], width: u16) {
        let (mut body, inner) = (Page::new(width), usize::from(width.saturating_sub(2)));
        let mut options = Vec::new();
        let title = match self.topic {
            Topic::Help => {
                KEYS.iter()
                    .for_each(|(key, effect)| body.add(format!("  {key:10}").bold(), *effect));
                "Keys"
            }
            Topic::Places => {
                places::list(&mut body, shown, true);
                "Where everything runs"
            }
            Topic::Queue => {
                let waiting = queue::waiting(shown).into_iter();
                options.extend(waiting.map(|it| (it.1.id.clone(), queue::label(it, inner))));
                body.rows.extend(options.is_empty().then(|| "  Nothing waits.".into()));
                "Queue"
            }
            Topic::Agents if root.subagents.is_empty() => {
                body.add("  ", "This session has none.");
                "Subagents"
            }
            Topic::Agents => {
                let it = root.information.clone().unwrap_or_default();
                options.push((
                    it.session_id.clone(),
                    clip(vec![it.display_name.into(), " root".dim()], inner),
                ));
                options.extend(
                    below(root, &it.session_id, 1)
                        .into_iter()
                        .map(|(id, row)| (id, clip(row, inner))),
                );
                "Subagents"
            }
            Topic::Approvals => {
                let row = |(mode, label): (Approvals, &'static str)| {
                    (mode.as_str_name().into(), clip(vec![label.into()], inner))
                };
                options.extend(CHOICES.map(row));
                "Approvals"
            }
            Topic::Leave => {
                leave::offer(&mut body, root);
                "Leave"
            }
        };
        let kept = options.iter().position(|(id, _)| Some(id) == self.chosen());
        let first = usize::from(self.topic == Topic::Agents);
        let at = kept.or(self.sheet.chosen).unwrap_or(first).min(options.len().saturating_sub(1));
        (self.ids, self.sheet.options) = (0..)
            .zip(options)
            .map(|(index, (id, row))| (id, option(row, index == at, width)))
            .unzip();
        (self.sheet.title, self.sheet.body, self.sheet.chosen) =
            (title.bold().into(), body, Some(at));
    }
}

/// The descendants of a session, each followed by its own.
fn below(root: &Snapshot, parent: &str, depth: usize) -> Vec<(String, Row)> {
    let describe = |it: &Subagent| {
        let state = match it.state() {
            _ if root.modals.iter().any(|modal| modal.session_id == it.session_id) => {
                "waits for you".yellow()
            }
            SessionState::Running if it.busy => "working".green(),
            SessionState::Running => "idle".into(),
            _ => "stopped".dim(),
        };
        let (name, id) = ("  ".repeat(depth) + &it.name, format!(" {} ", short(&it.session_id)));
        (it.session_id.clone(), Line::from(vec![name.into(), id.dim(), state]))
    };
    let is_child = |it: &&Subagent| {
        it.parent_session_id == parent && depth <= outrigger_wire::limits::SUBAGENT_DEPTH
    };
    let with_own =
        |it: &Subagent| [vec![describe(it)], below(root, &it.session_id, depth + 1)].concat();
    root.subagents.iter().filter(is_child).flat_map(with_own).collect()
}

impl App {
    pub(super) fn press_in_panel(&mut self, key: &KeyEvent) -> Option<Leaving> {
        let mut panel = self.panel.take()?;
        let chosen = panel.chosen().cloned();
        let item = self.view().state.queue_items.iter().find(|it| Some(&it.id) == chosen.as_ref());
        match (panel.topic, key.code, item.cloned()) {
            (_, KeyCode::Esc, _) => return None,
            _ if control(key).is_some() => {}
            (_, KeyCode::Up | KeyCode::Down, _) if panel.ids.is_empty() => {
                panel.sheet.scroll(if key.code == KeyCode::Up { -1 } else { 1 });
            }
            (_, KeyCode::Up | KeyCode::Down, _) => {
                panel.sheet.chosen = Some(step(panel.sheet.chosen, key.code, panel.ids.len()));
            }
            (Topic::Leave, KeyCode::Enter, _) => return Some(Leaving::AsSet),
            (Topic::Leave, _, _) if typed(key) == Some('b') => return Some(Leaving::Background),
            (Topic::Leave, _, _) if typed(key) == Some('s') => return Some(Leaving::Stop),
            (Topic::Queue, KeyCode::Enter | KeyCode::Char('e'), Some(item)) => {
                self.start_edit(item);
                return None;
            }
            (Topic::Queue, KeyCode::Delete | KeyCode::Char('d'), Some(item)) => self.remove(item),
            (Topic::Queue, KeyCode::Tab, Some(item)) => self.switch_queue(item),
            (Topic::Approvals, _, _) if is_enter(key) => {
                chosen
                    .and_then(|it| Approvals::from_str_name(&it))
                    .into_iter()
                    .for_each(|it| self.set_approvals(it));
                return None;
            }
            _ if is_enter(key) => {
                match chosen.filter(|id| panel.topic == Topic::Agents && *id != self.view().id) {
                    Some(id) if id == self.root.id => {
                        self.end_edit();
                        self.close_child();
                    }
                    other => other.into_iter().for_each(|id| self.open(id)),
                }
                return None;
            }
            (Topic::Help | Topic::Places, KeyCode::Char(_), _) => {
                self.composer.edit(&Event::Key(*key)).unwrap_or_else(|why| self.say(why));
                return None;
            }
            _ => {}
        }
        self.panel = Some(panel);
        None
    }
}
