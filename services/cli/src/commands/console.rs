//! `console`.

use outrigger_console::Token;
use outrigger_node::console::link;
use outrigger_wire::Code;
use serde_json::json;

use crate::background;
use crate::failure::{self, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

pub(super) async fn console(rotate: bool, output: Output) -> Outcome {
    background::connect(output).await?;
    let home = Home::locate()?;
    if rotate {
        Token::in_home(&home.0)
            .rotate()
            .map_err(failure::internal("The home cannot be written."))?;
        output.note("Earlier links no longer work, and pages that are open are shut out.");
    }
    let link = link(&home)?.ok_or_else(|| {
        let message = "This home serves no console: it is a `worker` or a `client`, its owner does \
                       not run, or `console` is `off` in config.toml.";
        refuse(Code::NotFound, message)
    })?;
    output.result(&json!({"url": link}), &link)
}
