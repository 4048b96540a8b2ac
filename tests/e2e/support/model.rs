//! A scripted model server on loopback. It streams as OpenAI's API does.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Response, Uri};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::copilot_cli;

/// In a reply's text: stop here until [`Model::go_on`].
pub(crate) const PAUSE: &str = "⏸";
/// As a chunk: send the chunk after this one again and again.
pub(crate) const FOR_EVER: &str = "∞";

/// The answer to one request.
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) content_type: &'static str,
    pub(crate) chunks: Vec<String>,
    pub(crate) retry_after: &'static str,
}

pub(crate) fn chunk(delta: &Value, finish: Option<&str>) -> String {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
    format!(
        "data: {}\n\n",
        json!({"id": "c", "object": "chat.completion.chunk", "choices": [choice]})
    )
}

impl Reply {
    pub(crate) fn raw(status: u16, content_type: &'static str, chunks: Vec<String>) -> Self {
        Self { status, content_type, chunks, retry_after: "0" }
    }

    pub(crate) fn refusal(status: u16, reason: &str) -> Self {
        Self::raw(
            status,
            "application/json",
            vec![json!({"error": {"message": reason}}).to_string()],
        )
    }

    fn streamed(body: impl Iterator<Item = String>, finish: &str) -> Self {
        let usage = json!({"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}});
        let start = chunk(&json!({"role": "assistant", "content": ""}), None);
        let end = [
            chunk(&json!({}), Some(finish)),
            format!("data: {usage}\n\n"),
            "data: [DONE]\n\n".into(),
        ];
        Self::raw(200, "text/event-stream", [start].into_iter().chain(body).chain(end).collect())
    }

    /// A word at a time.
    pub(crate) fn text(text: &str) -> Self {
        let word = |word: &str| {
            if word.trim() == PAUSE { PAUSE.into() } else { chunk(&json!({"content": word}), None) }
        };
        Self::streamed(text.split_inclusive(' ').map(word), "stop")
    }

    /// Each call's name first, then its arguments a few characters at a time.
    pub(crate) fn calls(calls: &[(&str, String)]) -> Self {
        let mut deltas = Vec::new();
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let function = json!({"name": name, "arguments": ""});
            deltas.push(json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": function}));
            for piece in arguments.chars().collect::<Vec<_>>().chunks(5) {
                deltas.push(
                    json!({"index": index, "function": {"arguments": String::from_iter(piece)}}),
                );
            }
        }
        Self::streamed(
            deltas.iter().map(|call| chunk(&json!({"tool_calls": [call]}), None)),
            "tool_calls",
        )
    }

    /// The same reply, of which only the first chunks are sent.
    pub(crate) fn cut_after(mut self, chunks: usize) -> Self {
        self.chunks.truncate(chunks);
        self
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
}

impl Request {
    /// The content of its messages of one role.
    pub(crate) fn said(&self, role: &str) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap().iter();
        messages
            .filter(|message| message["role"] == role)
            .map(|m| m["content"].as_str().unwrap_or_default())
            .collect()
    }
}

type Answer = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Script {
    answer: Mutex<Answer>,
    requests: Mutex<Vec<Request>>,
    /// What it says of its models, by path and query. With `None`, the script answers those too.
    descriptions: Mutex<Option<HashMap<String, Value>>>,
    resume: Notify,
}

pub(crate) struct Model {
    pub(crate) url: String,
    script: Arc<Script>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Model {
    pub(crate) fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies: VecDeque<_> = replies.into_iter().collect();
        Self::answering(move |_| replies.pop_front().unwrap())
    }

    pub(crate) fn answering(answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self::listening(std::net::TcpListener::bind("127.0.0.1:0").unwrap(), answer)
    }

    pub(crate) fn listening(
        listener: std::net::TcpListener,
        answer: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Self {
        let (requests, resume) = Default::default();
        let answer: Mutex<Answer> = Mutex::new(Box::new(answer));
        let descriptions = Mutex::new(Some(HashMap::new()));
        let script = Arc::new(Script { answer, requests, descriptions, resume });
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new()
            .fallback(serve)
            .layer(DefaultBodyLimit::disable())
            .with_state(script.clone());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await
        });
        Self { url, script, runtime: Some(runtime) }
    }

    /// Makes this call in each turn, and answers with its result.
    pub(crate) fn calling(name: &'static str, arguments: Value) -> Self {
        Self::answering(move |request| {
            let last = request.body["messages"].as_array().unwrap().last().unwrap();
            match last["role"] == "tool" {
                true => Reply::text(last["content"].as_str().unwrap()),
                false => Reply::calls(&[(name, arguments.to_string())]),
            }
        })
    }

    pub(crate) fn describing(self, path: &str, description: Value) -> Self {
        self.script.descriptions.lock().unwrap().as_mut().unwrap().insert(path.into(), description);
        self
    }

    /// The script also answers the requests that ask for no step.
    pub(crate) fn scripting_all(self) -> Self {
        self.script.descriptions.lock().unwrap().take();
        self
    }

    /// A definition's `model` member.
    pub(crate) fn definition(&self) -> Value {
        let connection = json!({"kind": "Anonymous", "endpoint": format!("{}/v1", self.url)});
        json!({"id": "scripted", "provider": "openai", "connection": connection})
    }

    /// The same for the real Copilot CLI, which an endpoint keeps offline.
    pub(crate) fn copilot(&self) -> Value {
        let mut definition = self.definition();
        definition["provider"] = "github-copilot".into();
        definition["options"] = json!({"additionalProperties": {"cliPath": copilot_cli()}});
        definition
    }

    pub(crate) fn go_on(&self) {
        self.script.resume.notify_one();
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.script.requests.lock().unwrap().clone()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn serve(
    State(script): State<Arc<Script>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response<Body> {
    let request = Request {
        path: uri.to_string(),
        headers,
        body: serde_json::from_str(&body).unwrap_or_default(),
    };
    let asks_for_no_step = match uri.path() {
        "/api/show" | "/api/tags" => true,
        path => path.contains("/models") && request.body.is_null(),
    };
    let descriptions = script.descriptions.lock().unwrap().clone().filter(|_| asks_for_no_step);
    let reply = if let Some(descriptions) = descriptions {
        match descriptions.get(&request.path) {
            Some(description) => Reply::raw(200, "application/json", vec![description.to_string()]),
            None => Reply::refusal(404, "Not Found"),
        }
    } else {
        let reply = script.answer.lock().unwrap()(&request);
        script.requests.lock().unwrap().push(request);
        reply
    };
    let endless = reply.chunks.iter().skip_while(|chunk| *chunk != FOR_EVER).nth(1).cloned();
    let once = reply.chunks.into_iter().take_while(|chunk| chunk != FOR_EVER);
    let repeated = futures::stream::iter(endless.into_iter().cycle()).then(|chunk| async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        chunk
    });
    let chunks = futures::stream::iter(once).chain(repeated).then(move |chunk| {
        let script = script.clone();
        async move {
            if chunk == PAUSE {
                script.resume.notified().await;
                return Ok(": resumed\n\n".into());
            }
            Ok::<String, Infallible>(chunk)
        }
    });
    let response =
        Response::builder().status(reply.status).header("content-type", reply.content_type);
    let response = response.header("retry-after", reply.retry_after);
    response.header("location", "/elsewhere").body(Body::from_stream(chunks)).unwrap()
}
