//! `doctor`.

mod copilot;
mod store;

use outrigger_sandbox::Backend;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::Output;

pub(super) async fn doctor(output: Output) -> Outcome {
    let (home, sandbox) = super::exec::sandbox("doctor").await?;
    let has_any = !sandbox.working().is_empty();
    let check = |backend: Backend| {
        let broken = sandbox.broken().iter().find(|(broken, _)| *broken == backend);
        let (detail, remedy) = match broken {
            _ if sandbox.working().contains(&backend) => ("It launched a confined process.", None),
            Some((_, cause)) => (cause.as_str(), Some(backend.needs())),
            None => ("It is switched off.", Some("Add it to `[sandbox] backends` in config.toml.")),
        };
        let status = remedy.map_or("ok", |_| if has_any { "warning" } else { "failed" });
        json!({"check": format!("sandbox/{}", backend.name()), "status": status, "detail": detail, "remedy": remedy})
    };
    let mut checks =
        vec![check(Backend::Mxc), check(Backend::Landlock), copilot::check(&sandbox).await];
    checks.extend(store::check(&home).await);
    let lines = checks.iter().map(|check| {
        let text = |member| check.get(member).and_then(Value::as_str).unwrap_or_default();
        let remedy =
            check["remedy"].as_str().map(|it| format!("\n{:9}{it}", "")).unwrap_or_default();
        format!("{:9}{}: {}{remedy}", text("status"), text("check"), text("detail"))
    });
    let plain = lines.collect::<Vec<_>>().join("\n");
    output.result(&checks.into(), &plain)?;
    has_any.then_some(()).ok_or(Failure::Reported)
}
