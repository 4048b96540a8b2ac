//! `secret`. It needs no node: each use reads the files.

use std::io::{self, IsTerminal, Read};

use outrigger_catalog::Secrets;
use outrigger_wire::Code;
use serde_json::json;

use crate::args::SecretAction;
use crate::failure::{Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

pub(super) fn run(action: SecretAction, output: Output) -> Outcome {
    let home = Home::locate()?;
    let secrets = Secrets::in_home(&home.0);
    match action {
        SecretAction::Set { name } => {
            let value = read_value().map_err(|_| {
                refuse(
                    Code::InvalidRequest,
                    "The value cannot be read as UTF-8 text of at most 64 KiB.",
                )
            })?;
            home.create()?;
            secrets
                .set(&name, value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
                .map_err(Failure::Local)?;
            output.result(
                &json!({"name": name}),
                &format!("Stored. Refer to it as ${{SECRET:{name}}}."),
            )
        }
        SecretAction::List => {
            let names = secrets.names().map_err(Failure::Local)?;
            output.table(
                names.iter().map(|name| json!({"name": name})).collect(),
                &[("NAME", "name")],
            )
        }
        SecretAction::Remove { name } => {
            if !secrets.remove(&name).map_err(Failure::Local)? {
                let message = format!(
                    "There is no secret `{name}`. `outrigger secret list` shows the names."
                );
                return Err(refuse(Code::NotFound, message));
            }
            output.result(&json!({"name": name}), "Removed.")
        }
    }
}

fn read_value() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password("Value: ");
    }
    io::read_to_string(io::stdin().take(2 * Secrets::VALUE_BYTES as u64))
}
