//! The MCP server behind every gateway. It does next to nothing, so that the gateway is what shows.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::Result;
use serde_json::{Value, json};

/// The argument that makes this program the server.
pub(crate) const ARGUMENT: &str = "echo-server";
pub(super) const REVISION: &str = "2025-06-18";

/// Its tool `echo` gives `text`, `times` times over.
pub(crate) fn serve() -> Result<()> {
    let (mut input, mut output) = (BufReader::new(io::stdin()), BufWriter::new(io::stdout()));
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        let request: Value = serde_json::from_str(&std::mem::take(&mut line))?;
        if let Some(id) = request.get("id") {
            let answer = json!({"jsonrpc": "2.0", "id": id, "result": result(&request)});
            output.write_all(format!("{answer}\n").as_bytes())?;
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}

fn result(request: &Value) -> Value {
    let arguments = &request["params"]["arguments"];
    match request["method"].as_str().unwrap_or_default() {
        "initialize" => json!({
            "protocolVersion": REVISION,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        "tools/list" => json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}),
        "tools/call" => {
            let times = arguments["times"].as_u64().unwrap_or_default() as usize;
            let text = arguments["text"].as_str().unwrap_or_default().repeat(times);
            json!({"content": [{"type": "text", "text": text}]})
        }
        _ => json!({}),
    }
}
