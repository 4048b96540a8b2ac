//! Identities over time, and routes between machines.

mod clients;
mod descriptors;
mod hostile_hub;
mod hub;
mod invitations;
mod moving;
mod outside_ca;
mod pools;
mod renewal;
mod revocation;
mod rotation;

use std::time::SystemTime;

use outrigger_transport::Channel;
use serde_json::{Value, json};

use crate::support::*;

const WORKER: [&str; 4] = ["worker", "--mine", "--role", "worker"];

fn token(admin: &Machine, invite: &[&str]) -> String {
    admin.run(&[&["invite"], invite].concat()).ok().stdout.trim().into()
}

/// A home that has joined, and has no node yet.
fn joined(admin: &Machine, invite: &[&str]) -> Machine {
    let machine = Machine::new();
    machine.run(&["join", &token(admin, invite)]).ok();
    machine
}

/// `laptop`, whose CA issues certificates of this life.
fn founder_issuing(life: &str) -> Machine {
    let mut laptop = Machine::new();
    laptop.write("home/config.toml", format!("certificate-life = '{life}'"));
    laptop.up(&["--name", "laptop"]);
    laptop
}

/// Starts the three services apart, and gives each with its ready line.
fn serve(machine: &Machine, flags: &[&str]) -> [(Running, Value); 3] {
    let start = |service| machine.start(&[&["serve", service, "--json"], flags].concat());
    ["executor", "relay", "owner"].map(start).map(|mut service| {
        let ready = values(&service.line()).remove(0);
        (service, ready)
    })
}

fn url(node: &Machine) -> String {
    format!("https://{}", node.ready["address"].as_str().unwrap())
}

/// What `machines` says of one.
fn listed(asker: &Machine, name: &str) -> Value {
    let rows = asker.run(&["machines", "--json"]).ok().json();
    rows.as_array().unwrap().iter().find(|row| row["name"] == name).cloned().unwrap_or_default()
}

/// What `doctor` says of one thing. It must fail exactly if some check does.
fn doctor(machine: &Machine, check: &str) -> Value {
    let ran = machine.run(&["doctor", "--json"]);
    let checks = ran.json().as_array().unwrap().clone();
    let found = checks.iter().find(|found| found["check"] == check).cloned();
    let ran = ran.exits(checks.iter().any(|check| check["status"] == "failed").into());
    found.unwrap_or_else(|| panic!("no {check} in {ran:#?}"))
}

/// The end of the certificate that is in a home now. Reading it renews nothing.
fn end_of(machine: &Machine) -> SystemTime {
    machine.network().credentials().certificate.not_after
}

fn wait_past(time: SystemTime) {
    eventually("the time has come", || SystemTime::now() > time);
}

/// A manifest whose one tool runs unconfined on this machine, and can tell its pid.
fn tool_on(machine: &str) -> Value {
    let tool = json!({"kind": "mcp", "serverName": "odd", "connection": teller(&[], ""), "executor": "far"});
    let mut agent = manifest(echo(), &[tool]);
    agent["resources"][0]["options"]["entity-id"] = machine.into();
    agent
}

/// One turn that calls that tool.
fn use_tool(caller: &Machine, machine: &str) -> Ran {
    caller.run_agent(&tool_on(machine), &["-p", "/tool greet {}"])
}

async fn tool_pid(viewer: &mut Attachment) -> i32 {
    let about = call(viewer, "about", json!({})).await;
    assert!(about.starts_with('{'), "{about}\n{:#?}", viewer.state().tools);
    values(&about)[0]["pid"].as_i64().unwrap() as i32
}

/// One call, with no check that the library's client would make first.
async fn list_over(channel: &Channel) -> Result<(), outrigger_client::Error> {
    let mut rpc = v1::session_service_client::SessionServiceClient::new(channel.clone());
    let listed = rpc.list_sessions(v1::ListSessionsRequest::default()).await;
    listed.map(drop).map_err(|status| outrigger_client::Error::in_status(&status).unwrap())
}
