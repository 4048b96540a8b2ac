//! Leaving, and saying what becomes of the session.

use std::time::Duration;

use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{SessionState, SetContinueInBackground, Snapshot, TerminateSession};
use ratatui::style::Stylize;
use tokio::time::timeout;

use super::app::App;
use super::text::Page;
use super::view::Link;
use super::{jobs, short};
use crate::failure::{Failure, Outcome};
use crate::output::Output;

/// For the commands that are under way, and for the owner's last word.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaving {
    AsSet,
    /// The same, by Ctrl-C.
    Interrupted,
    Background,
    Stop,
}

pub(super) fn offer(page: &mut Page, state: &Snapshot) {
    let held = state.retention.unwrap_or_default();
    let as_set = match held.viewer_count {
        _ if held.continue_in_background => "Leave: it goes on in the background",
        2.. => "Leave: it goes on for other viewers",
        _ if state.busy => "Leave: it stops, in the midst of its turn",
        _ => "Leave: it stops, and can be resumed",
    };
    page.add("  Enter  ".bold(), as_set);
    page.add("  b      ".bold(), "Keep it running in the background");
    page.add("  s      ".bold(), "Stop it, for every viewer");
}

/// The terminal has been given back.
pub(super) async fn leave(mut app: App, how: Leaving, output: Output) -> Outcome {
    app.close_child();
    let finish = async {
        while let Some(done) = app.jobs.next().await {
            app.finish(done);
        }
    };
    let is_late = timeout(PATIENCE, finish).await.is_err();
    let drafts = [
        Some(&app.composer),
        app.editing.as_ref().map(|it| &it.1),
        app.question.as_ref().filter(|it| !it.is_answered).map(|it| &it.answer),
    ];
    for draft in drafts.into_iter().flatten().filter(|draft| !draft.is_empty()) {
        output.note(&format!("Not sent:\n{}", draft.text()));
    }
    for text in app.jobs.unsent.iter().filter(|_| is_late) {
        output.note(&format!("Perhaps not sent:\n{text}"));
    }

    let App { client, root, .. } = app;
    let command = match how {
        Leaving::Background => {
            Some(Command::SetContinueInBackground(SetContinueInBackground { enabled: true }))
        }
        Leaving::Stop if !root.is_over() => Some(Command::TerminateSession(TerminateSession {})),
        _ => None,
    };
    let applied = match command {
        Some(command) => jobs::apply(client.clone(), root.seen(), command).await,
        None => Ok(()),
    };
    let (mut detached, mut state) = (Ok(()), None);
    // An owner that cannot be reached releases the viewer by itself.
    if root.link != Link::Lost {
        detached = root.feed.detach().await;
        state = timeout(PATIENCE, client.status(&root.id)).await.ok().and_then(Result::ok);
    }
    let id = short(&root.id);
    output.note(&match state.map(|status| status.state()) {
        Some(SessionState::Running) => format!(
            "The session goes on. `outrigger attach {id}` returns to it, and `outrigger stop {id}` ends it."
        ),
        Some(_) => format!("The session has stopped. `outrigger attach {id}` starts it again."),
        None if root.state.retention.is_some_and(|held| held.continue_in_background) => format!(
            "The owner does not answer. If it is up, the session goes on. `outrigger attach {id}` returns to it."
        ),
        None => format!(
            "The owner does not answer. The session stops unless it has another viewer. `outrigger attach {id}` returns to it."
        ),
    });
    applied.and(detached)?;
    if how == Leaving::Interrupted { Err(Failure::Interrupted) } else { Ok(()) }
}
