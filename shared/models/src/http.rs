//! Providers with an HTTP API, through `genai`.

mod events;
mod messages;
mod retry;
mod target;

use std::sync::OnceLock;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt};
use genai::ServiceTarget;
use genai::chat::ChatOptions;
use outrigger_manifest::Model;
use outrigger_wire::{Code, Error, Operation};

use crate::{Host, Prompt, Provider, Step};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A local model can take minutes over a long prompt.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Http {
    client: genai::Client,
    target: ServiceTarget,
    options: ChatOptions,
    machine: String,
}

impl Http {
    pub(crate) fn new(model: &Model, host: Host<'_>) -> Result<Self, Error> {
        let options = ChatOptions {
            temperature: model.temperature,
            top_p: model.top_p,
            max_tokens: model.max_output_tokens,
            ..Default::default()
        };
        let options = options
            .with_capture_usage(true)
            .with_capture_tool_calls(true)
            .with_extra_body(serde_json::json!({"model": model.wire_name}));
        let target = target::resolve(model, host)?;
        Ok(Self { client: client(host.name)?, target, options, machine: host.name.into() })
    }
}

/// One pool of connections for the whole process.
fn client(machine: &str) -> Result<genai::Client, Error> {
    static CLIENT: OnceLock<genai::Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let failed = |cause: &dyn std::error::Error| {
        let message =
            format!("`{machine}` cannot make an HTTP client. Install its CA certificates.");
        Operation::Model.error(Code::LaunchFailed, message).because(cause)
    };
    let http = reqwest::Client::builder()
        // A redirect would take the key and the conversation to a place that nobody configured.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT)
        .build();
    let client = genai::Client::builder().with_reqwest(http.map_err(|e| failed(&e))?).build();
    let client = client.map_err(|error| failed(&error))?;
    Ok(CLIENT.get_or_init(|| client).clone())
}

impl Provider for Http {
    fn step(&self, prompt: &Prompt) -> Step {
        let (client, target, options) =
            (self.client.clone(), self.target.clone(), self.options.clone());
        let (request, machine) = (messages::request(prompt), self.machine.clone());
        let ask = move || {
            let (client, target) = (client.clone(), target.clone());
            let (request, options) = (request.clone(), options.clone());
            let started =
                async move { client.exec_chat_stream(target, request, Some(&options)).await };
            started.map_ok(|response| response.stream).try_flatten_stream().boxed()
        };
        events::translate(retry::persist(ask).flatten_stream().boxed(), machine)
    }
}
