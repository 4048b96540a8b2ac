//! Traces, metrics, health and logs.

mod export;
mod health;
mod logs;
mod metrics;
mod on_hosts;
mod receiver;
mod traces;

use serde_json::{Value, json};

use self::receiver::{GRPC, HTTP, Receiver, exporting};
use crate::support::*;

/// A caller's own trace, and its span in that.
const TRACE: &str = "5b8efff798038103d269b633813fc60c";
const SPAN: &str = "00000000000000a1";

fn traceparent() -> String {
    format!("00-{TRACE}-{SPAN}-01")
}

/// Every text of [`far_agent`] that no span may hold has this in it.
const PRIVATE: &str = "PRIVATE";

/// Its model and its contained tool are on the worker. It reads a file there in each turn.
fn far_agent(model: &Model, worker: &Machine) -> Value {
    let mut definition = model.definition();
    definition["options"] = json!({"executor": "far"});
    worker.write("work/PRIVATE-name.txt", "PRIVATE content");
    let files = json!({"kind": "filesystem", "executor": "far", "trust-profile": "read-only"});
    let mut agent = manifest(definition, &[files]);
    agent["template"]["instructions"] = "PRIVATE instructions".into();
    agent
}

fn reading_model() -> Model {
    Model::calling("read_file", json!({"path": "PRIVATE-name.txt"}))
}

/// Asserts that `span` has at least these members.
#[track_caller]
fn assert_has(span: &Value, members: &Value) {
    for (key, value) in members.as_object().unwrap() {
        assert_eq!(&span[key], value, "{key} of {span:#}");
    }
}

/// A stock client of a machine's node. `flags` come before the address.
fn grpcurl(machine: &Machine, flags: &[&str], method: &str) -> Running {
    let me = machine.identity();
    let text = |member: &str| me[member].as_str().unwrap();
    let mut command = std::process::Command::new(tool("conda/bin/grpcurl"));
    command.env_clear().args(["-cacert", text("caFile"), "-servername", text("serverName")]);
    command.args(["-cert", text("certFile"), "-key", text("keyFile")]);
    Running::start(command.args(flags).args([text("address"), method]))
}

/// The value of one series on a machine's page.
pub(crate) fn sample(machine: &Machine, series: &str) -> Option<f64> {
    let (page, start) = (machine.metrics(), format!("outrigger_{series} "));
    page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

/// JSON from a server of the test's own. `None` until it answers with a success.
pub(crate) fn fetch(from: &Host, url: &str, query: &[(&str, &str)]) -> Option<Value> {
    let url = reqwest::Url::parse_with_params(url, query).unwrap();
    from.block_on(async || {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.get(url).send().await.ok()?.error_for_status().ok()?.json().await.ok()
    })
}
