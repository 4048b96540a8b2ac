//! The fuzz targets, of which `FUZZ_TARGET` names one. `tests/fuzz/run` builds and runs them.
//!
//! A parser that is private to its crate is compiled in from its source, so that no crate exports
//! anything for this.

#![cfg_attr(feature = "engine", no_main)]
#![expect(clippy::unwrap_used, clippy::panic, reason = "a panic is how a target reports a find")]
#![expect(dead_code, unreachable_pub, reason = "only the parsers of the borrowed files are used")]

#[path = "../../shared/sandbox/src/control.rs"]
mod control;
#[path = "../../services/executor/src/egress/dial.rs"]
mod dial;
#[path = "../../shared/store/src/embedded/entry.rs"]
mod entry;
#[path = "../../shared/sandbox/src/grant.rs"]
mod grant;
#[path = "../../services/relay/src/guard.rs"]
mod guard;
#[path = "../../shared/sandbox/src/handoff.rs"]
mod handoff;
#[path = "../../services/relay/src/headers.rs"]
mod headers;
#[path = "../../services/relay/src/message.rs"]
mod message;
#[path = "../../shared/sandbox/src/scratch.rs"]
mod scratch;
#[path = "../../services/owner/src/rules/shell.rs"]
mod shell;
#[path = "../../services/mesh/src/token.rs"]
mod token;

#[path = "../../shared/project/src"]
mod project {
    pub(crate) mod checkout;
    pub(crate) mod failure;
    pub(crate) mod folder;
    pub(crate) mod git;
    pub(crate) mod object;
    pub(crate) mod private;
    pub(crate) mod scan;
    pub(crate) mod store;
    pub(crate) mod threads;
}

// What an entry names of the rest of its crate. So it has only one kind.
mod batch {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) enum Kind {
        Head = b'h' as isize,
    }

    impl Kind {
        pub(crate) fn of(letter: i64) -> Result<Self, ()> {
            Some(Self::Head).filter(|kind| *kind as i64 == letter).ok_or(())
        }
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct Key {
        pub(crate) session: outrigger_wire::SessionId,
        pub(crate) kind: Kind,
        pub(crate) number: u64,
    }
}

// What the handoff names of the rest of its crate. So its `interior` is read as any JSON.
mod backend {
    pub(crate) mod interior {
        pub(crate) type MxcLayout = serde_json::Value;
    }
}

mod targets {
    pub(crate) mod entries;
    pub(crate) mod handoff;
    pub(crate) mod invitation;
    pub(crate) mod manifest;
    pub(crate) mod mcp;
    pub(crate) mod proxy;
    pub(crate) mod pull;
    pub(crate) mod rules;
    pub(crate) mod stdio;
}

use std::sync::LazyLock;

use outrigger_sandbox::TerminalRequest;
use project::failure::{Failure, Result};
use project::{folder, git, object, private, scan, store, threads};
use scratch::Scratch;

static CHECK: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
        "entries" => targets::entries::check,
        "handoff" => targets::handoff::check,
        "invitation" => targets::invitation::check,
        "manifest" => targets::manifest::check,
        "mcp" => targets::mcp::check,
        "proxy" => targets::proxy::check,
        "pull" => targets::pull::check,
        "rules" => targets::rules::check,
        "stdio" => targets::stdio::check,
        other => panic!("`{other}` is not a target"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));

/// Without the engine, it checks the files that it is given.
#[cfg(not(feature = "engine"))]
fn main() {
    std::env::args_os().skip(1).for_each(|path| CHECK(&std::fs::read(path).unwrap()));
}
