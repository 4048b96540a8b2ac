//! Where a session's parts run, in full and for the status line.

use std::collections::BTreeMap;

use outrigger_viewer::format;
use outrigger_wire::v1::{Component, ComponentState, ContainmentKind, Placement, Snapshot};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Page, Row, spread};
use super::{items, short};

#[derive(Clone, Default)]
pub(super) struct Places {
    /// Of machines, by their ids.
    pub(super) names: BTreeMap<String, String>,
    /// The machine of each function that a tool offers.
    functions: BTreeMap<String, String>,
}

impl Places {
    pub(super) fn learn(&mut self, state: &Snapshot) {
        for (tool, at) in state.tools.iter().filter_map(|it| Some((it, it.placement.as_ref()?))) {
            self.names.insert(at.machine_id.clone(), at.machine_name.clone());
            self.functions
                .extend(tool.tool_names.iter().map(|it| (it.clone(), at.machine_id.clone())));
        }
    }

    pub(super) fn name<'a>(&'a self, id: &'a str) -> &'a str {
        self.names.get(id).map_or(short(id), String::as_str)
    }

    pub(super) fn of_function(&self, function: &str) -> &str {
        self.functions.get(function).map_or("", |id| self.name(id))
    }
}

/// What a tool's state and containment come to, and how much that should worry a person.
fn condition(tool: &Component) -> (u8, Span<'static>) {
    let how = tool.containment.clone().unwrap_or_default();
    let said = format::containment(&how).unwrap_or_default();
    match (tool.state(), how.kind()) {
        (ComponentState::Failed, _) => (5, "failed".red()),
        (ComponentState::Unavailable, _) => (0, "unavailable".yellow()),
        (ComponentState::Disabled, _) => (0, "switched off".dim()),
        (ComponentState::Starting, _) => (3, "starting".dim()),
        (ComponentState::Ready, ContainmentKind::Contained) => (2, said.green()),
        (ComponentState::Ready, ContainmentKind::NotAProcess) => (1, said.dim()),
        (ComponentState::Ready, _) => (4, "unconfined".yellow()),
        _ => (0, "not started".dim()),
    }
}

fn placed(kind: &str, name: &str, at: Option<&Placement>) -> Row {
    let mut line = Line::from(vec![format!("{kind:6}").dim(), name.to_owned().into()]);
    if let Some(at) = at {
        let under = format!(", under {}", format::profiles(at));
        line.extend([" on ".dim(), at.machine_name.clone().cyan(), under.dim()]);
    }
    line
}

/// With `is_live`, also what may change while the session runs.
pub(super) fn list(page: &mut Page, state: &Snapshot, is_live: bool) {
    let margins = || ["  ".into(), "        ".into()];
    if let Some(it) = &state.information {
        page.hang(margins(), placed("model", it.model_id(), it.model_placement.as_ref()));
    }
    for tool in &state.tools {
        let mut line = placed("tool", &tool.name, tool.placement.as_ref());
        line.extend(tool.placement.iter().map(|at| match at.working_directory.as_str() {
            "" => format!(", in {}", format::KEPT_FOLDER).dim(),
            folder => format!(", in {folder}").dim(),
        }));
        if is_live {
            line.extend([": ".dim(), condition(tool).1]);
        }
        page.hang(margins(), line);
        if is_live {
            let caveat = tool.containment.as_ref().map_or("", |how| &how.caveat);
            page.text("        ", caveat, Style::new().yellow());
            tool.error.iter().for_each(|error| items::error(page, "        ", error));
        }
    }
}

/// The model, each machine with tools and the worst condition among them, and the usage. What does
/// not fit on one row goes on a second.
pub(super) fn status(state: &Snapshot, width: usize) -> Vec<Row> {
    let mut model = Line::default();
    if let Some(it) = &state.information {
        model.push_span(it.model_id());
        model.extend(
            it.model_placement
                .iter()
                .flat_map(|at| [" on ".dim(), at.machine_name.as_str().cyan()]),
        );
    }
    let mut machines = BTreeMap::<&str, (u8, Span)>::new();
    for (tool, at) in state.tools.iter().filter_map(|it| Some((it, it.placement.as_ref()?))) {
        let now = condition(tool);
        if machines.get(at.machine_name.as_str()).is_none_or(|worst| worst.0 < now.0) {
            machines.insert(&at.machine_name, now);
        }
    }
    let mut tools = Line::default();
    for (machine, (_, condition)) in machines {
        let before = if tools.spans.is_empty() { "tools on " } else { ", " };
        tools.extend([before.dim(), machine.cyan(), ": ".dim(), condition]);
    }
    let usage = state.usage.as_ref().map(format::usage).unwrap_or_default();
    let usage = Line::from(format!(" {usage}").dim());
    if tools.spans.is_empty() || model.width() + tools.width() + usage.width() + 3 <= width {
        model.extend((!tools.spans.is_empty()).then(|| " · ".dim()).into_iter().chain(tools));
        return vec![spread([model, usage], " ", width)];
    }
    vec![spread([model, usage], " ", width), spread([tools, Line::default()], " ", width)]
}
