//! The boxes that a key opens above the composer.

use outrigger_viewer::call::Diff;
use outrigger_viewer::changes;
use outrigger_viewer::format::{brief, short_id};
use outrigger_viewer::placement::PlacementSummary;
use outrigger_viewer::queue::{self, QueueRow};
use outrigger_viewer::status::{self, APPROVAL_CHOICES, Header, SubagentRow};
use outrigger_wire::v1::{ContentPart, Immediacy, Snapshot};
use ratatui::style::Stylize;

use crate::placement::{self, Detail};
use crate::sheet::{Sheet, option};
use crate::text::{Page, Row, badge, clip};
use crate::transcript;

const KEYS: &[(&str, &str)] = &[
    ("Enter", "Send; this steers a running turn"),
    ("Tab", "Queue for the next turn"),
    ("Ctrl-J", "New line, as does Alt-Enter"),
    ("/ and @", "A command, or a file to attach; Tab completes"),
    ("Esc", "Interrupt the turn"),
    ("↑ ↓", "Earlier messages"),
    ("PgUp PgDn", "Scroll, as does the wheel; End goes back"),
    ("Ctrl-O", "Unfold reasoning, arguments and results"),
    ("Ctrl-L", "Show the changes to the project, by file"),
    ("Ctrl-Q", "Edit the queue"),
    ("Ctrl-G", "Open a subagent"),
    ("Ctrl-T", "Show where everything runs"),
    ("Ctrl-R", "Choose whether you are asked for approvals"),
    ("Ctrl-C", "Clear the message, or leave"),
    ("Ctrl-D", "Leave"),
    ("?", "This list; twice types a question mark"),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Help,
    Changes,
    Placement,
    Queue,
    Subagents,
    Approvals,
    Leave,
}

pub(crate) struct Panel {
    pub(crate) topic: Topic,
    pub(crate) sheet: Sheet,
    /// The ids of the options as they were last drawn, so that a key acts on what the person saw.
    pub(crate) ids: Vec<String>,
    /// The project's changes once they have been read, and whether there are more.
    pub(crate) changes: Option<(Vec<Diff>, bool)>,
}

impl Panel {
    pub(crate) fn new(topic: Topic) -> Self {
        Self { topic, sheet: Sheet::default(), ids: Vec::new(), changes: None }
    }

    pub(crate) fn chosen(&self) -> Option<&String> {
        self.ids.get(self.sheet.chosen?)
    }

    pub(crate) fn keys(&self) -> &'static [(&'static str, &'static str)] {
        match self.topic {
            Topic::Leave => &[("Esc", "stays")],
            Topic::Queue if !self.ids.is_empty() => {
                &[("Enter", "edits"), ("d", "removes"), ("Tab", "steer or next"), ("Esc", "closes")]
            }
            Topic::Subagents if !self.ids.is_empty() => &[("Enter", "opens"), ("Esc", "closes")],
            Topic::Changes if !self.ids.is_empty() => {
                &[("↑ ↓", "choose a file"), ("Esc", "closes")]
            }
            Topic::Approvals => &[("Enter", "chooses"), ("Esc", "closes")],
            _ => &[("Esc", "closes")],
        }
    }

    /// `shown` is the root, or the subagent that is open.
    pub(crate) fn lay_out(&mut self, [root, shown]: [&Snapshot; 2], width: u16) {
        let mut body = Page::new(width);
        let inner = usize::from(width.saturating_sub(2));
        let mut options = Vec::new();
        let title = match self.topic {
            Topic::Help => {
                for (key, effect) in KEYS {
                    body.add(format!("  {key:10}").bold(), *effect);
                }
                "Keys"
            }
            Topic::Changes => {
                match &self.changes {
                    None => body.add("  ", "Reading…".dim()),
                    Some((files, _)) if files.is_empty() => body.add("  ", changes::NONE),
                    Some((files, is_cut)) => {
                        let at = self.sheet.chosen.unwrap_or(0).min(files.len() - 1);
                        transcript::diff(&mut body, &files[at]);
                        if *is_cut && at + 1 == files.len() {
                            body.add("  ", changes::CUT.yellow());
                        }
                        let label = |file: &Diff| {
                            clip(
                                vec![file.path.clone().into(), format!(" {}", file.counts()).dim()],
                                inner,
                            )
                        };
                        options.extend(
                            files
                                .iter()
                                .enumerate()
                                .map(|(index, file)| (index.to_string(), label(file))),
                        );
                    }
                }
                "Changes"
            }
            Topic::Placement => {
                placement::list(&mut body, &PlacementSummary::of(shown), Detail::Conditions);
                "Where everything runs"
            }
            Topic::Queue => {
                for row in queue::rows(shown) {
                    options.push((row.item.id.clone(), queue_label(&row, inner)));
                }
                if options.is_empty() {
                    body.rows.push("  Nothing waits.".into());
                }
                "Queue"
            }
            Topic::Subagents if root.subagents.is_empty() => {
                body.add("  ", "This session has none.");
                "Subagents"
            }
            Topic::Subagents => {
                let session = root.information.clone().unwrap_or_default();
                let label = clip(vec![session.display_name.into(), " root".dim()], inner);
                options.push((session.session_id, label));
                for row in status::subagent_tree(root) {
                    options.push((row.session_id.into(), subagent_label(row, inner)));
                }
                "Subagents"
            }
            Topic::Approvals => {
                for choice in APPROVAL_CHOICES {
                    options
                        .push((choice.mode.as_str_name().into(), clip(choice.description, inner)));
                }
                "Approvals"
            }
            Topic::Leave => {
                add_exit_options(&mut body, root);
                "Leave"
            }
        };
        let kept = options.iter().position(|(id, _)| Some(id) == self.chosen());
        let first = usize::from(self.topic == Topic::Subagents);
        let at = kept.or(self.sheet.chosen).unwrap_or(first).min(options.len().saturating_sub(1));
        (self.ids, self.sheet.options) = (0..)
            .zip(options)
            .map(|(index, (id, row))| (id, option(row, index == at, width)))
            .unzip();
        self.sheet.title = title.bold().into();
        self.sheet.body = body;
        self.sheet.chosen = Some(at);
    }
}

pub(crate) fn queue_label(row: &QueueRow, width: usize) -> Row {
    let when = match row.immediacy {
        Immediacy::Immediate => "steers",
        Immediacy::Held => "held  ",
        _ => "next  ",
    };
    let text = row.item.parts.iter().find_map(ContentPart::as_text).unwrap_or("(no text)");
    let files: String = row.attachments().map(|label| format!(" [{label}]")).collect();
    clip(vec![format!("{when} ").dim(), brief(text, width).into(), files.dim()], width)
}

fn subagent_label(row: SubagentRow, width: usize) -> Row {
    let name = "  ".repeat(row.depth) + row.name;
    let id = format!(" {} ", short_id(row.session_id));
    let activity = if row.has_question { "waits for you".yellow() } else { badge(row.activity) };
    clip(vec![name.into(), id.dim(), activity], width)
}

fn add_exit_options(page: &mut Page, state: &Snapshot) {
    let header = Header::of(state);
    let detach = if header.continues_in_background {
        "Leave: it goes on in the background"
    } else if header.viewer_count > 1 {
        "Leave: it goes on for other viewers"
    } else if state.busy {
        "Leave: it stops, in the midst of its turn"
    } else {
        "Leave: it stops, and can be resumed"
    };
    page.add("  Enter  ".bold(), detach);
    page.add("  b      ".bold(), "Keep it running in the background");
    page.add("  s      ".bold(), "Stop it, for every viewer");
}
