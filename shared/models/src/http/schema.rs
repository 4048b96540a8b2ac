//! Rewrites a tool's input schema so that every API accepts it. The tool still checks its input.

use serde_json::{Map, Value, json};

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The other keywords that APIs refuse at the top of a schema.
const REFUSED_AT_TOP: [&str; 6] = ["enum", "const", "not", "$schema", "$ref", "$id"];
/// References can form a cycle, and can multiply at each level.
const MAX_BRANCHES: usize = 256;

type Schema = Map<String, Value>;

/// Returns an object schema with `properties`, no top-level combinator, and `items` in every array.
pub(super) fn portable(json: &str) -> Value {
    let root = Value::from(serde_json::from_str::<Schema>(json).unwrap_or_default());
    let mut budget = MAX_BRANCHES;
    let mut schema = flattened(&root, &root, &mut budget);
    // The properties of all branches are on offer, so the model must be told which go together.
    let rules =
        COMBINATORS[1..].iter().filter_map(|name| Some(format!("{name}: {}", root.get(name)?)));
    let rules = rules.collect::<Vec<_>>().join("; ");
    if !rules.is_empty() {
        let own = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{own} The input must match {rules}");
        schema.insert("description".into(), description.trim_start().into());
    }
    schema.retain(|keyword, _| !REFUSED_AT_TOP.contains(&keyword.as_str()));
    schema.insert("type".into(), "object".into());
    if !schema.get("properties").is_some_and(Value::is_object) {
        schema.insert("properties".into(), json!({}));
    }
    let mut schema = Value::from(schema);
    add_items(&mut schema);
    schema
}

/// Merges the properties of the schema's branches and of its `$ref` into the schema itself.
fn flattened(schema: &Value, root: &Value, budget: &mut usize) -> Schema {
    let mut flat = schema.as_object().cloned().unwrap_or_default();
    let target =
        schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let mut groups = vec![(true, target.into_iter().collect::<Vec<_>>())];
    for name in COMBINATORS {
        flat.shift_remove(name);
        groups.push((name == "allOf", schema[name].as_array().into_iter().flatten().collect()));
    }
    for (all_apply, branches) in groups {
        let taken = branches.len().min(*budget);
        *budget -= taken;
        let branches: Vec<_> =
            branches[..taken].iter().map(|branch| flattened(branch, root, budget)).collect();
        for branch in &branches {
            merge_properties(&mut flat, branch);
            let is_needed = |name: &&Value| {
                all_apply || branches.iter().all(|other| required(other).contains(name))
            };
            let mut names = required(&flat).to_vec();
            let more =
                required(branch).iter().filter(|name| is_needed(name) && !names.contains(name));
            names.extend(more.cloned().collect::<Vec<_>>());
            if !names.is_empty() {
                flat.insert("required".into(), names.into());
            }
        }
    }
    flat
}

fn required(schema: &Schema) -> &[Value] {
    schema.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// A property that two branches define differently may be either.
fn merge_properties(flat: &mut Schema, branch: &Schema) {
    let Value::Object(all) = flat.entry("properties").or_insert_with(|| json!({})) else { return };
    for (name, new) in branch.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let old = all.entry(name).or_insert_with(|| new.clone());
        let is_bare_choice = old.as_object().is_some_and(|object| object.len() == 1);
        if old == new {
            continue;
        }
        match old.get_mut("anyOf").and_then(Value::as_array_mut).filter(|_| is_bare_choice) {
            Some(choices) if choices.contains(new) => {}
            Some(choices) => choices.push(new.clone()),
            None => *old = json!({"anyOf": [old.take(), new]}),
        }
    }
}

fn add_items(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    let kinds = schema.get("type").unwrap_or(&Value::Null);
    if kinds == "array" || kinds.as_array().is_some_and(|kinds| kinds.contains(&json!("array"))) {
        schema.entry("items").or_insert_with(|| json!({}));
    }
    for (keyword, below) in schema {
        match (keyword.as_str(), below) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(add_items);
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(add_items)
            }
            ("items" | "additionalProperties", below) => add_items(below),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_become_properties_and_only_what_all_need_is_required() {
        let written = json!({
            "$defs": {"Get": {"properties": {"op": {"const": "get"}, "id": {"type": "string"}}, "required": ["op", "id"]}},
            "oneOf": [
                {"$ref": "#/$defs/Get"},
                {"properties": {"op": {"const": "list"}, "tags": {"type": "array"}}, "required": ["op"]},
            ],
        });
        let schema = portable(&written.to_string());
        assert_eq!(
            schema["properties"],
            json!({
                "op": {"anyOf": [{"const": "get"}, {"const": "list"}]},
                "id": {"type": "string"},
                "tags": {"type": "array", "items": {}},
            })
        );
        assert_eq!((&schema["type"], &schema["required"]), (&json!("object"), &json!(["op"])));
        assert!(schema.get("oneOf").is_none());
        assert!(schema["description"].as_str().unwrap().contains("oneOf"));
    }

    #[test]
    fn an_ordinary_schema_is_unchanged_and_a_broken_one_takes_anything() {
        let plain = json!({"type": "object", "properties": {"type": {"type": "string"}}, "required": ["type"]});
        assert_eq!(portable(&plain.to_string()), plain);
        for broken in
            ["", "[]", "{}", r##"{"$ref": "#", "allOf": [{"$ref": "#"}, {"$ref": "#"}]}"##]
        {
            assert_eq!(portable(broken), json!({"type": "object", "properties": {}}), "{broken}");
        }
    }
}
