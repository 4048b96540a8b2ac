//! What the suites share.

mod browser;
mod handoffs;
mod hosts;
mod launches;
mod link;
mod machine;
mod mcp;
mod model;
mod process;
mod recorder;
mod session;
mod site;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub(crate) use self::browser::{get, log_in};
pub(crate) use self::handoffs::Handoffs;
pub(crate) use self::hosts::{Host, Lan};
pub(crate) use self::launches::*;
pub(crate) use self::link::{Carrier, Link};
pub(crate) use self::machine::Machine;
pub(crate) use self::mcp::*;
pub(crate) use self::model::{FOR_EVER, Model, PAUSE, Reply, Request, chunk};
pub(crate) use self::process::{Ran, Running, descendants, is_alive};
pub(crate) use self::recorder::Recorder;
pub(crate) use self::session::*;
pub(crate) use self::site::Site;

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A program that `tests/run` installs.
pub(crate) fn tool(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/.tools").join(path);
    assert!(path.exists(), "{} is missing; tests/run installs it", path.display());
    path.parent().unwrap().canonicalize().unwrap().join(path.file_name().unwrap())
}

/// Waits for something that gives no event.
pub(crate) fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_true() {
        assert!(Instant::now() < deadline, "still not true: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A stream of JSON values.
pub(crate) fn values(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map(Result::unwrap).collect()
}

pub(crate) fn echo() -> Value {
    json!({"id": "echo", "provider": "echo"})
}

/// A manifest whose executor `far` is the machine called `worker`, if a component names it.
pub(crate) fn manifest(model: Value, tools: &[Value]) -> Value {
    let template = json!({"kind": "prompt", "name": "test", "model": model, "tools": tools});
    let far = json!({
        "kind": "executor",
        "id": "user-computer-profile-entity",
        "name": "far",
        "options": {"entity-id": "worker"},
    });
    let resources =
        Vec::from_iter(template.to_string().contains(r#""executor":"far""#).then_some(far));
    json!({"name": "test", "displayName": "Test", "template": template, "resources": resources})
}

/// A stdio MCP server on the worker.
pub(crate) fn server(command: &str, args: &[&str], profile: &str) -> Value {
    json!({
        "kind": "mcp",
        "serverName": "files",
        "connection": {"kind": "stdio", "command": command, "args": args},
        "executor": "far",
        "trust-profile": profile,
    })
}

/// The npm filesystem server's program.
pub(crate) fn npm_filesystem() -> String {
    tool("npm/node_modules/.bin/mcp-server-filesystem").display().to_string()
}

/// The Copilot CLI's native program.
pub(crate) fn copilot_cli() -> PathBuf {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    tool(&format!("npm/node_modules/@github/copilot-linux-{arch}/copilot"))
}

/// Asserts that `error` has the five members and no other, and gives its correlation id.
pub(crate) fn assert_error<'a>(error: &'a Value, code: &str, operation: &str) -> &'a str {
    let members: Vec<_> = error.as_object().unwrap().keys().collect();
    assert_eq!(members, ["code", "operation", "retryable", "message", "correlationId"]);
    assert_eq!(
        (error["code"].as_str(), error["operation"].as_str()),
        (Some(code), Some(operation)),
        "{error}"
    );
    error["correlationId"].as_str().unwrap()
}

/// The source of an MCP server that misbehaves on request.
pub(crate) const SERVER: &str = include_str!("server.py");

/// That server, as a tool on the machine that the session is made from.
pub(crate) fn fixture(laptop: &Machine) -> Value {
    laptop.write("work/server.py", SERVER);
    json!({"kind": "mcp", "serverName": "odd", "connection": {"endpoint": "stdio://python3?arg=server.py"}})
}

/// A connection to that server which needs no file. Its `about` gives its pid, `args` and `$KEY`.
pub(crate) fn teller(args: &[&str], key: &str) -> Value {
    let args = [&["-c", SERVER], args].concat();
    json!({"kind": "stdio", "command": "python3", "args": args, "env": {"KEY": key}})
}

pub(crate) const ABOUT: &str = "/tool about {}";

/// A picture of noise, which does not compress. Its format is that of the file's ending.
pub(crate) fn picture(machine: &Machine, path: &str, side: u32) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let pixels =
        image::RgbImage::from_fn(side, side, |_, _| image::Rgb([(); 3].map(|()| random.u8(..))));
    pixels.save(machine.path(path)).unwrap();
    machine.text_path(path)
}

/// The message that makes `echo` run a command.
pub(crate) fn shell_call(command: &str) -> String {
    format!("/tool shell {}", json!({"command": command}))
}
