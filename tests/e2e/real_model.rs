//! The main job on a real model, behind real servers.
//!
//! The model gets a chat template with a place for tools, and a temperature of 0. No call is forced.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

fn template(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/model").join(name)
}

fn is_healthy(address: SocketAddr) -> std::io::Result<bool> {
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    socket.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut answer)?;
    Ok(answer.contains("200 OK"))
}

#[test]
#[ignore = "needs a download; `tests/run model` runs it"]
fn a_model_in_llama_cpp_reads_a_file_on_another_machine() {
    let address = free_address();
    let mut llama = Command::new(tool("llama/bin/llama-server"));
    llama.arg("--model").arg(tool("model/model.gguf"));
    llama.arg("--chat-template-file").arg(template("tools.jinja"));
    llama.args(["--host", "127.0.0.1", "--port", &address.port().to_string(), "--offline"]);
    let _llama = Running::start(llama.args(["--ctx-size", "2048", "--alias", "small"]));
    eventually("llama.cpp is up", || is_healthy(address).unwrap_or(false));

    does_the_job("openai", &format!("http://{address}/v1"), &json!({}));
}

#[test]
#[ignore = "needs a download; `tests/run model` runs it"]
fn a_model_in_ollama_reads_a_file_on_another_machine() {
    let (address, home) = (free_address(), Machine::new());
    let ollama = |args: &[&str]| {
        let mut command = Command::new(tool("ollama/bin/ollama"));
        command.args(args).env_clear().env("HOME", home.path(""));
        Running::start(command.env("OLLAMA_HOST", address.to_string()).env("OLLAMA_NO_CLOUD", "1"))
    };
    let _server = Terminated(ollama(&["serve"]));
    eventually("Ollama is up", || TcpStream::connect(address).is_ok());
    let template = std::fs::read_to_string(template("tools.gotmpl")).unwrap();
    let recipe =
        format!("FROM {}\nTEMPLATE \"\"\"{template}\"\"\"", tool("model/model.gguf").display());
    ollama(&["create", "small", "--file", &home.write("Modelfile", recipe)]).wait().ok();

    let endpoint = format!("http://{address}");
    let laptop = does_the_job("ollama", &endpoint, &json!({"keep_alive": -1}));
    let loaded = ollama(&["ps"]).wait().ok().stdout;
    assert!(loaded.contains("8192") && loaded.contains("Forever"), "{loaded}");

    // Left to itself, Ollama would cut this prompt and answer what is left.
    let options = json!({"additionalProperties": {"num_ctx": 512}});
    let model = json!({"id": "small", "provider": "ollama", "connection": {"endpoint": endpoint}, "options": options});
    laptop
        .run_agent(&manifest(model, &[]), &["-p", &"1 2 3 ".repeat(200)])
        .fails(&["does not fit"]);
    laptop
        .run(&["run", "--model", "ollama/absent", "--endpoint", &endpoint, "-p", "Hi"])
        .fails(&["does not know the model"]);
}

/// Killing Ollama would leave its runner behind.
struct Terminated(Running);

impl Drop for Terminated {
    fn drop(&mut self) {
        self.0.signal(rustix::process::Signal::TERM);
        self.0.wait();
    }
}

/// The model answers from a small file on a worker, and then finishes a turn with one that is far
/// larger than its window.
#[expect(clippy::print_stdout, reason = "the answers are for whoever runs this suite")]
fn does_the_job(provider: &str, endpoint: &str, own_options: &Value) -> Machine {
    let (laptop, worker) = Machine::pair();
    let listed = laptop.run(&["models", provider, "--endpoint", endpoint]).ok().stdout;
    assert!(listed.contains(&format!("{provider}/small")), "{listed}");
    let options = json!({"temperature": 0, "additionalProperties": own_options});
    let model = json!({"id": "small", "provider": provider, "connection": {"endpoint": endpoint}, "options": options});
    let files = json!({"kind": "filesystem", "executor": "far", "allowedTools": ["read_file", "list_directory"]});
    let agent = manifest(model, &[files]);

    let read = |file: &str| {
        worker.write("work/door.txt", file);
        let prompt = "Read the file whose path is \"door.txt\". What is the code of the door?";
        let flags = ["--cwd", &worker.text_path("work"), "--json", "-p", prompt];
        let ran = laptop.run_agent(&agent, &flags).ok();
        let turn = ran.frames("turnCompleted").remove(0);
        println!("{provider}, {} bytes: {} {}", file.len(), turn["finalText"], turn["usage"]);
        let mut items = ran.frames("historyAppended").into_iter();
        let result = items.find(|it| it["role"] == "ROLE_TOOL").unwrap();
        assert_eq!(result["parts"][0]["toolResult"]["content"][0]["text"], file);
        assert_eq!(result["machineId"], worker.ready["machineId"]);
        assert!(ran.stdout.contains("CONTAINMENT_KIND_CONTAINED"));
        turn["finalText"].as_str().unwrap().to_owned()
    };
    let code = fastrand::u32(100_000..1_000_000).to_string();
    assert!(read(&format!("The code of the door is {code}.\n")).contains(&code));
    read(&"This line of the file is of no interest.\n".repeat(1500));
    laptop
}
