//! Draws where a session's model and tools run, in full and for the status line.

use outrigger_viewer::placement::{Location, PlacementSummary, SESSION_FOLDER};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use crate::text::{Page, Row, badge, spread};
use crate::transcript;

const INDENT: &str = "        ";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// Only what stays true for as long as the session keeps its owner.
    Locations,
    /// Also each tool's condition, caveat and error.
    Conditions,
}

fn located(kind: &str, name: &str, location: Option<&Location>) -> Row {
    let mut line = Line::from(vec![format!("{kind:6}").dim(), name.to_owned().into()]);
    if let Some(Location { machine, profiles, .. }) = location {
        line.extend([" on ".dim(), machine.clone().cyan(), format!(", under {profiles}").dim()]);
    }
    line
}

pub(crate) fn list(page: &mut Page, summary: &PlacementSummary, detail: Detail) {
    let margins = || ["  ".into(), INDENT.into()];
    page.hang(margins(), located("model", &summary.model, summary.model_location.as_ref()));
    for tool in &summary.tools {
        let mut line = located("tool", &tool.name, tool.location.as_ref());
        if let Some(Location { folder, .. }) = &tool.location {
            line.push_span(format!(", in {}", folder.as_deref().unwrap_or(SESSION_FOLDER)).dim());
        }
        if detail == Detail::Locations {
            page.hang(margins(), line);
            continue;
        }
        line.extend([": ".dim(), badge(tool.condition())]);
        page.hang(margins(), line);
        page.text(INDENT, &tool.caveat, Style::new().yellow());
        if let Some(error) = &tool.error {
            transcript::error(page, INDENT, error);
        }
    }
}

/// Shows the model, each machine with tools, and the usage. The tools get a second row if needed.
pub(crate) fn status_line(summary: &PlacementSummary, usage: &str, width: usize) -> Vec<Row> {
    let mut model = Line::default();
    model.push_span(summary.model.as_str());
    if let Some(location) = &summary.model_location {
        model.extend([" on ".dim(), location.machine.as_str().cyan()]);
    }
    let mut tools = Line::default();
    for (machine, condition) in summary.worst_conditions() {
        let before = if tools.spans.is_empty() { "tools on " } else { ", " };
        tools.extend([before.dim(), machine.cyan(), ": ".dim(), badge(condition)]);
    }
    let usage = Line::from(format!(" {usage}").dim());
    if !tools.spans.is_empty() {
        if model.width() + tools.width() + usage.width() + 3 > width {
            let second = spread([tools, Line::default()], " ", width);
            return vec![spread([model, usage], " ", width), second];
        }
        model.push_span(" · ".dim());
        model.extend(tools);
    }
    vec![spread([model, usage], " ", width)]
}
