//! `outrigger models`.

use serde_json::{Value, json};

use crate::support::*;

fn listed(machine: &Machine, provider: &str, endpoint: &str) -> Value {
    let rows = machine.run(&["models", provider, "--endpoint", endpoint, "--json"]).ok().json();
    rows.as_array().unwrap().iter().map(|row| json!([row["model"], row["contextWindow"]])).collect()
}

#[test]
fn each_apis_models_are_listed_page_by_page_with_their_windows() {
    let laptop = Machine::new();
    let claude = Model::start([])
        .describing("/v1/models?limit=1000", json!({"data": [{"id": "b", "max_input_tokens": 9000}], "has_more": true, "last_id": "b"}))
        .describing("/v1/models?limit=1000&after_id=b", json!({"data": [{"id": "a"}], "has_more": false, "last_id": "a"}));
    assert_eq!(
        listed(&laptop, "anthropic", &format!("{}/v1", claude.url)),
        json!([["anthropic/a", null], ["anthropic/b", 9000]])
    );

    let entry = |name, method| json!({"name": name, "inputTokenLimit": 8000, "supportedGenerationMethods": [method]});
    let others = Model::start([])
        .describing(
            "/v1beta/models?pageSize=1000",
            json!({"models": [entry("models/e", "embedContent")], "nextPageToken": "a+b"}),
        )
        .describing(
            "/v1beta/models?pageSize=1000&pageToken=a%2Bb",
            json!({"models": [entry("models/g", "generateContent")]}),
        )
        .describing("/api/tags", json!({"models": [{"name": "q:8b"}]}))
        .describing(
            "/v1/models",
            json!({"data": [{"id": "x/y\u{1b}[2J", "context_length": 7000}]}),
        );
    assert_eq!(listed(&laptop, "gemini", &others.url), json!([["gemini/g", 8000]]));
    assert_eq!(listed(&laptop, "ollama", &others.url), json!([["ollama/q:8b", null]]));
    let table = laptop
        .run(&["models", "openrouter", "--endpoint", &format!("{}/v1", others.url)])
        .ok()
        .stdout;
    assert_eq!(table, "MODEL                    CONTEXT\nopenrouter/x/y\\u001b[2J  7000\n");

    laptop.run(&["models", "openai", "--endpoint", &others.url]).fails(&["HTTP 404", "base URL"]);
    laptop
        .run(&["models", "openai", "--endpoint", &others.url, "--key-secret", "absent"])
        .fails(&["secret set absent"]);
    laptop.run(&["models", "oracle"]).fails(&["`oracle`", "`gemini`"]);
}

mod on_hosts {
    use super::*;

    /// The host reaches nothing but its own loopback, where the default ports are free.
    #[test]
    fn with_no_provider_each_one_that_has_a_key_is_asked() {
        let Some(lan) = Lan::new() else { return };
        let host = lan.host();
        let laptop = Machine::new().on(&host);
        laptop.run(&["models"]).fails(&["No provider has a key", "ANTHROPIC_API_KEY"]);

        let listener = host.run(|| std::net::TcpListener::bind("127.0.0.1:11434").unwrap());
        let _ollama = Model::listening(listener, |_| Reply::text(""))
            .describing("/api/tags", json!({"models": [{"name": "q"}]}));
        assert!(laptop.run(&["models"]).ok().stdout.contains("ollama/q"));

        let closed =
            host.run(|| std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let mut laptop = laptop;
        laptop
            .env
            .extend([("XAI_API_KEY", "k3y".into()), ("HTTPS_PROXY", format!("http://{closed}"))]);
        assert!(laptop.run(&["models"]).fails(&["`xai` is left out"]).stdout.contains("ollama/q"));
    }
}
