//! Catalog servers, and clients of the two fronts.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{Machine, Running, tool, values};

pub(crate) const MODERN: &str = "2026-07-28";

fn support(file: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/e2e/support");
    folder.canonicalize().unwrap().join(file).display().to_string()
}

/// Starts one of this folder's Python servers, and gives the URL that it prints.
pub(crate) fn listening(file: &str, args: &[&str]) -> (Running, String) {
    let mut command = Command::new(tool("servers/bin/python"));
    let mut server = Running::start(command.arg("-B").arg(support(file)).args(args));
    let url = server.line();
    (server, url)
}

pub(crate) fn stdio(command: impl AsRef<Path>, args: &[&str]) -> Value {
    json!({"kind": "stdio", "command": command.as_ref(), "args": args})
}

/// A server that gives each request back as it came, in its answer.
pub(crate) fn mirror() -> Value {
    stdio("python3", &["-c", include_str!("mirror.py")])
}

pub(crate) fn initialize() -> Value {
    let capabilities = json!({"sampling": {}, "elicitation": {}});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}});
    json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
}

pub(crate) fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

/// The same, in the era with no sessions.
pub(crate) fn modern(id: impl Into<Value>, method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    request(id, method, params)
}

impl Machine {
    /// An entry of this machine's catalog.
    pub(crate) fn add_server(&self, name: &str, connection: Value, profile: &str) {
        let entry = json!({"serverName": name, "connection": connection, "trust-profile": profile});
        self.write(&format!("home/catalog/{name}.json"), entry);
    }

    /// The conformance fixture as the entry `fixture`, which can read only its own source.
    pub(crate) fn add_fixture(&self) {
        let source = support("conformance");
        let profile = json!({"filesystem-paths": [{"source-path": source, "access-mode": "read-only"}], "network-capabilities": []});
        self.write("home/catalog/source.json", profile);
        self.add_server(
            "fixture",
            stdio(tool("servers/bin/python"), &["-B", &source, "stdio"]),
            "source",
        );
    }

    pub(crate) fn connect(&self, flags: &[&str]) -> Running {
        self.start(&[&["mcp", "connect"], flags].concat())
    }

    /// `mcp serve` on a free port, and its URL.
    pub(crate) fn serve(&self, flags: &[&str]) -> (Running, String) {
        let auth = Vec::from_iter((!flags.contains(&"--token-secret")).then_some("--no-auth"));
        let mut front = self.start(
            &[&["mcp", "serve", "--json", "--listen", "127.0.0.1:0"], &auth[..], flags].concat(),
        );
        let url = values(&front.line())[0]["url"].as_str().unwrap().into();
        (front, url)
    }

    /// Runs one of the programs from npm, with this machine's variables.
    pub(crate) fn npm(&self, program: &str, args: &[&str]) -> Running {
        let own = self.command(&[]);
        let mut command = Command::new(tool(&format!("npm/node_modules/.bin/{program}")));
        command.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // Or the Inspector would look for the desktop's key ring.
        command.env("MCP_INSPECTOR_SECRET_STORE", "memory");
        Running::start(command.args(args).current_dir(self.path("work")))
    }
}

impl Running {
    /// Sends a message on standard input, and gives the next that comes.
    #[track_caller]
    pub(crate) fn ask(&mut self, message: &Value) -> Value {
        self.write(&format!("{message}\n"));
        self.message()
    }

    #[track_caller]
    pub(crate) fn message(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    #[track_caller]
    pub(crate) fn greeted(mut self) -> Self {
        let answer = self.ask(&initialize());
        assert!(answer["result"].is_object(), "{answer}");
        self.write("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        self
    }
}
