//! Choosing a provider, its key and a default model, which this machine then remembers.

use axum::extract::{Form, State};
use maud::html;
use outrigger_viewer::setup::ProviderAccess;
use serde::Deserialize;

use crate::state::Console;
use crate::widgets::{PageResult, failed_on};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct SetupForm {
    provider: String,
    url: String,
    key: String,
    id: String,
}

impl SetupForm {
    fn access(&self) -> ProviderAccess {
        ProviderAccess {
            provider: self.provider.clone(),
            endpoint: self.url.clone(),
            key: self.key.clone(),
        }
    }
}

pub(super) fn form(console: &Console, is_first_run: bool) -> PageResult {
    let machine = console.settings.network.name();
    let mut providers = console.settings.setup.providers().map_err(failed_on(machine))?;
    providers.sort_by_key(|provider| !provider.has_key);
    Ok(html! {
        details.setup data-key={ "setup-" (is_first_run) } open[is_first_run] {
            summary { (if is_first_run { "First, choose a model" } else { "Set up a provider" }) }
            form.fields data-post="models" {
                div.pair {
                    label { "Provider"
                        select name="provider" {
                            @for provider in &providers {
                                option value=(provider.name) { (provider.name) @if provider.has_key { " (has a key)" } }
                            }
                        }
                    }
                    label { "API key" input name="key" type="password" autocomplete="off" placeholder="If it needs a new one"; }
                }
                label { "Base URL" input name="url" type="url" spellcheck="false" placeholder="Only for a server of your own"; }
                p.fine { "The key is kept among the secrets of " (machine) ", where no sandbox can read it." }
                div.fields data-slot="outcome" {}
                button { "List its models" }
            }
        }
    })
}

pub(crate) async fn models(
    State(console): State<Console>,
    Form(form): Form<SetupForm>,
) -> PageResult {
    let settings = &console.settings;
    let models =
        settings.setup.models(&form.access()).await.map_err(failed_on(settings.network.name()))?;
    Ok(html! {
        label { "Default model"
            input name="id" list="offered-models" required autocomplete="off" autocapitalize="off" spellcheck="false"
                value=[models.first().filter(|_| models.len() == 1).map(|only| &only.id)]
                placeholder={ "Pick one of " (models.len()) ", or type it" };
        }
        datalist #offered-models { @for model in &models { option value=(model.id) {} } }
        button.primary data-post="remember" { "Make it the default" }
    })
}

pub(crate) async fn remember(
    State(console): State<Console>,
    Form(form): Form<SetupForm>,
) -> PageResult {
    let settings = &console.settings;
    settings
        .setup
        .remember(&form.access(), &form.id)
        .await
        .map_err(failed_on(settings.network.name()))?;
    Ok(html! {})
}
