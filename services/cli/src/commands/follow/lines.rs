//! Acts on each line of standard input: a message, an answer to a question, or a `/NAME` command.

use std::io::IsTerminal;

use futures::StreamExt;
use outrigger_fleet::input;
use outrigger_fleet::slash::{self, Reply};
use outrigger_node::setup::LocalSetup;
use outrigger_viewer::commands::{self, Slash, Typed};
use outrigger_viewer::format::short_id;
use outrigger_viewer::intent::Intent;
use outrigger_viewer::{attachment, status};
use outrigger_wire::{Code, Error, limits};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{Viewer, next_frame};
use crate::args::{Diff, Session};
use crate::commands::{changes, modals};
use crate::failure::{Outcome, refuse};
use crate::home::Home;

impl Viewer<'_> {
    pub(super) async fn converse(&mut self) -> Outcome {
        let is_terminal = std::io::stdin().is_terminal();
        if is_terminal {
            self.output.note(
                "Type a message and press Enter. Ctrl-D leaves, and `/help` lists the commands.",
            );
        }
        let codec = LinesCodec::new_with_max_length(limits::ITEM_BYTES);
        let mut lines = FramedRead::new(tokio::io::stdin(), codec);
        let mut is_ended = false;
        loop {
            self.show_question()?;
            let state = self.attachment.state();
            let is_idle = self.awaited.is_empty() && !status::has_work(state);
            if is_ended && is_idle {
                return Ok(());
            }
            // A person may steer a turn. Each line from a file gets a turn of its own.
            let may_read = !is_ended && (is_terminal || is_idle || self.question.is_some());
            tokio::select! {
                frame = next_frame(self.attachment) => self.show(frame?).await?,
                line = lines.next(), if may_read => {
                    let unreadable = "A line of input is not UTF-8, or is over the limit of 1 MiB.";
                    match line.transpose().map_err(|_| refuse(Code::InvalidRequest, unreadable))? {
                        None => is_ended = true,
                        Some(line) => self.handle_line(line).await?,
                    }
                }
            }
        }
    }

    async fn handle_line(&mut self, line: String) -> Outcome {
        if line.trim().is_empty() {
            return Ok(());
        }
        let typed = commands::read(self.attachment.state(), &line);
        let question = match (typed, self.question.clone()) {
            (Typed::Command(slash), _) => return self.run_slash(slash).await,
            (Typed::Misused(hint), _) => {
                self.output.note(&hint);
                return Ok(());
            }
            // A file's lines may start with anything.
            (Typed::Unknown(hint), None) if std::io::stdin().is_terminal() => {
                self.output.note(&hint);
                return Ok(());
            }
            (_, None) => return self.send_line(line).await,
            (_, Some(question)) => question,
        };
        let answer = match modals::parse_answer(&question, &line) {
            Ok(answer) => answer,
            Err(hint) => {
                self.output.note(&hint);
                return Ok(());
            }
        };
        match self.attachment.command(answer.into()).await {
            Err(error) if error.code() == Code::InvalidRequest => {
                self.output.note(&error.members().message)
            }
            other => drop(other?),
        }
        // Until the state shows the question as closed, the next line would answer it again.
        while question.is_open(self.attachment.state()) {
            let frame = next_frame(self.attachment).await?;
            self.show(frame).await?;
        }
        Ok(())
    }

    async fn run_slash(&mut self, slash: Slash) -> Outcome {
        let id = self.attachment.session_id().to_owned();
        let setup = LocalSetup::new(Home::locate()?);
        let reply = match slash::run(self.client, &id, slash.clone(), &setup).await {
            Ok(reply) => reply,
            Err(error) => return self.refused(error),
        };
        match (reply, slash) {
            (_, Slash::SetApprovals(mode)) => {
                self.attachment.end_turn_approvals();
                self.show_approvals(mode);
            }
            // The next line, and the end of the input, must wait for its turn.
            (_, Slash::Compact) => {
                while !self.attachment.state().busy {
                    let frame = next_frame(self.attachment).await?;
                    self.show(frame).await?;
                }
            }
            (Reply::Nothing, _) => {}
            (Reply::Text(text), _) => self.output.note(&text),
            (Reply::Approvals(settings), _) => self.output.note(&settings.describe()),
            (Reply::Forked(fork), _) => self.output.note(&format!(
                "`outrigger attach {}` opens the fork.",
                short_id(&fork.session_id)
            )),
            (Reply::ShowChanges, _) => {
                let flags = Diff { session: Session { id }, turn: None, stat: false };
                return changes::diff(flags, self.output).await;
            }
        }
        Ok(())
    }

    /// A person can try again, but a script must not go on as if the line had worked.
    fn refused(&self, error: Error) -> Outcome {
        if !std::io::stdin().is_terminal() {
            return Err(error.into());
        }
        self.output.error(&error, true);
        Ok(())
    }

    /// Only what a person types can name a file to attach.
    async fn send_line(&mut self, text: String) -> Outcome {
        let mut message = Intent::Send { text }.into();
        if std::io::stdin().is_terminal() {
            message =
                match input::attach_mentions(self.client, self.attachment.session_id(), message)
                    .await
                {
                    Ok(message) => message,
                    Err(error) => return self.refused(error),
                };
        }
        let files = std::mem::take(&mut self.files);
        self.send(attachment::attach(message, files)).await
    }
}
