//! Secrets stay on the machine that uses them, and parameters stay text.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

fn keyed(model: &Model, key: &str) -> Value {
    let mut definition = model.definition();
    definition["connection"]["apiKey"] = key.into();
    let mut agent = manifest(definition, &[]);
    agent["parameters"] = json!({"properties": [{"name": "token"}]});
    agent
}

fn last_key(model: &Model) -> String {
    model.requests().pop().unwrap().headers["authorization"].to_str().unwrap().into()
}

#[test]
fn a_secret_is_read_on_its_host_at_each_use() {
    let (laptop, worker) = Machine::pair();
    let model = Model::answering(|_| Reply::text("Hi."));
    laptop.set_secret("key", "the laptop's");
    laptop
        .run_agent(
            &keyed(&model, "${SECRET:key}"),
            &["--model-on", "worker", "--background", "-p", "Go"],
        )
        .fails(&["`worker` has no secret `key`", "outrigger secret set key"]);

    for saved in ["first\n", "\u{feff}second\r\n"] {
        worker.set_secret("key", saved);
        laptop.run(&["run", "--continue", "-p", "Go"]).ok();
        assert_eq!(
            last_key(&model),
            format!("Bearer {}", saved.trim_matches(|c: char| !c.is_ascii_alphabetic()))
        );
    }
    // A secret comes before the variable of the same name.
    laptop.set_secret("HOME", "the secret");
    laptop.run_agent(&keyed(&model, "${HOME}"), &["-p", "Go"]).ok();
    assert_eq!(last_key(&model), "Bearer the secret");
    assert_eq!(worker.run(&["secret", "list", "--json"]).ok().json(), json!([{"name": "key"}]));
    assert_eq!(
        worker.path("home/secrets/key").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    worker.run(&["secret", "remove", "key"]).ok();
    worker.run(&["secret", "remove", "key"]).fails(&["not-found"]);
    worker.run(&["secret", "set", "key"]).fails(&["1 byte"]);
    laptop
        .run_agent(&keyed(&model, "${SECRET:../identity/key.pem}"), &["-p", "Go"])
        .fails(&["A secret's name"]);
    laptop.run_agent(&keyed(&model, "${SECRET:PATH}"), &["-p", "Go"]).fails(&["no secret `PATH`"]);
}

#[test]
fn a_literal_key_moves_to_the_secrets_and_never_to_another_machine() {
    let laptop = Machine::founder();
    let server = laptop.enrol(Machine::new(), &["server", "--mine"]);
    let model = Model::answering(|_| Reply::text("Hi."));
    let literal = keyed(&model, "sk-literal");
    for (agent, flags) in
        [(&literal, &[][..]), (&keyed(&model, "${token}"), &["--param", "token=sk-literal"])]
    {
        let frames =
            laptop.run_agent(agent, &[flags, &["--json", "-p", "Go"]].concat()).ok().stdout;
        assert_eq!(last_key(&model), "Bearer sk-literal");
        assert!(
            !(frames + &laptop.run(&["export", &laptop.session("id")]).ok().stdout)
                .contains("sk-literal")
        );
    }
    assert_eq!(laptop.run(&["secret", "list", "--json"]).json().as_array().unwrap().len(), 1);

    laptop.apply("laptop", "mine", &literal).ok();
    for refused in [
        laptop.run_agent(&literal, &["--model-on", "server", "-p", "Go"]),
        laptop.run_agent(&literal, &["--on", "server", "-p", "Go"]),
        laptop.apply("server", "mine", &literal),
        server.run(&["get", "manifest", "mine", "--on", "laptop"]),
    ] {
        assert!(!refused.fails(&["connection.apiKey", "secret set"]).stderr.contains("sk-literal"));
    }
    assert!(
        !server.metrics().contains("CreateSession") && !server.metrics().contains("ApplyEntity")
    );
}

#[test]
fn a_parameters_value_adds_no_argument_and_expands_no_secret() {
    let (laptop, worker) = Machine::pair();
    worker.set_secret("key", "hidden");
    worker.write("work/server.py", SERVER);
    let connection = json!({"endpoint": "stdio://python3?arg=server.py&arg=${text}&env=KEY=${text} ${SECRET:key}"});
    let mut agent = manifest(
        echo(),
        &[json!({"kind": "mcp", "serverName": "s", "connection": connection, "executor": "far"})],
    );
    agent["parameters"] =
        json!({"properties": [{"name": "text", "kind": "string", "required": true}]});
    laptop.run_agent(&agent, &["-p", ABOUT]).fails(&["agent.json", "--param text=VALUE"]);

    let text = "a b&arg=--evil %26 ${SECRET:key} ${PATH} $${x} $(id)";
    let about = laptop
        .run_agent(
            &agent,
            &["--cwd", &worker.text_path("work"), "--param", &format!("text={text}"), "-p", ABOUT],
        )
        .ok()
        .json();
    assert_eq!((&about["args"], &about["key"]), (&json!([text]), &json!(format!("{text} hidden"))));
}

#[test]
fn a_literal_key_in_a_servers_env_is_treated_as_any_other() {
    let (laptop, _worker) = Machine::pair();
    let mut tool =
        json!({"kind": "mcp", "serverName": "own", "connection": teller(&[], "hunter2")});
    let ran = laptop
        .run_agent(&manifest(echo(), std::slice::from_ref(&tool)), &["--json", "-p", "Hi"])
        .ok();
    let export = laptop.run(&["export", &laptop.session("id")]).ok().stdout;
    assert!(!format!("{}{}{export}", ran.stdout, ran.stderr).contains("hunter2"));
    assert_eq!(laptop.sh("grep -rl hunter2 ../home | xargs dirname"), "../home/secrets\n");
    assert!(
        laptop.run(&["run", "--continue", "--yes", "-p", ABOUT]).ok().stdout.contains("hunter2")
    );

    tool["executor"] = "far".into();
    let refused =
        laptop.run_agent(&manifest(echo(), &[tool]), &["-p", "Hi"]).fails(&["env.KEY", "secret"]);
    assert!(!refused.stderr.contains("hunter2"));
}
