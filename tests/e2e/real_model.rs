//! A real model behind a real OpenAI-compatible server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;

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

    let (laptop, _worker) = Machine::pair();
    let model = json!({
        "id": "SmolLM2-135M-Instruct",
        "provider": "openai",
        "connection": {"kind": "Anonymous", "endpoint": format!("http://{address}/v1")},
        "options": {"temperature": 0, "maxOutputTokens": 60, "executor": "far"},
    });
    let ran = laptop
        .run_agent(&manifest(model, &[]), &["--json", "-p", "What is the capital of France?"])
        .ok();

    let (deltas, turn) = (ran.frames("streamingUpdated"), ran.frames("turnCompleted").remove(0));
    let text: String = deltas.iter().map(|delta| delta["text"].as_str().unwrap()).collect();
    println!("{} deltas, usage {}: {text}", deltas.len(), turn["usage"]);
    assert!(deltas.len() > 1 && text.contains("Paris"));
    assert_eq!(turn["finalText"], text);
    assert!(turn["usage"]["outputTokens"].is_string());
}
