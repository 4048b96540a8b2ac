//! The input is a file of the catalog: a manifest, a definition, a server or a profile.

use outrigger_manifest::{
    Definition, Entity, EntityKind, FieldKind, Form, Inputs, McpServer, ResolvedManifest, document,
    keys,
};
use outrigger_trust::Profile;
use serde_json::Value;

/// Would be more than text if a value were ever read again.
const VALUE: &str = "\"&arg=${SECRET:PLANTED}";

pub(crate) fn check(input: &[u8]) {
    let Ok(source) = document::text(input) else { return };
    if let (Ok(ours), Ok(plain)) = (document::parse(source), serde_json::from_str::<Value>(source))
        && document::is_json(source)
    {
        assert!(is_alike(&ours, &plain), "{ours} is not {plain}");
    }
    let Ok(entity) = Entity::parse(source) else { return };
    drop(keys::check_none(&entity.payload));
    match entity.kind {
        EntityKind::McpServer => drop(McpServer::read(&entity.payload)),
        EntityKind::TrustProfile => drop(Profile::read(&entity.payload)),
        _ => check_agent(&entity, source),
    }
}

fn check_agent(entity: &Entity, source: &str) {
    let checked = ResolvedManifest::resolve(entity, None);
    let Ok(form) = Form::of(entity) else { return assert!(checked.is_err()) };
    let texts = form.fields.into_iter().filter(|field| matches!(field.kind, FieldKind::Text(_)));
    let values = texts.map(|field| (field.name, VALUE.into())).collect();
    let given = Inputs { values, ..Default::default() };
    let (model, endpoint) = (Some("openai/m".into()), Some("http://localhost/v1".into()));
    let with_model = Inputs { model, endpoint, ..given.clone() };
    for inputs in [Inputs::default(), given, with_model] {
        let Ok(agent) = ResolvedManifest::resolve(entity, Some(&inputs)) else { continue };
        // A session stores this text, and must be able to start from it again.
        let stored = serde_json::from_str(&agent.written.to_string()).unwrap();
        assert_eq!(Definition::read(&stored).unwrap().tools.len(), agent.definition.tools.len());
        if !source.contains("PLANTED") {
            let connection = agent.written["model"]["connection"].to_string();
            let unescaped = connection.replace("$${SECRET:PLANTED}", "");
            assert!(!unescaped.contains("${SECRET:PLANTED}"), "a value names a secret");
        }
    }
}

/// Two readers may round a number differently.
fn is_alike(ours: &Value, plain: &Value) -> bool {
    match (ours, plain) {
        (Value::Number(ours), Value::Number(plain)) => {
            let (ours, plain) = (ours.as_f64().unwrap(), plain.as_f64().unwrap());
            (ours - plain).abs() <= plain.abs().max(1.0) * 1e-12
        }
        (Value::Array(ours), Value::Array(plain)) => {
            ours.len() == plain.len() && ours.iter().zip(plain).all(|(a, b)| is_alike(a, b))
        }
        (Value::Object(ours), Value::Object(plain)) => {
            ours.keys().eq(plain.keys())
                && ours.values().zip(plain.values()).all(|(a, b)| is_alike(a, b))
        }
        _ => ours == plain,
    }
}
