//! Providers with an HTTP API.

mod events;
mod failure;
mod messages;
mod ollama;
mod options;
mod retry;
mod target;

use std::sync::OnceLock;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt};
use outrigger_manifest::{Model, Provider as Named};
use outrigger_wire::{Code, Error, Operation};

pub use self::failure::{refusal, unreachable};
pub use self::messages::images;
pub use self::target::Head;
use crate::{Host, Prompt, Provider, Step};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A local model can take minutes over a long prompt.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Http {
    clients: (reqwest::Client, genai::Client),
    provider: Named,
    model: Model,
    host: Host,
}

impl Http {
    pub(crate) fn new(provider: Named, model: Model, host: Host) -> Result<Self, Error> {
        Head::new(provider, &model, &host)?;
        Ok(Self { clients: clients(&host.name)?, provider, model, host })
    }
}

/// The client with which every model request is sent. It follows no redirect.
pub fn client(machine: &str) -> Result<reqwest::Client, Error> {
    Ok(clients(machine)?.0)
}

/// One pool of connections for the whole process.
fn clients(machine: &str) -> Result<(reqwest::Client, genai::Client), Error> {
    static CLIENTS: OnceLock<(reqwest::Client, genai::Client)> = OnceLock::new();
    if let Some(clients) = CLIENTS.get() {
        return Ok(clients.clone());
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
        .build()
        .map_err(|error| failed(&error))?;
    let genai = genai::Client::builder()
        .with_reqwest(http.clone())
        .build()
        .map_err(|error| failed(&error))?;
    Ok(CLIENTS.get_or_init(|| (http, genai)).clone())
}

impl Provider for Http {
    fn step(&self, prompt: &Prompt) -> Step {
        let head = match Head::new(self.provider, &self.model, &self.host) {
            Ok(head) => head,
            Err(error) => return futures::stream::iter([Err(error)]).boxed(),
        };
        let (http, genai) = self.clients.clone();
        let answer = if self.provider == Named::Ollama {
            let body = ollama::body(&self.model, prompt);
            retry::persist(move || ollama::ask(&http, &head, &body)).boxed()
        } else {
            let (target, request) = (head.into_target(&self.model), messages::request(prompt));
            let options = options::options(self.provider, &self.model);
            let ask = move || {
                let (genai, target, request, options) =
                    (genai.clone(), target.clone(), request.clone(), options.clone());
                let started =
                    async move { genai.exec_chat_stream(target, request, Some(&options)).await };
                started.map_ok(|response| response.stream).try_flatten_stream().boxed()
            };
            retry::persist(ask).boxed()
        };
        events::translate(answer.flatten_stream().boxed(), self.host.name.clone())
    }
}
