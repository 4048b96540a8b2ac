//! The list from which `attach` picks a session.

use outrigger_fleet::FoundSession;
use outrigger_viewer::format::{brief, short_id};
use ratatui::style::Stylize;

use crate::error::Result;
use crate::prompt::{Choice, Prompt};
use crate::screen::Screen;
use crate::text::badge;

const TITLE_CHARS: usize = 48;

/// Returns the index of the session that the person picks.
pub async fn pick_session(sessions: &[FoundSession]) -> Result<usize> {
    let choice = |found: &FoundSession| {
        let status = &found.status;
        let id = short_id(&status.session_id);
        let folder = status.working_directory.rsplit('/').next().unwrap_or_default();
        let facts = [&found.last_active(), folder, &found.owner.name, &status.agent, &status.model];
        let facts: String =
            facts.iter().filter(|fact| !fact.is_empty()).map(|fact| format!(" · {fact}")).collect();
        let title = format!(" {} ", brief(&status.title, TITLE_CHARS));
        let label = vec![id.to_owned().dim(), title.into(), badge(found.badge()), facts.dim()];
        Choice { label: label.into(), name: id.into() }
    };
    let choices = sessions.iter().map(choice).collect();
    let prompt = Prompt { title: "Outrigger", name: "Sessions", choices, ..Default::default() };
    prompt.choose(&mut Screen::open()?).await
}
