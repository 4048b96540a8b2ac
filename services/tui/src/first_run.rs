//! The first run, which asks for a provider, its key and a model.

use outrigger_viewer::setup::{ModelSetup, OfferedModel, ProviderAccess, ProviderChoice};
use outrigger_wire::Code;
use ratatui::style::Stylize;

use crate::error::{Error, Result};
use crate::prompt::{Accepts, Choice, Prompt, is_cancel};
use crate::screen::Screen;

const TITLE: &str = "Choose a model";
/// The provider whose API other servers speak.
const COMPATIBLE: &str = "openai";

fn prompt<'a>(name: &'a str, description: &'a str) -> Prompt<'a> {
    Prompt { title: TITLE, name, description, ..Default::default() }
}

fn choice(name: &str, remark: &str) -> Choice {
    Choice {
        label: vec![format!("{name:15} ").into(), remark.to_owned().dim()].into(),
        name: name.into(),
    }
}

/// Remembers the answers, and returns the model as `PROVIDER/ID`.
pub async fn choose_model(setup: &dyn ModelSetup) -> Result<String> {
    let mut providers = setup.providers()?;
    providers.sort_by_key(|provider| !provider.has_key);
    let offer = |provider: &ProviderChoice| {
        choice(provider.name, if provider.has_key { "has a key here" } else { "" })
    };
    let other = choice("another server", "with OpenAI's API, such as llama.cpp or vLLM");
    let choices = providers.iter().map(offer).chain([other]).collect();
    let about = "Who serves your model? To use an agent that you have, cancel and name it, as in `outrigger run claude`.";
    let screen = &mut Screen::open()?;
    let provider =
        providers.get(Prompt { choices, ..prompt("Provider", about) }.choose(screen).await?);
    let mut access = ProviderAccess {
        provider: provider.map_or(COMPATIBLE, |provider| provider.name).into(),
        endpoint: provider.and_then(|provider| provider.endpoint.clone()).unwrap_or_default(),
        key: String::new(),
    };
    let models = gain_access(screen, setup, &mut access).await?;
    let offer = |model: &OfferedModel| {
        choice(
            &model.id,
            &model.context_window.map(|tokens| format!("{tokens} tokens")).unwrap_or_default(),
        )
    };
    let choices = models.iter().map(offer).collect();
    let about = "Pick one that can call tools, or type its id.";
    let id = Prompt { choices, accepts: Accepts::ChoiceOrText, ..prompt("Model", about) }
        .text(screen, "")
        .await?;
    cancellable(screen, setup.remember(&access, &id)).await?.map_err(Into::into)
}

/// Asks for the endpoint and the key as each turns out to be needed, until the models are listed.
async fn gain_access(
    screen: &mut Screen,
    setup: &dyn ModelSetup,
    access: &mut ProviderAccess,
) -> Result<Vec<OfferedModel>> {
    let mut endpoint_problem = access.endpoint.is_empty().then(String::new);
    loop {
        if let Some(problem) = endpoint_problem.take() {
            let asked = prompt("Endpoint", "The API's base URL, such as http://localhost:8080/v1.");
            access.endpoint = Prompt { problem, ..asked }.text(screen, &access.endpoint).await?;
            access.key.clear();
        }
        let error = match cancellable(screen, setup.models(access)).await? {
            Ok(models) => return Ok(models),
            Err(error) => error,
        };
        let problem = error.members().message.clone();
        if error.code() != Code::Unauthorized {
            endpoint_problem = Some(problem);
            continue;
        }
        let about = format!(
            "Paste your key for {}. It is kept among this machine's secrets, where no sandbox can read it.",
            access.endpoint
        );
        let problem = if access.key.is_empty() { String::new() } else { problem };
        access.key = Prompt { accepts: Accepts::Secret, problem, ..prompt("Key", &about) }
            .text(screen, "")
            .await?;
    }
}

async fn cancellable<T>(screen: &mut Screen, work: impl Future<Output = T>) -> Result<T> {
    screen.draw(|frame| {
        frame.render_widget("Asking the endpoint for its models. Esc cancels.".dim(), frame.area())
    })?;
    let cancel = async {
        while !is_cancel(&screen.event().await?) {}
        Err(Error::Interrupted)
    };
    tokio::select! {
        done = work => Ok(done),
        cancelled = cancel => cancelled,
    }
}
