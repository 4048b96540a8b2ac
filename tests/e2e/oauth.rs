//! `mcp login`, against a scripted provider.

use serde_json::{Value, json};

use crate::support::*;

fn whoami(client: &mut Running) -> Value {
    client.ask(&request(1, "tools/call", json!({"name": "whoami"})))["result"]["content"][0]["text"]
        .take()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_is_kept_as_a_secret_refreshed_once_for_all_and_asked_for_again_when_revoked() {
    let ((mut laptop, worker), (_server, url)) = (Machine::pair(), listening("guarded.py", &[]));
    let connection = json!({"kind": "oauth", "endpoint": url});
    laptop.add_server("far", connection.clone(), "unconfined");
    let refusal = |machine: &Machine| {
        machine.connect(&["far"]).ask(&initialize())["error"]["message"].to_string()
    };
    assert!(refusal(&laptop).contains("outrigger mcp login far"));

    let secret = log_in(&laptop, "far").await;
    assert_eq!(laptop.run(&["secret", "list", "--json"]).ok().json(), json!([{"name": secret}]));
    let mut clients = [laptop.connect(&["far"]).greeted(), laptop.connect(&["far"]).greeted()];
    assert_eq!(whoami(&mut clients[0]), "Bearer access-1 None");
    get(&url.replace("/mcp", "/expire")).await;
    let answers = std::thread::scope(|scope| {
        clients.each_mut().map(|it| scope.spawn(|| whoami(it))).map(|it| it.join().unwrap())
    });
    assert_eq!(answers, ["Bearer access-2 None"; 2]);
    assert_eq!(
        get(&url.replace("/mcp", "/seen")).await.json::<Value>().await.unwrap(),
        json!(["code", "refresh"])
    );

    laptop.node = None;
    laptop.up(&[]);
    let agent = manifest(
        echo(),
        &[json!({"kind": "mcp", "serverName": "inline", "connection": connection})],
    );
    assert_eq!(
        laptop.run_agent(&agent, &["-p", "/tool whoami {}"]).ok().stdout,
        "Bearer access-2 None\n"
    );
    assert!(!laptop.run(&["logs"]).ok().stdout.contains("access-"));

    // Another machine's login is not the caller's to use, whatever the entry's kind.
    worker.add_server("far", json!({"endpoint": url}), "unconfined");
    log_in(&worker, &url).await;
    assert_eq!(whoami(&mut worker.connect(&["far"]).greeted()), "Bearer access-3 None");
    assert!(
        laptop.connect(&["far", "--on", "worker"]).ask(&initialize()).to_string().contains("401")
    );

    get(&url.replace("/mcp", "/revoke")).await;
    assert!(refusal(&laptop).contains("has expired. Run `outrigger mcp login far`"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registered_client_sends_its_secret_and_a_token_is_refreshed_before_it_expires() {
    let (machine, (_server, url)) = (Machine::founder(), listening("guarded.py", &["hush"]));
    let connection = json!({"kind": "oauth", "endpoint": url, "clientId": "known", "clientSecret": "${SECRET:client}", "scopes": ["read"]});
    machine.add_server("far", connection, "unconfined");
    machine.run(&["mcp", "login", "far"]).fails(&["secret set client"]);
    machine.set_secret("client", "hush");
    let file = format!("home/secrets/{}", log_in(&machine, "far").await);

    let mut record = values(&machine.read(&file)).remove(0);
    record["credentials"]["token_received_at"] = 1.into();
    machine.write(&file, record);
    assert_eq!(whoami(&mut machine.connect(&["far"]).greeted()), "Bearer access-2 None");
}
