//! Keys that a file holds literally. Such a key may be used only on the machine where it was
//! written.

mod looks;

use serde_json::{Value, json};

pub use self::looks::{Look, holds_secret, is_path, is_secret_name, look};
use crate::problem::join;
use crate::{Bindings, Problem, placeholder, stdio};

const KEY_MEMBERS: [&str; 2] = ["apiKey", "clientSecret"];

/// A literal key, in its place.
pub struct Literal<'a> {
    member: String,
    /// What [`Bindings::of`] needs to say where it is used.
    pub executor: Option<String>,
    pub default_executor: &'static str,
    pub text: &'a mut String,
}

impl Literal<'_> {
    pub fn must_not_cross(&self) -> Problem {
        let advice = "is a literal key, which cannot go to another machine; run `outrigger secret set NAME` \
                    where it is used, and write `${SECRET:NAME}`";
        Problem::invalid(&self.member, advice)
    }
}

/// Finds the literal keys in every `connection` of a payload.
pub fn literals(payload: &mut Value) -> Vec<Literal<'_>> {
    let mut found = Vec::new();
    search(payload, "", &mut found);
    found
}

/// Refuses a payload that would take a key with it.
pub fn check_none(payload: &Value) -> Result<(), Problem> {
    literals(&mut payload.clone()).first().map_or(Ok(()), |key| Err(key.must_not_cross()))
}

fn search<'a>(value: &'a mut Value, path: &str, found: &mut Vec<Literal<'a>>) {
    let places = ["/options/executor", "/options/additionalProperties/executor", "/executor"];
    let executor = places.iter().find_map(|place| value.pointer(place)?.as_str()).map(String::from);
    let default_executor =
        if path.ends_with("model") { Bindings::MODEL_DEFAULT } else { Bindings::TOOLS_DEFAULT };
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                search(item, &format!("{path}[{index}]"), found);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                let path = join(path, name);
                if name != "connection" {
                    search(member, &path, found);
                    continue;
                }
                let literal = |(name, text): (String, _)| Literal {
                    member: join(&path, &name),
                    executor: executor.clone(),
                    default_executor,
                    text,
                };
                found.extend(of_connection(member).into_iter().map(literal));
            }
        }
        _ => {}
    }
}

/// A key in a `stdio://` endpoint needs a string of its own, to be replaced.
fn spell_out(connection: &mut Value) {
    let Some(Ok(line)) = connection["endpoint"].as_str().and_then(stdio::parse) else { return };
    if line.env.iter().any(|(name, value)| is_key(name, value)) {
        *connection =
            json!({"kind": "stdio", "command": line.command, "args": line.args, "env": line.env});
        if !line.cwd.is_empty() {
            connection["cwd"] = line.cwd.into();
        }
    }
}

fn is_literal(text: &str) -> bool {
    !text.is_empty() && placeholder::names(text).next().is_none()
}

fn is_key(name: &str, value: &str) -> bool {
    is_literal(value) && look(name, value) == Look::Key
}

fn of_connection(connection: &mut Value) -> Vec<(String, &mut String)> {
    spell_out(connection);
    let mut keys = Vec::new();
    for (member, value) in connection.as_object_mut().into_iter().flatten() {
        match value {
            Value::String(text) if KEY_MEMBERS.contains(&member.as_str()) && is_literal(text) => {
                keys.push((member.clone(), text))
            }
            Value::Object(named) if member == "headers" || member == "env" => {
                for (name, value) in named {
                    if let Value::String(text) = value
                        && is_key(name, text)
                    {
                        keys.push((format!("{member}.{name:.64}"), text));
                    }
                }
            }
            _ => {}
        }
    }
    keys
}
