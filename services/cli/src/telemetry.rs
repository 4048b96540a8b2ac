//! Sets up this process's traces.

use std::ffi::OsString;

use clap::CommandFactory;
use outrigger_exporter::{Process, Traces};
use outrigger_telemetry::trace::{Context, Span};
use outrigger_transport::Service;
use outrigger_wire::Code;

use crate::args::{Arguments, Command, McpAction};
use crate::failure::{Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

/// Runs a command as one span. A server has none, since each call that it serves has a trace of
/// its own. Wrong settings keep a server from starting, and only cost a command its trace.
pub(crate) fn traced(
    command: Command,
    argv: &[OsString],
    output: Output,
    run: impl FnOnce(Command) -> Outcome,
) -> Outcome {
    let server = match &command {
        Command::Up { detach: false, .. } => Some("node"),
        Command::Serve { service, .. } => Some(Service::from(*service).name()),
        Command::Mcp(McpAction::Serve(_)) => Some("mcp-serve"),
        _ => None,
    };
    let is_server = server.is_some();
    let service = format!("outrigger-{}", server.unwrap_or("cli"));
    let traces = match Traces::start(Process { service, is_server, machine: machine_name }) {
        Ok(traces) => traces,
        Err(message) if is_server => return Err(refuse(Code::InvalidRequest, message)),
        Err(message) => {
            warn(output, &format!("this command is not traced. {message}"));
            None
        }
    };
    let mut span = Span::default();
    if !is_server {
        let parent = Context::read(|name| std::env::var(name.to_uppercase()).ok());
        let name = traces.as_ref().map(|_| subcommand_path(argv)).unwrap_or_default();
        span = Span::command(&parent, &name);
        span.context().clone().adopt();
    }

    let outcome = run(command);
    end_span(span, &outcome);
    match traces.map_or(Ok(()), Traces::finish) {
        Err(cause) if is_server => tracing::warn!(cause, "the last spans were not exported"),
        Err(cause) => warn(output, &format!("this command's trace was not sent: {cause}.")),
        Ok(()) => {}
    }
    outcome
}

fn warn(output: Output, warning: &str) {
    output.note(&format!("warning: {warning}"));
}

fn machine_name() -> Option<String> {
    Some(Home::locate().ok()?.identity().ok()?.name().into())
}

/// Names the command by its subcommands, such as `mcp serve`, and leaves the arguments out.
fn subcommand_path(argv: &[OsString]) -> String {
    let parsed = Arguments::command().no_binary_name(true).try_get_matches_from(argv).ok();
    let first = parsed.as_ref().and_then(|matches| matches.subcommand());
    let path = std::iter::successors(first, |(_, matches)| matches.subcommand());
    path.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

fn end_span(mut span: Span, outcome: &Outcome) {
    match outcome {
        Ok(()) => {}
        Err(Failure::Error(error) | Failure::Local(error)) => span.fail(error),
        Err(Failure::Own { code, .. }) => span.fail_as(code.as_str()),
        Err(Failure::Interrupted | Failure::ClosedPipe) => span.fail_as(Code::Cancelled.as_str()),
        Err(_) => span.fail_as("_OTHER"),
    }
}
