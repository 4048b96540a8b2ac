//! Real servers, contained on another machine, driven by the MCP Inspector through `mcp connect`.

use serde_json::{Value, json};

use crate::support::*;

struct Bench(Machine, Machine);

impl Bench {
    fn new(connection: impl FnOnce(&Machine) -> Value) -> Self {
        let (laptop, worker) = Machine::pair();
        worker.add_server("real", connection(&worker), "workspace");
        let args = ["mcp", "connect", "real", "--on", "worker", "--cwd", &worker.text_path("work")];
        let entry = json!({"command": env!("CARGO_BIN_EXE_outrigger"), "args": args, "env": {"OUTRIGGER_HOME": laptop.path("home")}});
        laptop.write("client.json", json!({"mcpServers": {"real": entry}}));
        Self(laptop, worker)
    }

    fn call(&self, tool: &str, arguments: &[&str]) -> String {
        let config = self.0.text_path("client.json");
        let start = [
            "--cli",
            "--config",
            &config,
            "--server",
            "real",
            "--method",
            "tools/call",
            "--tool-name",
            tool,
        ];
        let arguments = arguments.iter().flat_map(|it| ["--tool-arg", it]);
        let ran = self
            .0
            .npm("mcp-inspector", &start.into_iter().chain(arguments).collect::<Vec<_>>())
            .wait();
        assert_eq!(
            self.1.audited("launched").pop().unwrap_or_else(|| panic!("{ran:#?}"))["backend"],
            "mxc"
        );
        ran.stdout + &ran.stderr
    }

    #[track_caller]
    fn gives(&self, tool: &str, arguments: &[&str], expected: &str) {
        let said = self.call(tool, arguments);
        assert!(said.contains(expected), "{said}");
    }
}

fn npm(name: &str, args: &[&str]) -> Value {
    stdio(tool(&format!("npm/node_modules/.bin/mcp-server-{name}")), args)
}

#[test]
fn everything() {
    Bench::new(|_| npm("everything", &["stdio"])).gives("get-sum", &["a=2", "b=40"], "42");
}

#[test]
fn filesystem() {
    let bench = Bench::new(|_| npm("filesystem", &["."]));
    let note = format!("path={}", bench.1.text_path("work/note"));
    bench.gives("write_file", &[&note, "content=High tide"], "Successfully");
    bench.gives("read_text_file", &[&note], "High tide");
    assert_eq!(bench.1.read("work/note"), "High tide");
}

#[test]
fn memory() {
    let bench = Bench::new(|worker| {
        let mut connection = npm("memory", &[]);
        connection["env"] = json!({"MEMORY_FILE_PATH": worker.path("work/memory.jsonl")});
        connection
    });
    bench.call(
        "create_entities",
        &[r#"entities=[{"name":"tide","entityType":"fact","observations":["high at two"]}]"#],
    );
    bench.gives("read_graph", &[], "high at two");
}

#[test]
fn git() {
    let bench = Bench::new(|_| stdio(tool("servers/bin/mcp-server-git"), &[]));
    bench.1.exec("unconfined", "git init -q && git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m Launch").ok();
    bench.gives("git_log", &[&format!("repo_path={}", bench.1.text_path("work"))], "Launch");
}

#[test]
fn time() {
    let bench = Bench::new(|_| stdio(tool("servers/bin/mcp-server-time"), &[]));
    bench.gives(
        "convert_time",
        &["source_timezone=UTC", "time=12:00", "target_timezone=Asia/Tokyo"],
        "21:00",
    );
}
