//! Homes that have an identity and no node.

use std::os::unix::fs::PermissionsExt;

use outrigger_transport::{Dialer, Service};

use super::*;

const CLIENT: [&str; 4] = ["ci", "--mine", "--role", "client"];

#[tokio::test(flavor = "multi_thread")]
async fn a_client_uses_its_users_machines_and_never_starts_a_node() {
    let (laptop, _worker) = Machine::pair();
    let ci = joined(&laptop, &CLIENT);

    assert_eq!(use_tool(&ci, "worker").ok().stdout, "hello\n");
    let id = ci.session("id");
    assert_eq!(ci.session("owner"), "laptop");
    assert_eq!(ci.run(&["send", &id, "Again", "--wait"]).ok().stdout, "Again\n");
    let archive = ci.write("archive.jsonl", ci.run(&["export", &id]).ok().stdout);
    let entry =
        json!({"serverName": "odd", "connection": teller(&[], ""), "trust-profile": "unconfined"});
    let entry = ci.write("odd.json", entry);
    assert_eq!(
        ci.run(&["apply", &entry, "--all", "--json"]).ok().json().as_array().unwrap().len(),
        2
    );
    for command in [
        &["import", &archive][..],
        &["explain", "echo"],
        &["get", "mcp-server", "odd"],
        &["delete", "mcp-server", "odd"],
        &["sessions", "delete", &id],
        &["doctor"],
    ] {
        ci.run(command).ok();
    }
    let mut connected = ci.start(&["mcp", "connect", "odd", "--on", "worker"]);
    connected.write("{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"tools/list\"}\n");
    connected.expect("greet");
    assert_eq!(listed(&ci, "worker")["route"], "direct");
    assert_eq!(ci.client().sessions("").await.unwrap().len(), 1);

    ci.run(&["up"]).fails(&["is a client"]);
    ci.run(&["ps"]).fails(&["has no node"]);
    ci.run(&["invite", "x", "--mine"]).fails(&["unauthorized"]);
    use_tool(&laptop, "ci").fails(&["cannot be reached"]);
    assert!(!ci.path("home/store").exists() && !ci.path("home/run/owner.address").exists());

    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    ci.run(&["run", "echo", "-p", "Hi"]).fails(&["--on", "default-owner"]);
    assert_eq!(ci.identity()["ownerId"], Value::Null);
    let endpoint = ci.run(&["identity", "--on", "desk", "--json"]).ok().json();
    assert_eq!(endpoint["address"], desk.ready["address"]);
    ci.write("home/config.toml", "default-owner = 'desk'");
    drop(laptop);
    assert!(ci.run(&["run", "echo", "-p", "Hi"]).ok().stderr.contains("on `desk`"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ttl_ends_a_client_and_without_one_its_commands_renew_it() {
    let laptop = founder_issuing("12s");
    let steady = joined(&laptop, &["steady", "--mine", "--role", "client"]);
    let brief = joined(&laptop, &[&CLIENT[..], &["--ttl", "8s"]].concat());
    let (steady_end, brief_end) = (end_of(&steady), end_of(&brief));
    laptop.run(&["invite", "ci", "--rejoin"]).fails(&["--ttl"]);
    let library = brief.client();
    library.sessions("").await.unwrap();
    let renew = v1::RenewRequest { certificate_request_pem: request() };
    let channel =
        brief.network().channel(laptop.ready["machineId"].as_str().unwrap(), Service::Executor);
    let refused = v1::mesh_service_client::MeshServiceClient::new(channel).renew(renew).await;
    assert!(refused.unwrap_err().message().contains("not one that is renewed"));

    eventually("a command has renewed it", || {
        steady.run(&["sessions"]).ok();
        end_of(&steady) > steady_end
    });
    wait_past(brief_end);

    brief.run(&["sessions"]).fails(&["`--ttl` is over"]);
    assert_eq!(library.sessions("").await.unwrap_err().code(), Code::Unauthorized);
    assert_eq!(end_of(&brief), brief_end);
    brief.run(&["join", &token(&laptop, &CLIENT)]).ok();
    brief.run(&["sessions"]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_outlives_its_certificate_is_refused_by_the_server_too() {
    let laptop = Machine::founder();
    let brief = joined(&laptop, &[&CLIENT[..], &["--ttl", "6s"]].concat());
    let unchecked = Dialer::Fixed(brief.network().credentials().client.clone());
    let channel = unchecked.node_at(laptop.ready["address"].as_str().unwrap());
    list_over(&channel).await.unwrap();
    wait_past(end_of(&brief));
    let error = list_over(&channel).await.unwrap_err();
    assert!(error.members().message.contains("needs a current client certificate"), "{error}");
}

#[test]
fn a_client_whose_home_is_read_only_works_and_obeys_a_new_revocation() {
    let ((laptop, _worker), ci) = (Machine::pair(), Machine::unprivileged());
    ci.run(&["join", &token(&laptop, &CLIENT)]).ok();
    let set_mode = |mode| {
        for folder in ["home", "home/identity"] {
            std::fs::set_permissions(ci.path(folder), PermissionsExt::from_mode(mode)).unwrap();
        }
    };
    set_mode(0o500);
    laptop.run(&["revoke", "worker"]).ok();

    assert_eq!(ci.run(&["run", "echo", "-p", "Hi"]).ok().stdout, "Hi\n");
    assert_eq!(listed(&ci, "laptop")["reachable"], true);
    ci.run(&["get", "manifest", "--on", "worker"]).fails(&["`worker` was revoked"]);
    assert!(!ci.path("home/identity/revocations.json").exists());
    set_mode(0o700);
}

#[test]
fn a_client_that_serves_mcp_renews_itself_meanwhile() {
    let laptop = founder_issuing("12s");
    let entry =
        json!({"serverName": "odd", "connection": teller(&[], ""), "trust-profile": "unconfined"});
    laptop.apply("laptop", "odd", &entry).ok();
    let ci = joined(&laptop, &CLIENT);
    let mut serving = ci.start(&["mcp", "serve", "odd", "--listen", "127.0.0.1:0", "--no-auth"]);
    serving.expect("is at");
    let end = end_of(&ci);
    eventually("it has renewed", || end_of(&ci) > end);
}

fn request() -> String {
    let key = rcgen::KeyPair::generate().unwrap();
    rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_sent_the_list_of_machines_only_when_it_has_changed() {
    let (laptop, worker) = Machine::pair();
    let network = worker.network();
    let channel =
        network.channel(&laptop.network().me().machine_id, outrigger_transport::Service::Executor);
    let presence = network.directory().find("worker").unwrap().unwrap().presence;
    let announce = async |known_list_version| {
        let request = v1::AnnounceRequest { presence: presence.clone(), known_list_version };
        let mut mesh = v1::mesh_service_client::MeshServiceClient::new(channel.clone());
        let answer = mesh.announce(request).await.unwrap().into_inner();
        (answer.machines.len(), answer.list_version)
    };
    let (count, first) = announce(0).await;
    assert_eq!((count, announce(first).await), (2, (0, first)));
    joined(&laptop, &["ci", "--mine", "--role", "client"]);
    let (count, second) = announce(first).await;
    assert_eq!((count, &listed(&worker, "ci")["role"]), (3, &json!("client")));
    laptop.run(&["revoke", "ci"]).ok();
    assert_eq!(announce(second).await.0, 3);
}
