//! A real model behind real servers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn is_healthy(address: &str) -> std::io::Result<bool> {
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    socket.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut answer)?;
    Ok(answer.contains("200 OK"))
}

#[test]
#[ignore = "needs a download; `tests/run model` runs it"]
fn an_answer_streams_from_llama_cpp_through_the_worker() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut llama = Command::new(tool("llama/bin/llama-server"));
    llama.arg("--model").arg(tool("model/model.gguf"));
    llama.args([
        "--host",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
        "--offline",
        "--ctx-size",
        "1024",
    ]);
    let _llama = Running::start(&mut llama);
    eventually("llama.cpp is up", || is_healthy(&address.to_string()).unwrap_or(false));

    assert_answers(&json!({
        "id": "SmolLM2-135M-Instruct",
        "provider": "openai",
        "connection": {"kind": "Anonymous", "endpoint": format!("http://{address}/v1")},
        "options": {"temperature": 0, "maxOutputTokens": 60, "executor": "far"},
    }));
}

#[test]
#[ignore = "needs a download; `tests/run model` runs it"]
fn an_answer_streams_from_ollama_which_takes_its_own_options() {
    let (address, home) =
        (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(), Machine::new());
    let ollama = |args: &[&str]| {
        let mut command = Command::new(tool("ollama/bin/ollama"));
        command
            .args(args)
            .env_clear()
            .env("HOME", home.path(""))
            .env("OLLAMA_HOST", address.to_string());
        Running::start(command.env("OLLAMA_NO_CLOUD", "1"))
    };
    let mut server = ollama(&["serve"]);
    eventually("Ollama is up", || TcpStream::connect(address).is_ok());
    let recipe = home.write("Modelfile", format!("FROM {}", tool("model/model.gguf").display()));
    ollama(&["create", "small", "--file", &recipe]).wait().ok();

    assert_answers(&json!({
        "id": "small",
        "provider": "ollama",
        "connection": {"endpoint": format!("http://{address}")},
        "options": {"temperature": 0, "topK": 1, "maxOutputTokens": 8, "executor": "far", "additionalProperties": {"num_ctx": 1280, "keep_alive": -1, "thinking": false}},
    }));
    let loaded = ollama(&["ps"]).wait().ok().stdout;
    // Killing it would leave its runner behind.
    server.signal(rustix::process::Signal::TERM);
    server.wait();
    assert!(loaded.contains("1280") && loaded.contains("Forever"), "{loaded}");
}

#[expect(clippy::print_stdout, reason = "the answer is for whoever runs this suite")]
fn assert_answers(model: &Value) {
    let (laptop, _worker) = Machine::pair();
    let ran = laptop
        .run_agent(
            &manifest(model.clone(), &[]),
            &["--json", "-p", "What is the capital of France?"],
        )
        .ok();

    let (deltas, turn) = (ran.frames("streamingUpdated"), ran.frames("turnCompleted").remove(0));
    let text: String = deltas.iter().map(|delta| delta["text"].as_str().unwrap()).collect();
    println!("{} deltas, usage {}: {text}", deltas.len(), turn["usage"]);
    assert!(deltas.len() > 1 && text.contains("Paris"));
    assert_eq!(turn["finalText"], text);
    assert!(turn["usage"]["outputTokens"].is_string());
}
