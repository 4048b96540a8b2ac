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
use outrigger_sandbox::{heap, shim};
use outrigger_wire::Operation;
use tokio::runtime::Builder;

use self::args::{Arguments, Command, McpAction};
use self::failure::Outcome;
use self::output::Output;

fn main() -> ExitCode {
    let argv: Vec<_> = std::env::args_os().skip(1).collect();
    if let Some(ran) = shim::run(&argv) {
        return ran.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let mut own_args = argv.iter().take_while(|arg| *arg != "--");
    let mut output = Output { json: own_args.any(|arg| arg == "--json") };
    let (operation, outcome) = match &argv[..] {
        [first, rest @ ..] if first == outrigger_tools::ARGUMENT => {
            let rest: Vec<_> = rest.iter().map(|arg| arg.to_string_lossy().into()).collect();
            let serve =
                outrigger_tools::serve(&rest).map_err(failure::internal("The tool stopped."));
            (Operation::Tool, block_on(Builder::new_current_thread(), serve))
        }
        _ => match args::parse() {
            Ok(Arguments { json, command }) => {
                output.json = json;
                let run = |command| block_on(runtime_for(&command), commands::run(command, output));
                (command.operation(), telemetry::traced(command, &argv, output, run))
            }
            Err(failure) => (Operation::Launch, Err(failure)),
        },
    };
    outcome.map_or_else(|failure| failure.report(output, operation), |()| ExitCode::SUCCESS)
}

/// An MCP proxy gets one thread, since waking a second would take longer than handling a message.
fn runtime_for(command: &Command) -> Builder {
    match command {
        Command::Mcp(McpAction::Connect(_) | McpAction::Serve(_)) => Builder::new_current_thread(),
        _ => {
            heap::limit_arenas();
            Builder::new_multi_thread()
        }
    }
}

fn block_on(mut builder: Builder, work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = builder
        .enable_all()
        .build()
        .map_err(failure::internal("The async runtime could not be started."))?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not hold the exit up.
    runtime.shutdown_background();
    outcome
}
