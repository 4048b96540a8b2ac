//! The form for a new session.

use axum::extract::{Query, State};
use maud::{Markup, html};
use outrigger_fleet::{self as fleet, Catalog};
use outrigger_manifest::{Entity, Field, FieldKind, Form, Inputs, Problem, Selection};
use outrigger_viewer::format::short_name;
use outrigger_viewer::launch::ExecutorChoice;
use outrigger_viewer::status::APPROVAL_CHOICES;
use outrigger_wire::Operation;
use outrigger_wire::v1::SessionStatus;
use serde::Deserialize;

use super::setup;
use crate::state::Console;
use crate::widgets::{PageResult, failed_on, message};

/// The default manifest, which has no model of its own.
pub(super) const CODER: &str = "defaults/agent-manifests/coder";
const MAX_RECENT: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LaunchpadQuery {
    manifest: String,
    owner: String,
}

pub(crate) async fn launchpad(
    State(console): State<Console>,
    Query(query): Query<LaunchpadQuery>,
) -> PageResult {
    let settings = &console.settings;
    let owner = console.machine(&query.owner).await?;
    let network = &settings.network;
    let failed = failed_on(&owner.name);
    let catalog = Catalog::of(network, &owner);
    let lists = tokio::try_join!(
        catalog.list("agent-manifest"),
        catalog.list("agent-definition"),
        fleet::executor_choices(network, &owner)
    );
    let ((manifests, _), (definitions, _), choices) = lists.map_err(&failed)?;
    let manifests = [manifests, definitions].concat();
    let is_listed = manifests.iter().any(|manifest| manifest.name == query.manifest);
    let name = if is_listed { query.manifest.as_str() } else { CODER };
    let about = |problem: Problem| problem.about(name, Operation::Launch);
    let entity = catalog.text("", name).await.and_then(|text| Entity::parse(&text).map_err(about));
    // With no model the built-in `coder` would only echo.
    let needs_model = name == CODER
        && entity
            .as_ref()
            .is_ok_and(|coder| coder.payload["template"]["model"]["provider"] == "echo");
    let form = entity.and_then(|entity| Form::of(&entity).map_err(about));
    let mut owners = network.known_machines().map_err(failed_on(network.name()))?;
    owners.retain(|machine| network.may_own(machine));
    let mut defaults = Inputs::default();
    settings.setup.apply_defaults(&mut defaults).map_err(failed_on(network.name()))?;
    let model = defaults.model.as_ref().filter(|_| name == CODER);
    let sessions = fleet::latest_on(network, &owner).await.unwrap_or_default();
    let is_first_run = needs_model && model.is_none() && sessions.is_empty();
    let setup = setup::form(&console, is_first_run)?;
    Ok(html! {
        @if is_first_run { (setup) }
        form.launchpad data-post="launch" {
            div.pair {
                label { "Agent"
                    select name="manifest" data-reloads {
                        @for manifest in &manifests { option value=(manifest.name) selected[manifest.name == name] { (short_name(manifest, &manifests)) } }
                    }
                }
                label { "Owner of the chat"
                    select name="owner" data-reloads {
                        @for machine in &owners { option value=(machine.id) selected[machine.id == owner.id] { (machine.name) } }
                    }
                }
            }
            @match form.map_err(failed) {
                Ok(form) => {
                    @if let Some(description) = &form.description { p.fine { (description) } }
                    @for parameter in &form.fields { (field(parameter, &choices)) }
                },
                Err(failure) => (failure.markup()),
            }
            div.pair {
                label { "Model"
                    input name="model" list="known-models" autocomplete="off" autocapitalize="off" value=[model] required[needs_model] spellcheck="false"
                        placeholder=(if needs_model { "PROVIDER/ID" } else { "PROVIDER/ID, to replace it" });
                }
                label { "Working directory"
                    input name="directory" list="recent-folders" autocomplete="off" autocapitalize="off" placeholder="One kept for the session" spellcheck="false";
                }
            }
            datalist #known-models { @for model in recent(&sessions, |session| &session.model) { option value=(model) {} } }
            datalist #recent-folders { @for folder in recent(&sessions, |session| &session.working_directory) { option value=(folder) {} } }
            label.check {
                input type="checkbox" name="copy";
                span { "Work in a private copy of that folder of " (network.name()) }
            }
            details {
                summary { "More settings" }
                div.pair {
                    label { "Trust profile"
                        select name="trust-profile" {
                            option value="" { "The agent’s own" }
                            @for choice in &choices { @if let Selection::TrustProfile(name) = &choice.selection { option value=(name) { (choice.label) } } }
                        }
                    }
                    label { "Approvals"
                        select name="approvals" {
                            @for choice in APPROVAL_CHOICES { option value=(choice.mode.as_str_name()) { (choice.label) } }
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
            div data-slot="outcome" {}
            button.primary { "Launch" }
        }
        @if !is_first_run { (setup) }
    })
}

/// The first few different values that sessions have.
fn recent(sessions: &[SessionStatus], member: fn(&SessionStatus) -> &str) -> Vec<&str> {
    let mut values = Vec::new();
    for value in sessions.iter().map(member) {
        if !value.is_empty() && values.len() < MAX_RECENT && !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

fn field(field: &Field, choices: &[ExecutorChoice]) -> Markup {
    let (machines, profiles): (Vec<_>, Vec<_>) =
        choices.iter().partition(|choice| choice.is_machine());
    html! {
        label {
            (field.name)
            @match &field.kind {
                FieldKind::Text(default) => input name={ "param." (field.name) } placeholder=[default] required[field.needs_answer()];,
                FieldKind::Executor(default) => select name={ "executor." (field.name) } required[field.needs_answer()] {
                    option value="" {
                        @match default {
                            Some(Selection::TrustProfile(name) | Selection::UserComputerProfile(name)) => { "Its default: " (name) },
                            None => "Choose…",
                        }
                    }
                    @for (group, choices) in [("Machines", machines), ("Trust profiles", profiles)] {
                        optgroup label=(group) {
                            @for choice in choices { option value=(choice.exact_value()) { (choice.label) } }
                        }
                    }
                },
            }
            @if let Some(description) = &field.description { span.fine { (message(description)) } }
        }
    }
}
