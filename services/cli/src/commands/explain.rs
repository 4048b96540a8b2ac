//! `explain`: what `run` would do, with nothing stored or launched.

use outrigger_executor::{Explainer, Explanation};
use outrigger_manifest::{Definition, Runs, document};
use outrigger_viewer::format;
use outrigger_wire::Operation;
use outrigger_wire::v1::{LaunchContext, Placement};
use serde_json::{Value, json};

use super::launch::{self, PreparedLaunch};
use crate::args::Launch;
use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::output::Output;

pub(super) async fn explain(flags: &Launch, output: Output) -> Outcome {
    let prepared = launch::prepare(flags, false, output).await?;
    if prepared.would_echo().await? {
        output.note(&format!("warning: `run` would refuse this. {}", launch::NO_MODEL));
    }
    let PreparedLaunch { owner, client, mut request, .. } = prepared;
    request.validate_only = true;
    let planned = client.create_session(request).await?;
    for warning in &planned.warnings {
        output.note(&format!("warning: {warning}."));
    }
    let information = planned.information.unwrap_or_default();
    let definition = document::parse(&information.definition_json)
        .and_then(|written| Definition::read(&written));
    let definition =
        definition.map_err(|problem| problem.about("The definition", Operation::Launch))?;

    let home = Home::locate()?;
    let network = home.network()?;
    let config = Config::read(&home)?;
    let explainer = Explainer {
        gate: home.gate(&network, &config),
        host: home.host(),
        backends: config.backends().into(),
    };
    let mut parts = vec![placement_json(
        "model",
        information.model_id(),
        &information.model_placement.clone().unwrap_or_default(),
    )];
    let mut outcome = Ok(());
    for (component, tool) in planned.tools.iter().zip(definition.tools) {
        let Some(placement) = &component.placement else {
            parts.push(
                json!({"kind": "tool", "name": component.name, "containment": "unavailable"}),
            );
            continue;
        };
        let mut part = placement_json("tool", &component.name, placement);
        let has_own_profile = tool.has_own_profile();
        let is_run_by_provider = matches!(tool.runs, Ok(Runs::AgentTools(_)));
        let server = match tool.runs {
            Ok(Runs::Server(server)) => Some(server),
            _ => None,
        };
        if server.is_some() || is_run_by_provider {
            let context = LaunchContext {
                session_id: information.session_id.clone(),
                component: component.name.clone(),
                trust: placement.trust.clone(),
                working_directory: placement.working_directory.clone(),
                reach: if has_own_profile { Vec::new() } else { flags.reach.clone() },
                ..Default::default()
            };
            let is_here = placement.machine_id == network.me().machine_id;
            let policy = is_here.then(|| explainer.explain(context, server));
            (part["containment"], part["policy"]) = match policy {
                None => ("decided-there".into(), Value::Null),
                Some(Ok(Explanation::NotAProcess)) => ("not-a-process".into(), Value::Null),
                Some(Ok(Explanation::Unconfined)) => ("unconfined".into(), Value::Null),
                Some(Ok(Explanation::Contained(policy))) => ("contained".into(), policy),
                Some(Err(error)) => {
                    output.error(&error, false);
                    outcome = Err(Failure::Reported);
                    ("refused".into(), Value::Null)
                }
            };
        }
        if is_run_by_provider {
            parts[0]["containment"] = part["containment"].clone();
        }
        parts.push(part);
    }
    let plain: Vec<_> = [format!("owner `{}`", owner.name)]
        .into_iter()
        .chain(parts.iter().flat_map(plain_lines))
        .collect();
    output
        .result(&json!({"owner": owner.name, "components": parts}), &plain.join("\n"))
        .and(outcome)
}

fn placement_json(kind: &str, name: &str, placement: &Placement) -> Value {
    let profile = |profile: &outrigger_wire::v1::TrustReference| json!({"name": profile.name, "revision": profile.revision});
    json!({
        "kind": kind,
        "name": name,
        "machine": placement.machine_name,
        "machineId": placement.machine_id,
        "trustProfiles": placement.trust.iter().map(profile).collect::<Value>(),
        "catalogEntry": placement.catalog_entry,
        "workingDirectory": Some(&placement.working_directory).filter(|folder| !folder.is_empty()),
        "containment": "not-a-process",
    })
}

fn plain_lines(part: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let [kind, name, machine, containment] =
        ["kind", "name", "machine", "containment"].map(|member| text(&part[member]));
    if containment == "unavailable" {
        return vec![format!("{kind} `{name}`: unavailable")];
    }
    let profiles = list(&part["trustProfiles"]);
    let names = profiles.iter().filter_map(|profile| profile["name"].as_str());
    let trust = format::profiles(names, part["catalogEntry"] == true);
    let mut lines = vec![format!(
        "{kind} `{name}` on `{machine}`, under {trust}: {}",
        containment.replace('-', " ")
    )];
    if containment != "not-a-process" {
        lines.push(format!(
            "  folder      {}",
            part["workingDirectory"].as_str().unwrap_or("one kept for the session")
        ));
    }
    let policy = &part["policy"];
    let grants = list(&policy["grants"]);
    // Grants add up, so reading a folder that it may also write says nothing.
    let is_outdone = |grant: &Value| {
        let is_wider =
            |other: &Value| other["path"] == grant["path"] && other["access"] == "read-write";
        grant["access"] != "read-write" && grants.iter().any(is_wider)
    };
    let shown = grants.iter().filter(|grant| !is_outdone(grant));
    lines.extend(
        shown.map(|grant| format!("  {:<10}  {}", text(&grant["access"]), text(&grant["path"]))),
    );
    lines
        .extend(list(&policy["denied"]).iter().map(|path| format!("  denied      {}", text(path))));
    lines.extend(policy["network"].as_str().map(|network| format!("  network     {network}")));
    for credential in list(&policy["credentials"]) {
        let [env, secret, header] = ["env", "secret", "header"].map(|it| text(&credential[it]));
        let hosts = Vec::from_iter(list(&credential["hosts"]).iter().map(text)).join(", ");
        lines.push(format!("  credential  {env}: the secret `{secret}`, in `{header}` to {hosts}"));
    }
    lines.extend(policy["backend"].as_str().map(|backend| format!("  back end    {backend}")));
    lines
}
