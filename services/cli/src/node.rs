//! `up`, `serve`, `down` and `service`.

use outrigger_node::background::{self, Starter};
pub(crate) use outrigger_node::stop_signal;
use outrigger_node::{Progress, Ready, user_unit};
use outrigger_transport::Service;
use serde_json::json;

use crate::args::{NodeFlags, ServiceAction};
use crate::failure::Outcome;
use crate::home::Home;
use crate::output::Output;

/// Runs `services` in this process until a signal asks them to stop.
pub(crate) async fn run(services: &[Service], flags: NodeFlags, output: Output) -> Outcome {
    let report = |progress: Progress<'_>| {
        match progress {
            Progress::MeshCreated(_) if output.json => {}
            Progress::MeshCreated(home) => {
                output.note(&format!("Made a new mesh in {}.", home.0.display()));
            }
            Progress::WaitingForExecutor => {
                output.note("Waiting for `outrigger serve executor` in this home.");
            }
            Progress::Ready(ready) => print_ready(ready, output)?,
        }
        Ok(())
    };
    outrigger_node::run(Home::locate()?, services, flags.into(), report).await
}

pub(crate) async fn detach(flags: NodeFlags, output: Output) -> Outcome {
    print_ready(&background::start(&Home::locate()?, flags.into(), Starter::User).await?, output)
}

pub(crate) async fn down(output: Output) -> Outcome {
    let stopped = background::stop(&Home::locate()?).await?;
    let plain = if stopped { "The node is down." } else { "The node was not running." };
    output.result(&json!({"stopped": stopped}), plain)
}

pub(crate) async fn service(action: ServiceAction, output: Output) -> Outcome {
    let home = Home::locate()?;
    match action {
        ServiceAction::Install => {
            let unit = user_unit::install(&home.create()?, |note| output.note(note)).await?;
            let plain = format!(
                "The node runs under {}. It has no key from your environment: `outrigger secret set` gives it one.",
                unit.display()
            );
            output.result(&json!({"unit": unit.to_string_lossy()}), &plain)
        }
        ServiceAction::Uninstall => {
            let removed = user_unit::uninstall(&home).await?;
            output.result(
                &json!({"removed": removed}),
                if removed { "The unit is gone." } else { "This home has no unit." },
            )
        }
    }
}

fn print_ready(ready: &Ready, output: Output) -> Outcome {
    let Ready { machine, address, metrics, console, warnings, .. } = ready;
    if !output.json {
        for warning in warnings {
            output.note(&format!("warning: {warning}"));
        }
    }
    let mut plain =
        format!("`{machine}` is up at {address}, with metrics at http://{metrics}/metrics");
    if let Some(link) = console {
        plain += &format!("\nIts console: {link}");
    }
    output.result(&json!(ready), &plain)
}
