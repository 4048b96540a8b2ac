//! A small ACP client. It knows only JSON, so it checks what is on the wire.

use serde_json::{Value, json};

use crate::support::*;

pub(super) struct Editor {
    pub(super) process: Running,
    folder: String,
    last_id: u64,
    /// What has been read and not taken, in its order.
    messages: Vec<Value>,
}

impl Editor {
    pub(super) fn start(machine: &Machine, args: &[&str]) -> Self {
        let process = machine.start(&[&["acp"], args].concat());
        let folder = machine.text_path("work");
        let mut editor = Self { process, folder, last_id: 0, messages: Vec::new() };
        assert_eq!(editor.call("initialize", json!({"protocolVersion": 2}))["protocolVersion"], 1);
        editor
    }

    /// An editor with a new session of this agent, and the session's id.
    pub(super) fn with(machine: &Machine, agent: &Value, flags: &[&str]) -> (Self, String) {
        let file = machine.write("agent.json", agent);
        let mut editor = Self::start(machine, &[&[file.as_str()], flags].concat());
        let session = editor.create();
        (editor, session)
    }

    pub(super) fn create(&mut self) -> String {
        let created = self.call("session/new", json!({"cwd": self.folder, "mcpServers": []}));
        created["sessionId"].as_str().unwrap().into()
    }

    pub(super) fn opening(&self, session: &str) -> Value {
        json!({"sessionId": session, "cwd": self.folder, "mcpServers": []})
    }

    fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.process.write(&format!("{message}\n"));
    }

    pub(super) fn send(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.write(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id.into()
    }

    /// Takes the first message that fits. Every line must be JSON-RPC.
    pub(super) fn take(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        let index = self.find(fits);
        self.messages.remove(index)
    }

    fn find(&mut self, fits: impl Fn(&Value) -> bool) -> usize {
        let mut index = 0;
        loop {
            if index == self.messages.len() {
                self.messages.push(serde_json::from_str(&self.process.line()).unwrap());
                assert_eq!(self.messages[index]["jsonrpc"], "2.0");
            }
            if fits(&self.messages[index]) {
                return index;
            }
            index += 1;
        }
    }

    pub(super) fn response(&mut self, id: &Value) -> Value {
        self.take(|message| message.get("id") == Some(id) && message["method"].is_null())
    }

    #[track_caller]
    pub(super) fn result(&mut self, id: &Value) -> Value {
        let mut response = self.response(id);
        assert!(response["error"].is_null(), "{response}");
        response["result"].take()
    }

    #[track_caller]
    pub(super) fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(&id)
    }

    /// Asserts that the request fails with this code, and says these words.
    #[track_caller]
    pub(super) fn refused(&mut self, method: &str, params: Value, code: i64, words: &str) {
        let id = self.send(method, params);
        self.fails(&id, code, words);
    }

    #[track_caller]
    pub(super) fn fails(&mut self, id: &Value, code: i64, words: &str) {
        let response = self.response(id);
        assert_eq!(response["error"]["code"], code, "{response}");
        assert!(response["error"]["message"].as_str().unwrap().contains(words), "{response}");
    }

    pub(super) fn prompt(&mut self, session: &str, text: &str) -> Value {
        let prompt = json!([{"type": "text", "text": text}]);
        self.send("session/prompt", json!({"sessionId": session, "prompt": prompt}))
    }

    /// Runs a turn to its end, and takes the agent's text so far.
    #[track_caller]
    pub(super) fn turn(&mut self, session: &str, text: &str) -> String {
        let id = self.prompt(session, text);
        self.finish(session, &id)
    }

    #[track_caller]
    pub(super) fn finish(&mut self, session: &str, id: &Value) -> String {
        assert_eq!(self.result(id)["stopReason"], "end_turn");
        self.text(session, "agent_message_chunk")
    }

    pub(super) fn cancel(&mut self, session: &str) {
        self.write(json!({"method": "session/cancel", "params": {"sessionId": session}}));
    }

    pub(super) fn permission(&mut self) -> Value {
        self.take(|message| message["method"] == "session/request_permission")
    }

    /// Chooses the option with this name.
    pub(super) fn choose(&mut self, request: &Value, name: &str) {
        let options = request["params"]["options"].as_array().unwrap();
        let option = options.iter().find(|option| option["name"] == name).unwrap();
        self.reply(request, json!({"outcome": "selected", "optionId": option["optionId"]}));
    }

    pub(super) fn reply(&mut self, request: &Value, outcome: Value) {
        self.write(json!({"id": request["id"], "result": {"outcome": outcome}}));
    }

    /// Reads until an update has these words in it, and leaves it to be taken.
    pub(super) fn wait_for(&mut self, words: &str) {
        self.find(|message| message["params"]["update"].to_string().contains(words));
    }

    /// Takes a session's updates of one kind, of those that have been read.
    pub(super) fn updates(&mut self, session: &str, kind: &str) -> Vec<Value> {
        let fits = |message: &mut Value| {
            let params = &message["params"];
            params["sessionId"] == session && params["update"]["sessionUpdate"] == kind
        };
        let taken = self.messages.extract_if(.., fits);
        taken.map(|mut message| message["params"]["update"].take()).collect()
    }

    pub(super) fn text(&mut self, session: &str, kind: &str) -> String {
        let chunks = self.updates(session, kind);
        chunks.iter().map(|chunk| chunk["content"]["text"].as_str().unwrap()).collect()
    }
}
