//! The manual's examples, run as they are written.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Runs the shell blocks under a heading of `docs/api.md`, in a folder that looks like a checkout.
fn run_section(heading: &str) -> Ran {
    let page = include_str!("../../docs/api.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let script: String =
        section.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();

    let laptop = Machine::founder();
    for folder in ["docs", "proto"] {
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
        std::os::unix::fs::symlink(original, laptop.path("work").join(folder)).unwrap();
    }
    let binary = Path::new(env!("CARGO_BIN_EXE_outrigger")).parent().unwrap().into();
    let path = std::env::join_paths([
        binary,
        tool("python/bin"),
        tool("conda/bin"),
        "/usr/bin".into(),
        "/bin".into(),
    ]);
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", &script]).current_dir(laptop.path("work"));
    shell.env_clear().env("PATH", path.unwrap()).env("OUTRIGGER_HOME", laptop.path("home"));
    Running::start(&mut shell).wait().ok()
}

#[test]
fn the_grpcurl_walk_through_works() {
    let printed = values(&run_section("A session from grpcurl").stdout);
    assert_eq!(printed[0], "one two three");
    assert_eq!(printed[1]["applied"], printed[2]["duplicate"]);
    let deltas: Vec<_> =
        printed.iter().filter_map(|shown| shown["streamingUpdated"]["text"].as_str()).collect();
    assert_eq!(deltas, ["four ", "five"]);
    assert_eq!(printed[printed.len() - 2..], ["four five", "four five"]);
}

#[test]
fn the_python_client_works() {
    assert_eq!(run_section("A session from Python").stdout, "Hello from Python\n");
}
