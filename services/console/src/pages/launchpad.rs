//! The form for a new session.

use axum::extract::{Query, State};
use maud::{Markup, html};
use outrigger_fleet::{self as fleet, Catalog, Choice};
use outrigger_manifest::{Entity, Field, FieldKind, Form, Problem, Selection};
use outrigger_viewer::format::short_name;
use outrigger_wire::Operation;
use outrigger_wire::v1::executor_selection::Kind;
use serde::Deserialize;

use crate::Console;
use crate::widgets::{APPROVAL_MODES, Answer, message, on};

/// The built-in manifest that is there for whichever model is chosen.
const CODER: &str = "defaults/agent-manifests/coder";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Picked {
    manifest: String,
    owner: String,
}

pub(crate) async fn launchpad(
    State(console): State<Console>,
    Query(picked): Query<Picked>,
) -> Answer {
    let (settings, owner) = (&console.settings, console.machine(&picked.owner).await?);
    let (network, failed) = (&settings.network, on(&owner.name));
    let catalog = Catalog::of(network, &owner);
    let lists = tokio::try_join!(
        catalog.list("agent-manifest"),
        catalog.list("agent-definition"),
        fleet::choices(network, &owner)
    );
    let ((manifests, _), (definitions, _), choices) = lists.map_err(&failed)?;
    let manifests = [manifests, definitions].concat();
    let name = manifests.iter().find(|it| it.name == picked.manifest).map_or(CODER, |it| &it.name);
    let about = |problem: Problem| problem.about("The manifest", Operation::Launch);
    let entity = catalog.text("", name).await.and_then(|text| Entity::parse(&text).map_err(about));
    // With no model the built-in `coder` would only echo.
    let needs_model = name == CODER
        && entity.as_ref().is_ok_and(|it| it.payload["template"]["model"]["provider"] == "echo");
    let form = entity.and_then(|entity| Form::of(&entity).map_err(about));
    let mut owners = network.known_machines().map_err(on(network.name()))?;
    owners.retain(|machine| network.may_own(machine));
    let model = settings.default_model.as_ref().filter(|_| name == CODER);
    Ok(html! {
        form.launchpad data-post="launch" {
            div.pair {
                label { "Agent"
                    select name="manifest" data-reloads {
                        @for it in &manifests { option value=(it.name) selected[it.name == name] { (short_name(it, &manifests)) } }
                    }
                }
                label { "Owner of the chat"
                    select name="owner" data-reloads {
                        @for it in &owners { option value=(it.id) selected[it.id == owner.id] { (it.name) } }
                    }
                }
            }
            @match form.map_err(failed) {
                Ok(form) => {
                    @if let Some(description) = &form.description { p.fine { (description) } }
                    @for it in &form.fields { (field(it, &choices)) }
                },
                Err(failure) => (failure.markup()),
            }
            div.pair {
                label { "Model"
                    input name="model" value=[model] required[needs_model] spellcheck="false"
                        placeholder=(if needs_model { "PROVIDER/ID" } else { "PROVIDER/ID, to replace it" });
                }
                label { "Working directory"
                    input name="directory" placeholder="One kept for the session" spellcheck="false";
                }
            }
            details {
                summary { "More settings" }
                div.pair {
                    label { "Trust profile"
                        select name="trust-profile" {
                            option value="" { "The agent’s own" }
                            @for it in &choices { @if let Kind::TrustProfile(name) = &it.selection { option value=(name) { (it.label) } } }
                        }
                    }
                    label { "Approvals"
                        select name="approvals" {
                            @for (mode, label) in APPROVAL_MODES { option value=(mode.as_str_name()) { (label) } }
                        }
                    }
                }
                div.pair {
                    label { "Model endpoint" input name="endpoint" placeholder="The agent’s own" spellcheck="false"; }
                    label { "Secret with its key" input name="key-secret" placeholder="A secret’s name" spellcheck="false"; }
                }
                label.check { input type="checkbox" name="background" checked[settings.background]; "Continue in background" }
            }
            h3 { "Where it will run" }
            div data-slot="preview" aria-live="polite" {}
            button.primary { "Launch" }
        }
    })
}

fn field(field: &Field, choices: &[Choice]) -> Markup {
    let is_profile = |choice: &&Choice| matches!(choice.selection, Kind::TrustProfile(_));
    let (profiles, machines): (Vec<_>, Vec<_>) = choices.iter().partition(is_profile);
    html! {
        label {
            (field.name)
            @match &field.kind {
                FieldKind::Text(default) => input name={ "param." (field.name) } placeholder=[default] required[field.needs_answer()];,
                FieldKind::Executor(default) => select name={ "executor." (field.name) } required[field.needs_answer()] {
                    option value="" {
                        @match default {
                            Some(Selection::TrustProfile(it) | Selection::UserComputerProfile(it)) => { "Its default: " (it) },
                            None => "Choose…",
                        }
                    }
                    @for (group, choices) in [("Machines", machines), ("Trust profiles", profiles)] {
                        optgroup label=(group) {
                            @for it in choices { option value=(super::launch::value_of(&it.selection)) { (it.label) } }
                        }
                    }
                },
            }
            @if let Some(description) = &field.description { span.fine { (message(description)) } }
        }
    }
}
