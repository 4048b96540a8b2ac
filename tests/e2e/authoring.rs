//! Every example of the pages on manifests and profiles parses, fits its schema, round-trips and resolves.

use std::collections::BTreeSet;

use outrigger_manifest::{Descriptor, Entity, EntityKind, Selection, document};
use serde_json::{Value, json};

use crate::support::*;

const GUIDE: &str = concat!(
    include_str!("../../docs/guides/write-an-agent.md"),
    include_str!("../../docs/reference/manifests.md"),
    include_str!("../../docs/reference/trust-profiles.md"),
);

fn examples() -> impl Iterator<Item = &'static str> {
    GUIDE
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix("yaml\n").or(block.strip_prefix("json\n")))
}

fn assert_fits(schema: &str, value: &Value) {
    let path = format!("{}/../../schemas/{schema}.schema.json", env!("CARGO_MANIFEST_DIR"));
    let validator =
        jsonschema::validator_for(&values(&std::fs::read_to_string(path).unwrap())[0]).unwrap();
    validator.validate(value).unwrap_or_else(|error| panic!("{schema}: {error}"));
    assert!(!validator.is_valid(&json!({"unheard-of": 1})), "{schema} takes anything");
}

#[test]
fn every_example_works_and_none_is_missing() {
    let laptop = Machine::founder();
    let _workers = ["gpu", "build"]
        .map(|name| laptop.enrol(Machine::new(), &[name, "--mine", "--role", "worker"]));
    let (mut strategies, mut selections, mut agents) = (BTreeSet::new(), Vec::new(), Vec::new());
    for text in examples() {
        let value = document::parse(text).unwrap();
        if let Ok(selection) = serde_json::from_value::<Selection>(value.clone()) {
            assert_eq!(json!(selection), value);
            selections.push(value.to_string());
            continue;
        }
        if value["type"].is_string() {
            assert_fits("connection-descriptor", &value);
            assert_eq!(json!(Descriptor::read(&value).unwrap()), value);
            continue;
        }
        let entity = Entity::parse(text).unwrap();
        if entity.kind == EntityKind::Session {
            assert_fits("agent-session", &value);
            let id = laptop.run(&["import", &laptop.write("session.jsonl", &value)]).ok().stdout;
            let stored = values(&laptop.run(&["export", id.trim()]).ok().stdout).remove(0);
            assert_fits("agent-session", &stored);
            let is_new = |member: &&String| {
                ["agent-session-id", "host-profile-entity-id"].contains(&member.as_str())
            };
            value
                .as_object()
                .unwrap()
                .keys()
                .filter(|member| !is_new(member))
                .for_each(|member| assert_eq!(stored[member], value[member]));
            continue;
        }
        let kind = entity.kind.name();
        assert_fits(
            kind.trim_start_matches("llm-"),
            if entity.kind == EntityKind::TrustProfile { &value } else { &entity.payload },
        );
        let file =
            laptop.write(&format!("{}.yaml", value["name"].as_str().unwrap_or("wrapped")), text);
        let applied = laptop.run(&["apply", "--all", "--json", &file]).ok();
        assert!(
            applied.stderr.lines().all(|warning| warning.contains("this version does not support")),
            "{}",
            applied.stderr
        );
        let name = applied.json()[0]["name"].as_str().unwrap().to_owned();
        assert_eq!(laptop.run(&["get", kind, &name, "--on", "gpu"]).ok().stdout, text);
        let resources = entity.payload["resources"].as_array().into_iter().flatten();
        strategies.extend(
            resources
                .filter(|it| it["kind"] == "executor")
                .map(|it| it["id"].as_str().unwrap().to_owned()),
        );
        agents.extend(
            [EntityKind::Manifest, EntityKind::Definition]
                .contains(&entity.kind)
                .then_some((name, entity.payload)),
        );
    }
    assert_eq!(
        Vec::from_iter(strategies),
        [
            "connection-descriptor",
            "local",
            "parameter",
            "trust-profile",
            "user-computer-profile-entity"
        ]
    );
    assert!(
        ["{\"trust-profile", "{\"user-computer-profile"]
            .iter()
            .all(|shape| selections.iter().any(|one| one.starts_with(shape)))
    );

    let mut spreads = BTreeSet::new();
    for ((name, payload), selection) in
        agents.iter().flat_map(|agent| selections.iter().map(move |one| (agent, one)))
    {
        let parameters = payload["parameters"]["properties"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["required"] == true);
        let value = |it: &Value| {
            format!(
                "--param={}={}",
                it["name"].as_str().unwrap(),
                if it["kind"] == "executor" { selection } else { "x" }
            )
        };
        let flags: Vec<_> = parameters.map(value).collect();
        let args: Vec<_> = ["explain", "--json", name]
            .into_iter()
            .chain(flags.iter().map(String::as_str))
            .collect();
        let parts = laptop.run(&args).ok().json()["components"].take();
        spreads.insert(
            parts
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|part| part["machine"].as_str())
                .collect::<BTreeSet<_>>()
                .len(),
        );
    }
    assert!(
        spreads.contains(&1) && spreads.contains(&3),
        "there is no all-local example, or no split one"
    );
}
