//! The `outrigger` binary: arguments, output, and the wiring of the services.

mod args;
mod background;
mod cause;
mod commands;
mod environment;
mod failure;
mod node;
mod output;
#[cfg(test)]
mod schemas;
mod telemetry;
mod transcript;
mod tui;

use std::process::ExitCode;

use futures::TryFutureExt;
use outrigger_node::{config, home};
use outrigger_sandbox::shim;
use outrigger_wire::Operation;
use tokio::runtime::Builder;

use self::args::{Arguments, Command, McpAction};
use self::failure::Outcome;
use self::output::Output;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    if let Some(ran) = shim::run(&words) {
        return ran.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let mut own_words = words.iter().take_while(|word| *word != "--");
    let mut output = Output { json: own_words.any(|word| word == "--json") };
    let (operation, outcome) = match &words[..] {
        [first, rest @ ..] if first == outrigger_tools::ARGUMENT => {
            let rest: Vec<_> = rest.iter().map(|word| word.to_string_lossy().into()).collect();
            let serve = outrigger_tools::serve(&rest).map_err(failure::local("The tool stopped."));
            (Operation::Tool, block_on(Builder::new_current_thread(), serve))
        }
        _ => match args::parse() {
            Ok(Arguments { json, command }) => {
                output.json = json;
                let run = |it| block_on(runtime_for(&it), commands::run(it, output));
                (command.operation(), telemetry::traced(command, &words, output, run))
            }
            Err(failure) => (Operation::Launch, Err(failure)),
        },
    };
    outcome.map_or_else(|failure| failure.report(output, operation), |()| ExitCode::SUCCESS)
}

/// A front does little with each message, and waking a second thread would take longer than that.
fn runtime_for(command: &Command) -> Builder {
    match command {
        Command::Mcp(McpAction::Connect(_) | McpAction::Serve(_)) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    }
}

fn block_on(mut builder: Builder, work: impl Future<Output = Outcome>) -> Outcome {
    let runtime =
        builder.enable_all().build().map_err(failure::local("No thread could be started."))?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not hold the exit up.
    runtime.shutdown_background();
    outcome
}
