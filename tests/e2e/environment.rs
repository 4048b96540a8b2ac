//! The variables of a node that a command has started.

use crate::support::*;

fn asking(model: &Model) -> serde_json::Value {
    let mut definition = model.definition();
    definition["connection"]["apiKey"] = "${TEAM_API_KEY}".into();
    manifest(definition, &[])
}

#[test]
fn a_later_command_gets_its_own_key_or_is_refused() {
    let (mut laptop, model) = (Machine::new(), Model::answering(|_| Reply::text("Hi.")));
    let last_key = || model.requests().pop().unwrap().headers["authorization"].clone();
    for key in ["first", "second"] {
        laptop.env = vec![("TEAM_API_KEY", key.into())];
        laptop.run_agent(&asking(&model), &["-p", "Go"]).ok();
        assert_eq!(last_key(), format!("Bearer {key}"));
    }

    laptop.run(&["run", "echo", "--background", "-p", "Stay"]).ok();
    laptop.env = vec![("TEAM_API_KEY", "third".into())];
    let ran = laptop
        .run_agent(&asking(&model), &["-p", "Go"])
        .fails(&["another TEAM_API_KEY", "outrigger down"]);
    assert!(model.requests().len() == 2 && !ran.stderr.contains("second"));
    laptop.set_secret("TEAM_API_KEY", "stored");
    laptop.run_agent(&asking(&model), &["-p", "Go"]).ok();
    assert_eq!(last_key(), "Bearer stored");
}

#[test]
fn a_later_command_gets_its_own_path_or_is_told() {
    let mut laptop = Machine::new();
    let agent =
        manifest(echo(), &[serde_json::json!({"kind": "shell", "trust-profile": "unconfined"})]);
    let which = ["--yes", "-p", r#"/tool shell {"command": "which-one"}"#];
    for folder in ["one", "two"] {
        laptop.write_script(&format!("{folder}/which-one"), &format!("echo from-{folder}"));
        laptop.search_first(&laptop.path(folder));
        assert!(laptop.run_agent(&agent, &which).ok().stdout.contains(&format!("from-{folder}")));
    }
    laptop.run(&["run", "echo", "--background", "-p", "Stay"]).ok();
    laptop.search_first(&laptop.path("one"));
    assert!(laptop.run_agent(&agent, &which).ok().stderr.contains("the node keeps the PATH"));
}

#[test]
fn an_mcp_server_gets_a_later_commands_key_or_is_refused() {
    let mut laptop = Machine::new();
    laptop.add_server("teller", teller(&[], "${TEAM_API_KEY}"), "unconfined");
    let about = request(1, "tools/call", serde_json::json!({"name": "about", "arguments": {}}));
    let key_of = |laptop: &Machine| laptop.connect(&["teller"]).greeted().ask(&about).to_string();
    laptop.env = vec![("TEAM_API_KEY", "first".into())];
    assert!(key_of(&laptop).contains("first"));

    laptop.env = vec![("TEAM_API_KEY", "second".into())];
    laptop.run(&["mcp", "connect", "teller"]).fails(&["another TEAM_API_KEY", "outrigger down"]);
    eventually("the node is idle", || {
        laptop.run(&["ps", "--json"]).ok().json() == serde_json::json!([])
    });
    drop(laptop.serve(&["teller"]));
    assert!(key_of(&laptop).contains("second"));

    laptop.env.clear();
    assert!(key_of(&laptop).contains("second"));
}
