//! From the launchpad's form to a session, or to a preview of one.

use std::sync::Arc;

use axum::extract::{Form, State};
use maud::html;
use outrigger_client::Client;
use outrigger_project::{Origin, Storage, ask_for_copy};
use outrigger_viewer::launch::{LaunchChoices, parse_selection};
use outrigger_viewer::placement::PlacementSummary;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{self, Approvals, CreateSessionRequest, CreateSessionResponse, Machine};
use outrigger_wire::{Code, Operation, blocking};

use super::launchpad::CODER;
use crate::placement::Diagram;
use crate::state::Console;
use crate::widgets::{PageResult, failed_on, message, open_tab};

type Fields = Vec<(String, String)>;

/// A field that is left empty counts as not given.
async fn create(
    console: &Console,
    fields: Fields,
    validate_only: bool,
) -> PageResult<(Machine, CreateSessionResponse)> {
    let mut choices = LaunchChoices::default();
    let mut owner = String::new();
    let mut is_copy = false;
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        let inputs = &mut choices.inputs;
        match name.split_once('.').unwrap_or(("", &name)) {
            ("param", name) => _ = inputs.values.insert(name.into(), value),
            ("executor", name) => {
                if let Some(selection) = parse_selection(&value) {
                    inputs.selections.insert(name.into(), selection);
                }
            }
            (_, "manifest") => choices.source = Some(Source::ManifestName(value)),
            (_, "owner") => owner = value,
            (_, "model") => inputs.model = Some(value.trim().into()),
            (_, "endpoint") => inputs.endpoint = Some(value.trim().into()),
            (_, "key-secret") => inputs.key_secret = Some(value.trim().into()),
            (_, "directory") => choices.working_directory = value.trim().into(),
            (_, "trust-profile") => choices.trust_profile = value,
            (_, "approvals") => {
                choices.approvals = Approvals::from_str_name(&value).unwrap_or(Approvals::Ask);
            }
            (_, "copy") => is_copy = true,
            (_, "background") => choices.continue_in_background = true,
            _ => {}
        }
    }
    let network = &console.settings.network;
    let me = network.me().clone();
    if choices.source == Some(Source::ManifestName(CODER.into())) {
        console
            .settings
            .setup
            .apply_defaults(&mut choices.inputs)
            .map_err(failed_on(network.name()))?;
    }
    let mut request = CreateSessionRequest { validate_only, check_hosts: true, ..choices.into() };
    if is_copy {
        let machine_id = me.machine_id.clone();
        let describing = blocking(move || {
            if request.working_directory.is_empty() {
                return Err(Operation::Launch
                    .error(Code::InvalidRequest, "Give the working directory to copy."));
            }
            Ok(ask_for_copy(&mut request, &machine_id, &[]).map(|()| request)?)
        });
        request = describing.await.map_err(failed_on(network.name()))?;
    }
    let owner = console.machine(&owner).await?;
    let client = Client::in_mesh(network, &owner);
    let created = client.create_session(request).await.map_err(failed_on(&owner.name))?;
    if is_copy && !validate_only {
        let origin = Origin {
            client,
            session_id: created.session.clone().unwrap_or_default().session_id,
            storage: Storage { home: console.settings.home.clone(), user: me.user },
            machine_id: me.machine_id,
            folder: None,
            progress: Arc::new(|_, _| {}),
        };
        origin.push(false).await.map_err(failed_on(network.name()))?;
    }
    Ok((owner, created))
}

pub(crate) async fn preview(
    State(console): State<Console>,
    Form(fields): Form<Fields>,
) -> PageResult {
    // With no correlation id in it, a preview stays the same for as long as its problem does.
    let problem =
        |error: &v1::Error| html! { p.error.problem role="alert" { (message(&error.message)) } };
    let (owner, planned) = match create(&console, fields, true).await {
        Ok(planned) => planned,
        Err(failure) => return Ok(problem(&failure.into_error())),
    };
    let summary = PlacementSummary::new(planned.information.as_ref(), &planned.tools);
    let diagram = Diagram { owner: &owner.name, summary, is_live: false };
    Ok(html! {
        div.machines { @for machine in diagram.machines() { (machine) } }
        @for error in &planned.problems { (problem(error)) }
        @for machine in &planned.empty_folder_machines {
            p.notice { "Its tools would start in an empty folder on " (machine) ". Give a working directory there, or one here with “Work in a private copy”." }
        }
        @for warning in &planned.warnings { p.notice { (message(warning)) "." } }
    })
}

pub(crate) async fn launch(
    State(console): State<Console>,
    Form(fields): Form<Fields>,
) -> PageResult {
    let (owner, created) = create(&console, fields, false).await?;
    Ok(open_tab(&created.session.unwrap_or_default().session_id, &owner))
}
