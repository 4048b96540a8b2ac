//! The prompt of a one-turn `run`: the text of `-p`, and then what is piped in.

use std::io::IsTerminal;
use std::time::Duration;

use outrigger_wire::{Code, limits};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::args::Run;
use crate::failure::{self, Outcome, refuse};
use crate::output::Output;

/// Many programs leave their child a pipe that they never write to or close.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(3);

/// There is no prompt if the flags ask for a conversation.
pub(super) async fn read(flags: &Run, output: Output) -> Outcome<Option<String>> {
    let blank = |what| Err(refuse(Code::InvalidRequest, format!("The prompt is blank. {what}")));
    match &flags.prompt {
        Some(prompt) if prompt.trim().is_empty() => return blank("Give `-p` some text."),
        None if !flags.stdin => return Ok(None),
        _ => {}
    }
    let piped =
        Some(standard_input(flags.stdin, output).await?).filter(|text| !text.trim().is_empty());
    let prompt = Vec::from_iter(flags.prompt.clone().into_iter().chain(piped)).join("\n\n");
    if prompt.is_empty() {
        return blank("Nothing came on standard input.");
    }
    if prompt.len() > limits::ITEM_BYTES {
        return Err(too_large());
    }
    Ok(Some(prompt))
}

fn too_large() -> failure::Failure {
    let message = "The prompt, with standard input, is over the limit of 1 MiB. Save the input in a file, and name that in the prompt.";
    refuse(Code::LimitExceeded, message)
}

async fn standard_input(must_wait: bool, output: Output) -> Outcome<String> {
    let unreadable = || failure::internal("Standard input cannot be read.");
    let mut input = BufReader::new(tokio::io::stdin());
    if !must_wait {
        if std::io::stdin().is_terminal() {
            return Ok(String::new());
        }
        let Ok(first) = tokio::time::timeout(FIRST_BYTE_TIMEOUT, input.fill_buf()).await else {
            output.note(
                "warning: nothing came on standard input in 3 s, so the prompt goes without it. \
                 `--stdin` waits for it, and `</dev/null` skips the wait.",
            );
            return Ok(String::new());
        };
        first.map_err(unreadable())?;
    }
    let mut bytes = Vec::new();
    let mut limited = input.take(limits::ITEM_BYTES as u64 + 1);
    let mut read = std::pin::pin!(limited.read_to_end(&mut bytes));
    let ended = match tokio::time::timeout(limits::WAIT_INTERVAL, &mut read).await {
        Ok(ended) => ended,
        Err(_) => {
            output.note("Waiting for standard input to end.");
            read.await
        }
    };
    if ended.map_err(unreadable())? > limits::ITEM_BYTES {
        return Err(too_large());
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        refuse(
            Code::InvalidRequest,
            format!(
                "Standard input is not UTF-8, from byte {at} on. Convert it, such as with `iconv`."
            ),
        )
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
