//! Real programs inside the sandbox, and outside it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::mesh::Machine;
use crate::process::{Process, command, output};
use crate::report::Target::AtMost;
use crate::report::{Samples, compare};
use crate::web::{connect, free_port};

const TIMES: usize = 5;
/// One of our dependencies, which needs no other.
const CRATE: &str = "regex-syntax";
const DOWNLOAD_BYTES: u64 = 1_000_000_000;

/// It has the toolchain that built this program.
fn search_path() -> String {
    format!("{}:/usr/bin:/bin", Path::new(env!("CARGO")).with_file_name("").display())
}

/// Runs a script in `project`, by turns under a profile and with none. It must print `expected`.
async fn both_ways(
    machine: &Machine,
    profile: &str,
    script: &str,
    expected: &str,
) -> Result<[(&'static str, f64); 2]> {
    let mut inside = machine.command(&["exec", "--trust-profile", profile, "--", "sh"])?;
    let mut outside = command("sh", machine.folder())?;
    let mut ways = [&mut inside, &mut outside].map(|command| {
        command.args(["-ec", script]).current_dir(machine.folder().join("project"));
        (command.env("PATH", search_path()), Samples::default())
    });
    for _ in 0..TIMES {
        for (command, samples) in &mut ways {
            let said = samples.time(output(command)).await?;
            ensure!(said.contains(expected), "{said}");
        }
    }
    Ok([("inside", ways[0].1.median()), ("outside", ways[1].1.median())])
}

/// The node passes its own `PATH` on, so that must have the toolchain.
async fn start(machine: &Machine) -> Result<Process> {
    let mut up = machine.command(&["up", "--json"])?;
    let mut node = Process::start(up.env("PATH", search_path()))?;
    node.line().await.map(|_| node)
}

#[expect(clippy::disallowed_methods, reason = "it asks the user's own Cargo where a crate is")]
pub(crate) async fn build() -> Result<()> {
    let machine = Machine::new("")?;
    let mut cargo = tokio::process::Command::new(env!("CARGO"));
    let metadata = output(cargo.args(["metadata", "--locked", "--format-version=1"])).await?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest =
        packages.find(|it| it["name"] == CRATE).and_then(|it| it["manifest_path"].as_str());
    let source = Path::new(manifest.context(CRATE)?).with_file_name("");
    let copy =
        r#"cp -r "$0" project; cd project; rm -f Cargo.lock; cargo remove --offline arbitrary"#;
    let mut shell = command("sh", machine.folder())?;
    output(shell.args(["-ec", copy]).arg(source).env("PATH", search_path())).await?;

    let _node = start(&machine).await?;
    let script = "cargo test --offline --quiet; cargo clean --quiet";
    let medians = both_ways(&machine, "dev", script, "test result: ok").await?;
    compare(&format!("Building and testing {CRATE}, ms"), AtMost(1.05), medians);
    Ok(())
}

pub(crate) async fn download() -> Result<()> {
    let (machine, port) = (Machine::new("")?, free_port()?);
    let address = format!("127.0.0.1:{port}");
    fs::create_dir(machine.folder().join("project"))?;
    File::create(machine.folder().join("large"))?.set_len(DOWNLOAD_BYTES)?;
    let key = "req -x509 -newkey rsa:2048 -nodes -subj /CN=files -keyout key.pem -out server.pem";
    output(command("openssl", machine.folder())?.args(key.split(' '))).await?;
    let mut server = command("openssl", machine.folder())?;
    server.args(["s_server", "-quiet", "-WWW", "-key", "key.pem", "-accept", &address]);
    let _server = Process::start(server.stderr(Stdio::null()))?;
    connect(port).await?;

    let _node = start(&machine).await?;
    let profile = machine.folder().join("download.json");
    fs::write(&profile, json!({"allowed-hosts": [address]}).to_string())?;
    machine.run(&["apply", "download.json"]).await?;
    let script = format!(
        "curl -ksS --noproxy '' -o /dev/null -w %{{size_download}} https://{address}/large"
    );
    let medians = both_ways(&machine, "download", &script, &DOWNLOAD_BYTES.to_string()).await?;
    compare("A download of 1 GB over TLS, ms", AtMost(1.5), medians);
    Ok(())
}
