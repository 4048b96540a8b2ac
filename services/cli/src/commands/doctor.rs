//! `doctor`.

use outrigger_node::doctor::{self, Check, Status};
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::output::Output;

pub(super) async fn doctor(output: Output) -> Outcome {
    let checks = doctor::checks(super::repair::describe).await?;
    let lines: Vec<_> = checks.iter().map(Check::to_string).collect();
    output.result(&json!(checks), &lines.join("\n"))?;
    let is_sound = checks.iter().all(|check| check.status != Status::Failed);
    if is_sound { Ok(()) } else { Err(Failure::Reported) }
}
