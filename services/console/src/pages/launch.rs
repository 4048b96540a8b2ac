//! From the launchpad's form to a session, or to a picture of one.

use axum::extract::{Form, State};
use maud::html;
use outrigger_client::Client;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::executor_selection::Kind;
use outrigger_wire::v1::{
    Approvals, CreateSessionRequest, CreateSessionResponse, ExecutorSelection, Machine,
};

use crate::Console;
use crate::picture::Picture;
use crate::widgets::{Answer, message, on};

type Fields = Vec<(String, String)>;

const PROFILE: &str = "trust-profile:";
const MACHINE: &str = "machine:";

/// What the picker sends for a selection.
pub(super) fn value_of(selection: &Kind) -> String {
    match selection {
        Kind::TrustProfile(name) => format!("{PROFILE}{name}"),
        Kind::UserComputerProfile(id) => format!("{MACHINE}{id}"),
    }
}

fn selection(value: &str) -> ExecutorSelection {
    let profile = value.strip_prefix(PROFILE).map(|name| Kind::TrustProfile(name.into()));
    let machine = value.strip_prefix(MACHINE).map(|id| Kind::UserComputerProfile(id.into()));
    ExecutorSelection { kind: profile.or(machine) }
}

/// A field that is left empty is not given.
async fn create(
    console: &Console,
    fields: Fields,
    validate_only: bool,
) -> Answer<(Machine, CreateSessionResponse)> {
    let (mut request, mut owner) =
        (CreateSessionRequest { validate_only, ..Default::default() }, String::new());
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        match name.split_once('.').unwrap_or(("", &name)) {
            ("param", name) => drop(request.parameter_values.insert(name.into(), value)),
            ("executor", name) => {
                drop(request.parameter_selections.insert(name.into(), selection(&value)))
            }
            (_, "manifest") => request.source = Some(Source::ManifestName(value)),
            (_, "owner") => owner = value,
            (_, "model") => request.model = value.trim().into(),
            (_, "endpoint") => request.model_endpoint = value.trim().into(),
            (_, "key-secret") => request.model_key_secret = value.trim().into(),
            (_, "directory") => request.working_directory = value.trim().into(),
            (_, "trust-profile") => request.trust_profile = value,
            (_, "approvals") => {
                request.set_approvals(Approvals::from_str_name(&value).unwrap_or(Approvals::Ask))
            }
            (_, "background") => request.continue_in_background = true,
            _ => {}
        }
    }
    let owner = console.machine(&owner).await?;
    let created = Client::in_mesh(&console.settings.network, &owner).create_session(request).await;
    let created = created.map_err(on(&owner.name))?;
    Ok((owner, created))
}

pub(crate) async fn preview(State(console): State<Console>, Form(fields): Form<Fields>) -> Answer {
    let (owner, planned) = create(&console, fields, true).await?;
    let information = &planned.information.unwrap_or_default();
    let picture =
        Picture { owner: &owner.name, information, tools: &planned.tools, is_live: false };
    Ok(html! {
        div.machines { @for machine in picture.machines() { (machine) } }
        @for warning in &planned.warnings { p.notice { (message(warning)) "." } }
    })
}

pub(crate) async fn launch(State(console): State<Console>, Form(fields): Form<Fields>) -> Answer {
    let (owner, created) = create(&console, fields, false).await?;
    Ok(super::opening(&created.session.unwrap_or_default().session_id, &owner))
}
