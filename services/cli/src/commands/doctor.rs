//! `doctor`.

mod copilot;
mod mesh;
mod store;

use outrigger_sandbox::Backend;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::Output;

pub(super) async fn doctor(output: Output) -> Outcome {
    let (home, sandbox) = super::exec::sandbox("doctor").await?;
    // A client launches nothing.
    let is_enough = !sandbox.working().is_empty() || home.identity().is_ok_and(|it| it.is_client());
    let check = |backend: Backend| {
        let broken = sandbox.broken().iter().find(|(broken, _)| *broken == backend);
        let (detail, remedy) = match broken {
            _ if sandbox.working().contains(&backend) => ("It launched a confined process.", None),
            Some((_, cause)) => (cause.as_str(), Some(backend.needs())),
            None => ("It is switched off.", Some("Add it to `[sandbox] backends` in config.toml.")),
        };
        let status = remedy.map_or("ok", |_| if is_enough { "warning" } else { "failed" });
        json!({"check": format!("sandbox/{}", backend.name()), "status": status, "detail": detail, "remedy": remedy})
    };
    let mut checks =
        vec![check(Backend::Mxc), check(Backend::Landlock), copilot::check(&sandbox).await];
    checks.extend(mesh::checks(&home).await?);
    checks.extend(store::check(&home).await);
    let lines = checks.iter().map(|check| {
        let text = |member| check.get(member).and_then(Value::as_str).unwrap_or_default();
        let remedy =
            check["remedy"].as_str().map(|it| format!("\n{:9}{it}", "")).unwrap_or_default();
        format!("{:9}{}: {}{remedy}", text("status"), text("check"), text("detail"))
    });
    let plain = lines.collect::<Vec<_>>().join("\n");
    let is_sound = checks.iter().all(|check| check["status"] != "failed");
    output.result(&checks.into(), &plain)?;
    is_sound.then_some(()).ok_or(Failure::Reported)
}
