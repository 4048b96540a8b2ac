//! A model that answers at once, in OpenAI's two dialects. A prompt says how many deltas it wants,
//! or how many tool calls.

pub(crate) mod calls;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Barrier;

use self::calls::Step;

const MARK: &str = "deltas wanted: ";

pub(crate) fn prompt(deltas: usize) -> String {
    format!("{MARK}{deltas}.")
}

fn words(deltas: usize) -> impl Iterator<Item = String> {
    (0..deltas).map(|serial| format!(" w{serial}"))
}

pub(crate) fn answer(deltas: usize) -> String {
    words(deltas).collect()
}

/// How an answer goes on after its first delta.
pub(crate) struct Pace {
    /// It waits until this many answers have begun.
    pub(crate) together: usize,
    pub(crate) pause: Duration,
}

impl Pace {
    pub(crate) const INSTANT: Self = Self { together: 1, pause: Duration::ZERO };
}

type Shared = State<Arc<(Barrier, Duration)>>;

/// It has a thread of its own, and ends when it is dropped.
pub(crate) struct Model {
    pub(crate) url: String,
    runtime: Option<Runtime>,
}

impl Model {
    pub(crate) fn start(pace: Pace) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = {
            let (_inside, socket) = (runtime.enter(), tokio::net::TcpSocket::new_v4()?);
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(4096)?
        };
        let url = format!("http://{}/v1", listener.local_addr()?);
        let routes = Router::new()
            .route("/v1/chat/completions", post(completions))
            .route("/v1/responses", post(responses))
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::new((Barrier::new(pace.together), pace.pause)));
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, runtime: Some(runtime) })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// What the last prompt in a request asks for next.
fn wanted(request: &str) -> Step {
    let after = request.rsplit_once(MARK).map(|(_, rest)| rest);
    calls::next(request, after.unwrap_or(request)).unwrap_or_else(|| {
        let number = after.and_then(|rest| rest.split_once('.')?.0.parse().ok());
        Step::Say(words(number.unwrap_or(1)).collect())
    })
}

async fn completions(shared: Shared, request: String) -> Response {
    let chunk = |delta: Value, finish: Option<&str>| {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
        json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "bench", "choices": choices})
    };
    let (words, call, finish) = match wanted(&request) {
        Step::Say(words) => (words, None, "stop"),
        Step::Call { id, name, arguments } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            (Vec::new(), Some(json!({"tool_calls": [call]})), "tool_calls")
        }
    };
    let mut last = chunk(json!({}), Some(finish));
    last["usage"] = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
    let deltas = words.into_iter().map(|word| json!({"content": word})).chain(call);
    let deltas = deltas.map(move |delta| chunk(delta, None));
    let events = deltas.chain([last]).map(|it| it.to_string()).chain(["[DONE]".into()]);
    send(shared, events.map(|event| format!("data: {event}\n\n")))
}

async fn responses(shared: Shared, request: String) -> Response {
    let id = format!("msg_{}", uuid::Uuid::new_v4().simple());
    let item =
        |content| json!({"type": "message", "id": id, "role": "assistant", "content": content});
    let (words, begun, whole) = match wanted(&request) {
        Step::Say(words) => {
            let whole = item(json!([{"type": "output_text", "text": words.concat()}]));
            (words, item(json!([])), whole)
        }
        Step::Call { id, name, arguments } => {
            let arguments = arguments.to_string();
            let call = json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments});
            (Vec::new(), call.clone(), call)
        }
    };
    let first = [
        json!({"type": "response.created", "response": {"id": "r"}}),
        json!({"type": "response.output_item.added", "item": begun}),
    ];
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    let last = [
        json!({"type": "response.output_item.done", "item": whole}),
        json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
    ];
    let deltas =
        words.into_iter().map(|word| json!({"type": "response.output_text.delta", "delta": word}));
    let events = first.into_iter().chain(deltas).chain(last);
    send(
        shared,
        events.map(|it| {
            format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap_or_default())
        }),
    )
}

fn send(State(shared): Shared, events: impl Iterator<Item = String> + Send + 'static) -> Response {
    let paced = stream::iter(events.enumerate()).then(move |(index, event)| {
        let shared = shared.clone();
        async move {
            let (together, pause) = &*shared;
            if index == 1 {
                together.wait().await;
            }
            if !pause.is_zero() {
                tokio::time::sleep(*pause).await;
            }
            Ok::<_, Infallible>(event)
        }
    });
    ([("content-type", "text/event-stream")], Body::from_stream(paced)).into_response()
}
