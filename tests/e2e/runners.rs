//! `npx` and `uvx`, contained, with a registry on loopback.

use serde_json::{Value, json};

use crate::support::*;

async fn assert_runs(command: Value, variable: &str, path: &str, from: &str) {
    let (machine, (_registry, url)) = (Machine::founder(), listening("registry.py", &[]));
    let mut entry = command;
    entry["env"] = json!({variable: format!("{url}{path}")});
    let file = machine.write("client.json", json!({"mcpServers": {"tiny": entry}}));
    assert_eq!(
        machine.run(&["mcp", "import", &file, "--json"]).ok().json()["servers"][0]["status"],
        "ready"
    );
    let ask = |flags: &[&str]| machine.connect(&[&["tiny"], flags].concat()).ask(&initialize());

    machine.write(
        "home/catalog/elsewhere.json",
        json!({"allowed-hosts": [url.trim_start_matches("http://").replace(".1:", ".2:")]}),
    );
    machine.add_server("astray", entry, "elsewhere");
    for refused in
        [machine.connect(&["astray"]).ask(&initialize()), ask(&["--trust-profile", "workspace"])]
    {
        assert!(
            refused["error"]["message"].as_str().unwrap().contains("package registry"),
            "{refused}"
        );
    }
    assert_eq!(
        format!("http://{}", machine.audited("egress-refused")[0]["destination"].as_str().unwrap()),
        url
    );

    let mut downloads = Vec::new();
    for _ in 0..2 {
        let answer = ask(&[]);
        assert_eq!(answer["result"]["from"], from, "{answer}\n{}", machine.run(&["logs"]).stdout);
        let listed = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .get(format!("{url}/downloads"))
            .send();
        downloads.push(listed.await.unwrap().json::<Vec<String>>().await.unwrap());
    }
    assert!(!downloads[0].is_empty() && downloads[0] == downloads[1], "{downloads:?}");
    assert!(machine.audited("launched").iter().all(|launch| launch["backend"] == "mxc"));
    assert!(!machine.path(".npm").exists() && !machine.path(".cache").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn npx_fetches_once_if_its_registry_is_allowed_and_says_so_if_not() {
    assert_runs(
        json!({"command": "npx", "args": ["-y", "tiny"]}),
        "npm_config_registry",
        "/",
        "npm",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn uvx_fetches_once_if_its_registry_is_allowed_and_says_so_if_not() {
    let command = json!({"command": tool("servers/bin/uvx"), "args": ["tiny"]});
    assert_runs(command, "UV_DEFAULT_INDEX", "/simple", "pypi").await;
}
