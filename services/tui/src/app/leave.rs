//! Leaving, and saying what becomes of the session.

use std::time::Duration;

use outrigger_viewer::format::short_id;
use outrigger_viewer::intent::Intent;
use outrigger_viewer::status::Header;
use outrigger_wire::v1::SessionState;
use tokio::time::timeout;

use super::{App, Exit};
use crate::error::{Error, Result};
use crate::jobs;
use crate::session::Connection;

/// How long to wait for unfinished commands, and then for the session's status.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

impl App {
    /// The terminal must have been restored, so that what is printed stays on it.
    pub(super) async fn leave(mut self, exit: Exit, print: &dyn Fn(&str)) -> Result {
        self.close_child();
        let finish = async {
            while let Some(job) = self.jobs.next().await {
                self.finish(job);
            }
        };
        let timed_out = timeout(LEAVE_TIMEOUT, finish).await.is_err();
        let drafts = [
            Some(&self.composer),
            self.editing.as_ref().map(|editing| &editing.draft),
            self.dialog.as_ref().filter(|dialog| !dialog.is_answered).map(|dialog| &dialog.answer),
        ];
        for draft in drafts.into_iter().flatten().filter(|draft| !draft.is_empty()) {
            print(&format!("Not sent:\n{}", draft.text()));
        }
        if timed_out {
            for text in &self.jobs.unsent {
                print(&format!("Perhaps not sent:\n{text}"));
            }
        }

        let Self { client, root, .. } = self;
        let apply = |intent: Intent| jobs::apply(client.clone(), root.seen_status(), intent.into());
        let applied = match exit {
            Exit::Background => apply(Intent::Background).await,
            Exit::Stop if root.is_attached() => apply(Intent::Stop).await,
            _ => Ok(()),
        };
        let mut detached = Ok(());
        let mut status = None;
        // An owner that cannot be reached releases the viewer by itself.
        if root.connection != Connection::Lost {
            detached = root.feed.detach().await;
            status = timeout(LEAVE_TIMEOUT, client.status(&root.id))
                .await
                .ok()
                .and_then(|read| read.ok());
        }
        let id = short_id(&root.id);
        print(&match status.map(|status| status.state()) {
            Some(SessionState::Running) => format!(
                "The session goes on. `outrigger attach {id}` returns to it, and `outrigger stop {id}` ends it."
            ),
            Some(_) => format!("The session has stopped. `outrigger attach {id}` starts it again."),
            None if Header::of(&root.state).continues_in_background => format!(
                "The owner does not answer. If it is up, the session goes on. `outrigger attach {id}` returns to it."
            ),
            None => format!(
                "The owner does not answer. The session stops unless it has another viewer. `outrigger attach {id}` returns to it."
            ),
        });
        applied.and(detached)?;
        if exit == Exit::Interrupted { Err(Error::Interrupted) } else { Ok(()) }
    }
}
