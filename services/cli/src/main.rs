//! The `outrigger` binary: arguments, output, and the wiring of the services.

mod args;
mod background;
mod commands;
mod config;
mod failure;
mod home;
mod node;
mod output;
mod transcript;

use std::process::ExitCode;

use outrigger_sandbox::shim;
use tokio::runtime::Builder;

use self::failure::{Failure, Outcome};
use self::output::Output;

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let first = words.next().unwrap_or_default();
    if first == shim::ARGUMENT {
        return shim::run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let (output, outcome) = if first == outrigger_tools::ARGUMENT {
        let name = words.next().unwrap_or_default().to_string_lossy().into_owned();
        let serve = async {
            outrigger_tools::serve(&name).await.map_err(failure::local("The tool stopped."))
        };
        (Output { json: false }, block_on(Builder::new_current_thread(), serve))
    } else {
        match args::parse() {
            Ok(arguments) => {
                let output = Output { json: arguments.json };
                (
                    output,
                    block_on(Builder::new_multi_thread(), commands::run(arguments.command, output)),
                )
            }
            Err(failure) => {
                (Output { json: std::env::args_os().any(|w| w == "--json") }, Err(failure))
            }
        }
    };
    outcome.map_or_else(|failure: Failure| failure.report(output), |()| ExitCode::SUCCESS)
}

fn block_on(mut builder: Builder, work: impl Future<Output = Outcome>) -> Outcome {
    let runtime =
        builder.enable_all().build().map_err(failure::local("No thread could be started."))?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not hold the exit up.
    runtime.shutdown_background();
    outcome
}
