//! `takeover`.

use outrigger_wire::Code;

use crate::args::Takeover;
use crate::failure::{Outcome, refuse};
use crate::output::Output;

pub(super) async fn takeover(_: Takeover, _: Output) -> Outcome {
    Err(refuse(Code::Unsupported, "This version has no `takeover`."))
}
