//! The manual's limits, each at its value and past it. Those of the queues, the replay buffer and
//! the hub are unit tests, and those of MCP messages are with the relay's tests.

mod sessions;
mod tools;

use outrigger_transport::{Directory, IdentityFolder, Revocations, Revoked};
use outrigger_wire::v1 as wire;
use prost::Message;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::support::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[test]
fn a_manifest_may_be_as_large_as_the_manual_says() {
    let laptop = Machine::new();
    let padded = |bytes: usize| {
        let text = manifest(echo(), &[]).to_string();
        format!("{text}{}", " ".repeat(bytes - text.len()))
    };
    let with = |member: &str, value: Value| {
        let mut agent = manifest(echo(), &[]);
        agent["template"][member] = value;
        agent.to_string()
    };
    let named = |bytes| with("name", "n".repeat(bytes).into());
    let tools = |count| {
        let tool = |n| json!({"kind": "mcp", "serverName": format!("s{n}"), "connection": stdio("x", &[])});
        with("tools", (0..count).map(tool).collect())
    };
    let inline = |bytes: usize| {
        let profile = |name: &str| json!({"environment": [name]});
        let name = "N".repeat(bytes - profile("").to_string().len());
        with("metadata", json!({"trust-profile": profile(&name)}))
    };
    let sized: [(&dyn Fn(usize) -> String, _, _); 4] = [
        (&padded, MIB, "1 MiB"),
        (&named, 128, "128"),
        (&tools, 64, "64 tools"),
        (&inline, 16 * KIB, "16 KiB"),
    ];
    for (file, most, limit) in sized {
        laptop.run(&["validate", &laptop.write("at.json", file(most))]).ok();
        laptop.run(&["validate", &laptop.write("past.json", file(most + 1))]).fails(&[limit]);
    }
}

#[test]
fn a_clients_configuration_may_have_1_mib() {
    let laptop = Machine::founder();
    let import = |bytes: usize| {
        let text = json!({"mcpServers": {"cat": {"command": "cat"}}}).to_string();
        let file = laptop.write("mcp.json", format!("{text}{}", " ".repeat(bytes - text.len())));
        laptop.run(&["mcp", "import", &file])
    };
    import(MIB + 1).fails(&["1 MiB"]);
    assert!(import(MIB).ok().json()["mcpServers"]["cat"].is_object());
}

#[test]
fn a_mesh_takes_1024_machines_with_names_of_63_letters() {
    let mut laptop = Machine::founder();
    laptop.node = None;
    let directory = Directory::in_home(&laptop.path("home"));
    let mut machines = directory.machines().unwrap();
    let founder = machines[0].clone();
    machines.extend((1..1023).map(|number| wire::Machine {
        id: uuid::Uuid::new_v4().to_string(),
        name: format!("{number:063}"),
        holds_ca: false,
        presence: None,
        ..founder.clone()
    }));
    directory.save(&machines).unwrap();
    laptop.up(&[]);

    let invite = |name: &str| laptop.run(&["invite", name, "--mine"]);
    invite(&"n".repeat(64)).fails(&["63"]);
    let late = invite("late").ok().stdout;
    let last = laptop.enrol(Machine::new(), &[&"n".repeat(63), "--mine"]);
    assert_eq!(Directory::in_home(&last.path("home")).machines().unwrap().len(), 1024);
    invite("more").fails(&["limit-exceeded", "1,024 machines"]);
    Machine::new().run(&["join", late.trim()]).fails(&["limit-exceeded", "1,024 machines"]);
}

#[test]
fn a_mesh_can_revoke_16384_machines() {
    let mut laptop = Machine::founder();
    let others = ["last", "more"].map(|name| laptop.enrol(Machine::new(), &[name, "--mine"]));
    laptop.node = None;
    let revocations = (1..16_384).map(|number| wire::Revocation {
        machine_id: uuid::Uuid::new_v4().to_string(),
        name: format!("{number:063}"),
    });
    let list =
        wire::RevocationList { number: 1, revocations: revocations.collect() }.encode_to_vec();
    let key = KeyPair::from_pem(&laptop.read("home/identity/ca-key.pem")).unwrap();
    let signature = key.sign(&Revoked::signed_bytes(&list)).unwrap().into();
    let signed = wire::SignedRevocations { list: list.into(), signature };
    let held = Revocations::open(&IdentityFolder::in_home(&laptop.path("home"))).unwrap();
    held.adopt(&held.verify(vec![signed]).unwrap()).unwrap();
    laptop.up(&[]);

    laptop.run(&["revoke", "last"]).ok();
    laptop.run(&["revoke", "more"]).fails(&["limit-exceeded", "16,384"]);
    let heard = Revocations::open(&IdentityFolder::in_home(&others[1].path("home"))).unwrap();
    eventually("the whole list has spread", || heard.current().names.len() == 16_384);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_takes_more_connections_than_the_soft_limit_that_it_inherits() {
    let laptop = Machine::new();
    let up = laptop.command(&["up"]);
    let mut limited = std::process::Command::new("prlimit");
    limited.arg("--nofile=64:").arg(up.get_program()).args(up.get_args());
    limited.env_clear().envs(up.get_envs().map(|(name, value)| (name, value.unwrap())));
    let mut node = Running::start(&mut limited);
    node.expect("is up");

    let (_, mut first) = laptop.open(&manifest(echo(), &[])).await;
    let (endpoint, mut viewers) = (serde_json::from_value(laptop.identity()).unwrap(), Vec::new());
    for _ in 0..100 {
        let alone = Client::new(&endpoint).unwrap();
        viewers.push(alone.attach(first.session_id(), AttachIntent::Attach).await.unwrap());
    }
    until_state(&mut first, |state| state.retention.unwrap().viewer_count == 101).await;
}
