//! The reference's generated tables. `OUTRIGGER_WRITE_DOCS=1` rewrites them.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::checkout;
use crate::support::*;

const START: &str = "<!-- generated -->\n";
const END: &str = "<!-- /generated -->\n";

/// Asserts that the page has this table between its two markers.
fn assert_generated(page: &str, table: &str) {
    let text = fs::read_to_string(checkout(page)).unwrap();
    let (before, rest) = text.split_once(START).unwrap();
    let (_, after) = rest.split_once(END).unwrap();
    let expected = format!("{before}{START}\n{table}\n{END}{after}");
    if std::env::var_os("OUTRIGGER_WRITE_DOCS").is_some() {
        fs::write(checkout(page), expected).unwrap();
    } else {
        assert!(text == expected, "{page} has drifted; set OUTRIGGER_WRITE_DOCS=1");
    }
}

/// The description of each command, by its words, such as `mcp serve`.
///
/// They are read from fish's completions, which do not depend on how `--help` is laid out.
pub(super) fn commands(machine: &Machine) -> BTreeMap<String, String> {
    let command = |line: &str| {
        let (condition, rest) = line.split_once(" -f -a \"")?;
        let (name, description) = rest.split_once("\" -d '")?;
        let words = match condition.split_once("_using_subcommand ") {
            Some((_, parent)) => format!("{} {name}", parent.split_once(';')?.0),
            None => name.to_owned(),
        };
        let is_help =
            condition.contains("; and __fish_seen") || words.split(' ').any(|it| it == "help");
        let description = description.strip_suffix('\'')?.replace("\\'", "'");
        (!is_help).then_some((words, description))
    };
    machine.run(&["completions", "fish"]).ok().stdout.lines().filter_map(command).collect()
}

#[test]
fn the_list_of_commands_is_that_of_the_binary() {
    let mut table = String::from("| Command | Does |\n|---|---|\n");
    for (words, description) in commands(&Machine::new()) {
        table += &format!("| `{words}` | {description} |\n");
    }
    assert_generated("docs/reference/cli.md", &table);
}

/// A setting's description on one line, with its default if the schema has one.
fn describe(setting: &Value) -> Option<String> {
    let description = setting["description"].as_str()?.replace('\n', " ");
    let default = &setting["default"];
    if default.is_null() || *default == json!([]) {
        return Some(description);
    }
    Some(format!("{description} Default: `{default}`."))
}

/// The rows of one top-level key. A TOML table has a row, and so has each key that it describes.
fn rows(schema: &Value, key: &str) -> String {
    let setting = &schema["properties"][key];
    let references = [setting, &setting["items"], &setting["anyOf"][0]];
    let Some(reference) = references.iter().find_map(|it| it["$ref"].as_str()) else {
        return format!("| `{key}` | {} |\n", describe(setting).unwrap());
    };
    let table = schema.pointer(reference.trim_start_matches('#')).unwrap();
    let name = if setting["type"] == "array" { format!("[[{key}]]") } else { format!("[{key}]") };
    let mut summary: Vec<_> = [setting, table].into_iter().filter_map(describe).collect();
    let mut undescribed = Vec::new();
    let mut described = String::new();
    for (inner, setting) in table["properties"].as_object().unwrap() {
        match describe(setting) {
            Some(description) => described += &format!("| `{key}.{inner}` | {description} |\n"),
            None => undescribed.push(format!("`{inner}`")),
        }
    }
    if !undescribed.is_empty() {
        summary.push(format!("Takes {}.", undescribed.join(", ")));
    }
    format!("| `{name}` | {} |\n{described}", summary.join(" "))
}

#[test]
fn the_list_of_settings_is_that_of_the_schema() {
    let schema = fs::read_to_string(checkout("schemas/host-configuration.schema.json")).unwrap();
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let keys = schema["properties"].as_object().unwrap().keys();
    let rows: String = keys.map(|key| rows(&schema, key)).collect();
    assert_generated("docs/reference/node.md", &format!("| Key | Meaning |\n|---|---|\n{rows}"));
}
