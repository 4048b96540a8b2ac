//! The four real agents: their programs, and the scripted model that each talks to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::providers::apis::{anthropic, gemini, responses};
use crate::support::*;

pub(crate) const KEY: &str = "sk-real-7f3a9c1e5b";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// One step of the model.
pub(crate) enum Step {
    Call(&'static str, Value),
    Say(&'static str),
}

impl Agent {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Puts the agents' programs on the `PATH` of a machine that is not up yet.
    pub(crate) fn install(machine: &mut Machine) {
        Self::link_all(&machine.path("bin"));
        machine.search_first(&machine.path("bin"));
    }

    pub(crate) fn link_all(folder: &std::path::Path) {
        // A link stands in for the script with which npm would install opencode's native program.
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        std::fs::create_dir(folder).unwrap();
        for (name, program) in [
            ("claude-agent-acp", ".bin/claude-agent-acp".into()),
            ("codex-acp", ".bin/codex-acp".into()),
            ("gemini", ".bin/gemini".into()),
            ("opencode", format!("opencode-linux-{arch}/bin/opencode")),
        ] {
            let program = tool(&format!("agents/node_modules/{program}"));
            std::os::unix::fs::symlink(program, folder.join(name)).unwrap();
        }
    }

    fn shell_tool(self) -> &'static str {
        match self {
            Self::Claude => "Bash",
            Self::Codex => "exec_command",
            Self::Gemini => "run_shell_command",
            Self::Opencode => "bash",
        }
    }

    pub(crate) fn shell(self, command: &str) -> Step {
        let arguments = match self {
            Self::Codex => json!({"cmd": command}),
            _ => json!({"command": command, "description": "A step"}),
        };
        Step::Call(self.shell_tool(), arguments)
    }

    /// The steps that change the line `one` of `a.txt` in this folder to `uno`.
    pub(crate) fn edit(self, folder: &str) -> Vec<Step> {
        let path = format!("{folder}/a.txt");
        let change = json!({"file_path": path, "old_string": "one", "new_string": "uno"});
        let patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+uno\n*** End Patch";
        match self {
            Self::Claude => {
                vec![Step::Call("Read", json!({"file_path": path})), Step::Call("Edit", change)]
            }
            Self::Codex => vec![self.shell(&format!("apply_patch <<'EOF'\n{patch}\nEOF"))],
            Self::Gemini => {
                let mut change = change;
                change["instruction"] = "Translate it".into();
                vec![Step::Call("replace", change)]
            }
            Self::Opencode => {
                vec![Step::Call(
                    "edit",
                    json!({"filePath": path, "oldString": "one", "newString": "uno"}),
                )]
            }
        }
    }

    /// A call of the session's `greet`.
    pub(crate) fn greet(self) -> Step {
        let name = match self {
            Self::Claude => "mcp__outrigger__greet",
            Self::Codex => "mcp__outrigger/greet",
            Self::Gemini => "mcp_outrigger_greet",
            Self::Opencode => "outrigger_greet",
        };
        Step::Call(name, json!({}))
    }

    /// The base URL's path, the end of a step's path, and the header that must have the key.
    fn api(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Claude => ("/v1", "/messages", "x-api-key"),
            Self::Codex => ("/v1", "/responses", "authorization"),
            Self::Gemini => ("", "/v1beta/models/m:streamGenerateContent", "x-goog-api-key"),
            Self::Opencode => ("/v1", "/chat/completions", "authorization"),
        }
    }

    fn reply(self, step: Step, number: usize) -> Reply {
        let id = format!("call_{number}");
        match (self, step) {
            (Self::Claude, step) => {
                let (block, reason) = match step {
                    Step::Say(text) => (anthropic::text_block(text), "end_turn"),
                    Step::Call(name, input) => {
                        let delta =
                            json!({"type": "input_json_delta", "partial_json": input.to_string()});
                        (
                            (
                                json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                                vec![delta],
                            ),
                            "tool_use",
                        )
                    }
                };
                let mut reply = anthropic::message(&json!({"input_tokens": 11}), &[block], reason);
                let head = format!(
                    r#""message":{{"id":"msg_{number}","role":"assistant","model":"m","content":[],"#
                );
                reply.chunks[0] = reply.chunks[0].replace(r#""message":{"#, &head);
                reply
            }
            (Self::Codex, step) => {
                let item = match step {
                    Step::Say(text) => responses::message(&format!("msg_{number}"), text),
                    Step::Call(name, arguments) => {
                        let (namespace, name) =
                            name.split_once('/').map_or((None, name), |it| (Some(it.0), it.1));
                        json!({"type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": arguments.to_string()})
                    }
                };
                let text = item["content"][0]["text"].clone();
                let mut started = item.clone();
                started["content"] = json!([]);
                let usage = json!({"input_tokens": 11, "output_tokens": 7, "total_tokens": 18});
                let events = [
                    json!({"type": "response.created", "response": {"id": id}}),
                    json!({"type": "response.output_item.added", "item": started}),
                    json!({"type": "response.output_text.delta", "delta": text}),
                    json!({"type": "response.output_item.done", "item": item}),
                    json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
                ];
                crate::providers::apis::events(
                    events.into_iter().filter(|it| it.get("delta") != Some(&Value::Null)),
                )
            }
            (Self::Gemini, Step::Say(text)) => gemini::candidate(&[json!({"text": text})], "STOP"),
            (Self::Gemini, Step::Call(name, args)) => {
                gemini::candidate(&[json!({"functionCall": {"name": name, "args": args}})], "STOP")
            }
            (Self::Opencode, Step::Say(text)) => Reply::text(text),
            (Self::Opencode, Step::Call(name, arguments)) => {
                let mut reply = Reply::calls(&[(name, arguments.to_string())]);
                reply.chunks[1] = reply.chunks[1].replace("call_0", &id);
                reply
            }
        }
    }
}

/// A model that takes only [`KEY`]. Once its script is used up, it says "Done."
pub(crate) struct Scripted {
    agent: Agent,
    model: Model,
    steps: Arc<Mutex<VecDeque<Step>>>,
}

impl Scripted {
    pub(crate) fn start(agent: Agent) -> Self {
        let steps = Arc::new(Mutex::new(VecDeque::new()));
        let (script, mut number) = (steps.clone(), 0);
        let (base, path, header) = agent.api();
        let model = Model::answering(move |request| {
            let key = request.headers.get(header).map_or("", |value| value.to_str().unwrap());
            if key.trim_start_matches("Bearer ") != KEY {
                return Reply::refusal(401, &format!("Incorrect API key provided: {key}"));
            }
            if request.path.split('?').next() != Some(&format!("{base}{path}")) {
                return Reply::refusal(404, "Not Found");
            }
            number += 1;
            // Agents also ask for such things as a title, with no tools.
            let step = is_step(agent, request).then(|| script.lock().unwrap().pop_front());
            agent.reply(step.flatten().unwrap_or(Step::Say("Done.")), number)
        });
        Self { agent, model, steps }
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("{}{}", self.model.url, self.agent.api().0)
    }

    pub(crate) fn script(&self, steps: impl IntoIterator<Item = Step>) {
        *self.steps.lock().unwrap() = steps.into_iter().collect();
    }

    /// The body of the last request for a step.
    pub(crate) fn last_prompt(&self) -> String {
        let mut requests = self.model.requests().into_iter();
        requests.rfind(|request| is_step(self.agent, request)).unwrap().body.to_string()
    }
}

fn is_step(agent: Agent, request: &Request) -> bool {
    request.body["tools"].to_string().contains(&format!(r#""name":"{}""#, agent.shell_tool()))
}
