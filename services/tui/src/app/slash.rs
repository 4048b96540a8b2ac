//! Runs `/NAME` commands on the root session, and shows what they give.

use futures::FutureExt;
use outrigger_client::Attachment;
use outrigger_fleet::slash::{self, Reply};
use outrigger_viewer::commands::Slash;
use outrigger_viewer::format::short_id;
use outrigger_viewer::status;
use outrigger_wire::v1::Approvals;

use super::App;
use crate::jobs::{self, JobResult};
use crate::panel::{Panel, Topic};
use crate::scrollback::Entry;
use crate::session::SessionView;

impl App {
    /// `text` returns to the composer if the command fails.
    pub(super) fn run_slash(&mut self, slash: Slash, text: String) {
        if !self.check_room() {
            return self.composer.restore(&text);
        }
        if matches!(slash, Slash::SetApprovals(_)) {
            self.client = self.client.clone().with_turn_approvals(Approvals::Unspecified);
        }
        let (client, id, setup) = (self.client.clone(), self.root.id.clone(), self.setup.clone());
        let running =
            self.jobs.in_order(async move { slash::run(&client, &id, slash, &*setup).await });
        self.jobs.add(running.map(|reply| JobResult::Slash(text, reply)));
    }

    pub(super) fn show_reply(&mut self, reply: Reply) {
        let text = match reply {
            Reply::Nothing => return,
            Reply::Text(text) => text,
            Reply::Approvals(settings) => settings.describe(),
            Reply::ShowChanges => {
                self.panel = Some(Panel::new(Topic::Changes));
                return self.read_changes();
            }
            // Leaving the original could stop it in the midst of its turn.
            Reply::Forked(fork) if status::has_work(&self.root.state) => {
                format!("`outrigger attach {}` opens the fork.", short_id(&fork.session_id))
            }
            Reply::Forked(fork) => {
                let client = self.client.clone();
                return self.jobs.add(async move {
                    JobResult::Forked(jobs::attach(&client, &fork.session_id).await.map(Box::new))
                });
            }
        };
        self.reply(text);
    }

    fn reply(&mut self, text: String) {
        let scrollback = &mut self.view_mut().scrollback;
        scrollback.push(Entry::Reply(text));
        scrollback.follow();
    }

    pub(super) fn enter_fork(&mut self, attachment: Attachment) {
        self.end_edit();
        self.close_child();
        let fork =
            SessionView::new(&self.client, attachment, self.root.scrollback.machines.clone());
        let original = std::mem::replace(&mut self.root, fork);
        self.reply(format!(
            "This is the fork. `outrigger attach {}` opens the original.",
            short_id(&original.id)
        ));
        self.release(original.feed);
    }
}
