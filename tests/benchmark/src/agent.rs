//! A real ACP agent, opencode: contained on the worker, and driven directly.

use anyhow::{Result, ensure};
use outrigger_client::Client;
use outrigger_client::v1::AttachIntent;
use serde_json::{Value, json};

use crate::mesh::Mesh;
use crate::model::{Model, Pace};
use crate::process::Process;
use crate::report::Target::AtMost;
use crate::report::{Samples, compare};
use crate::repository::Project;
use crate::sessions::Heard;
use crate::sessions::opencode::OpenCode;
use crate::sessions::outrigger::converse;

const TURNS: usize = 21;

/// Sends a request, and hands over the agent's text until its result comes.
async fn ask(agent: &mut Process, method: &str, params: Value, heard: &mut Heard) -> Result<Value> {
    agent
        .send(&json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}))
        .await?;
    loop {
        let mut message = agent.receive().await?;
        let update = &message["params"]["update"];
        if update["sessionUpdate"] == "agent_message_chunk" {
            heard.delta(update["content"]["text"].as_str().unwrap_or_default());
        } else if message["id"] == method {
            ensure!(message["error"].is_null(), "opencode: {message}");
            return Ok(message["result"].take());
        }
    }
}

pub(crate) async fn run() -> Result<()> {
    let (model, project) = (Model::start(Pace::INSTANT)?, Project::small().await?);
    let (mesh, folder) = (Mesh::start("").await?, project.top().display().to_string());
    let run = ["run", "opencode", "--model", "bench", "--model-on", "worker", "--detach", "--yes"];
    let id = [&run[..], &["--endpoint", &model.url, "--cwd", &folder]].concat();
    let id = mesh.laptop.run(&id).await?;
    let client = Client::new(&mesh.laptop.identity().await?)?;
    let mut viewer = client.attach(id.trim(), AttachIntent::Attach).await?;

    // Ours sets this too, since it takes checkpoints itself.
    let opencode = OpenCode::new(&model, Some(&project.top()))?.without_snapshots();
    let mut agent = Process::start(&mut opencode.command(&["acp"])?)?;
    let nothing = &mut Heard::asking_for(0);
    ask(&mut agent, "initialize", json!({"protocolVersion": 1}), nothing).await?;
    let new = json!({"cwd": folder, "mcpServers": []});
    let session = ask(&mut agent, "session/new", new, nothing).await?["sessionId"].take();

    let turns: [(_, fn() -> Heard); 2] = [
        ("An ACP agent's turn of 200 deltas, ms", || Heard::asking_for(200)),
        ("An ACP agent's turn of 6 calls, ms", || Heard::making_calls(6)),
    ];
    for (work, turn) in turns {
        let (mut ours, mut direct) = <(Samples, Samples)>::default();
        for _ in 0..TURNS {
            ours.time(converse(&mut viewer, turn())).await?;
            let mut heard = turn();
            let prompt = [json!({"type": "text", "text": heard.prompt()})];
            let params = json!({"sessionId": session, "prompt": prompt});
            direct.time(ask(&mut agent, "session/prompt", params, &mut heard)).await?;
            heard.check()?;
        }
        compare(work, AtMost(1.1), [("outrigger", ours.median()), ("directly", direct.median())]);
    }
    Ok(())
}
