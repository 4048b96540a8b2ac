use outrigger_wire::v1::CommandLine;
use outrigger_wire::v1::program::Kind;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::placeholder::{expand, unescape};
use crate::*;

fn launch(connection: Value, values: &[(&str, &str)]) -> Result<ResolvedManifest, Problem> {
    let manifest = json!({
        "name": "m",
        "parameters": {"properties": [{"name": "a"}, {"name": "b", "default": ""}, {"name": "where", "kind": "executor"}]},
        "template": {
            "kind": "prompt",
            "name": "m",
            "description": "${a}",
            "instructions": "<${a}${b}> $${a} ${other}",
            "model": {"id": "echo", "provider": "echo"},
            "tools": [{"kind": "mcp", "serverName": "s", "connection": connection}],
        },
    });
    let values = values.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    ResolvedManifest::resolve(
        &Entity::parse(&manifest.to_string())?,
        Some(&Inputs { values, ..Default::default() }),
    )
}

fn line(agent: &ResolvedManifest) -> CommandLine {
    // From what is stored, as after a restart.
    let tool = Definition::read(&agent.written).unwrap().tools.remove(0);
    use outrigger_wire::v1::{Program, open_start::Server};
    let Ok(Runs::Server(Server::Program(Program { kind: Some(Kind::CommandLine(line)) }))) =
        tool.runs
    else {
        panic!("not a command")
    };
    line
}

#[test]
fn a_string_that_is_only_an_unset_parameter_is_dropped() {
    let agent =
        launch(json!({"endpoint": "stdio://x?arg=${a}&arg=-${a}&env=K=${a}"}), &[]).unwrap();
    assert_eq!((line(&agent).args, line(&agent).env.len()), (vec!["-".into()], 0));
    assert!(agent.written.get("description").is_none());
}

#[test]
fn a_value_cannot_become_a_command_or_undo_a_placeholder() {
    let refused = |connection, values: &[_]| launch(connection, values).unwrap_err().to_string();
    assert!(
        refused(json!({"endpoint": "${a}"}), &[("a", "stdio://sh?arg=-c")])
            .contains("cannot become a command")
    );
    assert!(
        refused(json!({"command": "x", "env": {"K": "${a}${HOST}"}}), &[("a", "$")])
            .contains("ends in `$`")
    );
    assert!(refused(json!({"command": "${where}"}), &[]).contains("is an executor"));
    assert!(refused(json!({"command": "x"}), &[("A", "")]).contains("no parameter named `A`"));
    assert!(refused(json!({"command": "x"}), &[("where", "worker")]).contains("needs a selection"));
    assert!(
        refused(json!({"command": "${a}".repeat(100_000)}), &[("a", &"x".repeat(100_000))])
            .contains("1 MiB")
    );
}

#[test]
fn a_selection_may_be_json_text() {
    let agent =
        launch(json!({"command": "x"}), &[("where", r#"{"trust-profile": "gpu"}"#)]).unwrap();
    assert_eq!(agent.selections["where"], Selection::TrustProfile("gpu".into()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_value_stays_text(a in r"(\$|\{|\}|\$\{SECRET:k\}|\$\{b\}|SECRET:k|&arg=|%26| |#){0,5}", b in r"(\$|\{SECRET:k\}|\}){0,3}") {
        let connection = json!({"endpoint": "stdio://x?arg=${a}${b}&env=K=${a}${b}-${HOST}"});
        let agent = launch(connection, &[("a", &a), ("b", &b)]).unwrap();
        let line = line(&agent);
        prop_assert_eq!(line.args.iter().map(|arg| unescape(arg)).collect::<Vec<_>>(), [format!("{a}{b}")]);
        prop_assert_eq!(expand(&line.env["K"], &|name| Ok(format!("[{name}]"))).unwrap(), format!("{a}{b}-[HOST]"));
        prop_assert_eq!(agent.definition.instructions, format!("<{a}{b}> ${{a}} ${{other}}"));
    }
}
