//! All that a command prints. Results go to standard output, and the rest to standard error.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use outrigger_viewer::format::escape;
use outrigger_wire::{Error, Operation};
use serde_json::{Value, json};

use crate::failure::{self, Failure, Outcome};

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints text with no line feed added.
    pub(crate) fn text(self, text: &str) -> Outcome {
        self.bytes(escape(&text.replace("\r\n", "\n"), &['\n', '\t']).as_bytes())
    }

    /// Prints bytes as they are, so a terminal must get none that an agent has chosen.
    pub(crate) fn bytes(self, bytes: &[u8]) -> Outcome {
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => failure::internal("The output could not be written.")(error),
        })
    }

    /// Prints a line of JSON. The escapes of [`Output::text`] are also JSON's.
    pub(crate) fn value(self, value: &Value) -> Outcome {
        self.text(&format!("{value}\n"))
    }

    /// Prints a message of the API in protobuf's JSON form.
    pub(crate) fn message(self, message: &impl prost::Name) -> Outcome {
        self.value(
            &outrigger_wire::to_json(message)
                .map_err(failure::internal("The answer has no JSON form."))?,
        )
    }

    /// Prints a result in the form that was asked for.
    pub(crate) fn result(self, value: &Value, plain: &str) -> Outcome {
        if self.json { self.value(value) } else { self.text(&format!("{plain}\n")) }
    }

    /// Prints a list of objects: as JSON, or as a table of these members.
    pub(crate) fn table(self, rows: Vec<Value>, columns: &[(&str, &str)]) -> Outcome {
        if self.json {
            return self.value(&rows.into());
        }
        let cell = |value: &Value| match value {
            Value::String(text) => escape(text, &[]),
            Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
            Value::Null => "-".into(),
            other => other.to_string(),
        };
        let mut lines =
            vec![columns.iter().map(|(title, _)| title.to_string()).collect::<Vec<_>>()];
        lines.extend(
            rows.iter().map(|row| columns.iter().map(|(_, member)| cell(&row[member])).collect()),
        );
        let width = |column: usize| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..columns.len()).map(width).collect();
        let pad = |line: &Vec<String>| {
            let cells = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        self.text(&lines.iter().map(pad).collect::<String>())
    }

    /// Prints a line to standard error. A failed write is ignored, since there is nowhere to report
    /// it.
    pub(crate) fn note(self, text: &str) {
        drop(io::stderr().write_all(format!("{}\n", escape(text, &['\n'])).as_bytes()));
    }

    /// Asks a question that takes yes or no. Returns `None` if there is no terminal to ask on.
    pub(crate) fn confirm(self, question: &str) -> Option<bool> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return None;
        }
        let mut answer = String::new();
        let asked = write!(io::stderr(), "{question} [y/N] ")
            .and_then(|()| io::stdin().read_line(&mut answer));
        Some(asked.is_ok() && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }

    /// Prints an error. If `is_logged`, it points to a node's log for a cause that it lacks.
    pub(crate) fn error(self, error: &Error, is_logged: bool) {
        let members = error.members();
        if self.json {
            return self
                .note(&json!({"error": error.to_json(), "cause": error.cause()}).to_string());
        }
        let more = match error.cause() {
            Some(cause) => format!("\n  cause: {cause}"),
            None if is_logged => format!(
                "\n  cause: run `outrigger logs {}` here, or on the machine that is named",
                members.correlation_id
            ),
            None => String::new(),
        };
        self.note(&format!("error: {error}{more}"));
    }
}

impl Failure {
    /// Prints the failure, unless that is done or not wanted, and returns the exit status.
    pub(crate) fn report(self, output: Output, operation: Operation) -> ExitCode {
        match self {
            Self::Error(error) => output.error(&error, true),
            Self::Local(error) => output.error(&error, false),
            Self::Own { code, message, cause: None } => {
                output.error(&operation.error(code, message), false)
            }
            Self::Own { code, message, cause: Some(cause) } => {
                output.error(&operation.error(code, message).noting(cause), false);
            }
            Self::Usage(error) => error.exit(),
            Self::Reported => {}
            Self::Status(status) => return status.into(),
            // A shell reports these statuses for a death by SIGINT and by SIGPIPE.
            Self::Interrupted => return ExitCode::from(130),
            Self::ClosedPipe => return ExitCode::from(141),
        }
        ExitCode::FAILURE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_in_a_way_that_json_reads_back() {
        let text = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\n";
        assert_eq!(escape(text, &['\n']), "a\\u001b[2J\\u009b\\u007f\\u202e\n");
        let printed = escape(&json!(text).to_string(), &['\n']);
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), text);
    }
}
