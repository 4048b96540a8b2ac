//! Wires the terminal UI to this machine's home, output and exit statuses.

use std::io::{IsTerminal, stdin, stdout};
use std::sync::Arc;

use outrigger_client::{Attachment, Client};
use outrigger_node::setup::LocalSetup;
use outrigger_tui::{Error, Settings};
use outrigger_wire::v1::Media;

use crate::cause;
use crate::failure::{self, Failure, Outcome};
use crate::home::Home;
use crate::output::Output;

pub(crate) fn is_wanted(output: Output) -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    !output.json && !is_dumb && stdin().is_terminal() && stdout().is_terminal()
}

pub(crate) struct AttachedSession {
    pub(crate) client: Client,
    pub(crate) attachment: Attachment,
    /// Warnings that were printed already, and that the terminal UI would cover up.
    pub(crate) notes: Vec<String>,
    /// These go with the first message.
    pub(crate) files: Vec<Media>,
}

pub(crate) async fn run(session: AttachedSession, output: Output) -> Outcome {
    let settings = Settings {
        client: session.client,
        machines: Home::locate()?.network()?.known_machines()?,
        notes: session.notes,
        files: session.files,
        setup: Arc::new(LocalSetup::new(Home::locate()?)),
        find_cause: cause::of_model_error,
        print: Box::new(move |text| output.note(text)),
    };
    Ok(outrigger_tui::run(session.attachment, settings).await?)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Session(error) => error.into(),
            Error::Terminal(cause) | Error::SignalHandler(cause) => {
                failure::internal(message)(cause)
            }
            Error::Closed => Self::ClosedPipe,
            Error::Interrupted => Self::Interrupted,
            // A shell reports this status for a process that a signal has killed.
            Error::Signal(number) => Self::Status(128 + number),
        }
    }
}
