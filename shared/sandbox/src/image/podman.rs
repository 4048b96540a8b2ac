//! The commands of podman that are used. Each is an unconfined launch, and so dies with the node.

use std::io;
use std::path::Path;

use outrigger_wire::Code;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::ImageConfig;
use crate::gateway::STANDARD_PROXY_VARIABLES;
use crate::system::is_root;
use crate::{Confinement, Executable, Exit, Failure, Host, Launch, Sandbox};

/// Where podman finds its store, its settings and its logins.
const VARIABLES: [&str; 12] = [
    "CONTAINERS_CONF",
    "CONTAINERS_REGISTRIES_CONF",
    "CONTAINERS_STORAGE_CONF",
    "DBUS_SESSION_BUS_ADDRESS",
    "NO_PROXY",
    "no_proxy",
    "REGISTRY_AUTH_FILE",
    "SSL_CERT_FILE",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];
/// Copies the image `$1` to `$2`, so that the node's user owns every file and can remove it.
const COPY: &str = r#"files=$(podman image mount "$1") || exit
cp -R --no-dereference --preserve=mode,links,timestamps --reflink=auto "$files/." "$2" && chmod -R u+rwX,ug-s "$2"
status=$?
podman image unmount "$1"
exit $status"#;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    id: String,
    #[serde(default)]
    config: ImageConfig,
}

pub(crate) fn check_installed(host: &Host) -> Result<(), Failure> {
    host.find("podman", "/".as_ref()).map(drop).map_err(|failure| {
        Failure::new(
            Code::Unsupported,
            "A container image needs podman. Install it there.",
            failure.cause,
        )
    })
}

/// Returns the output of a command that has succeeded.
async fn run(sandbox: &Sandbox, program: &str, args: &[&str]) -> io::Result<Vec<u8>> {
    let names = VARIABLES.into_iter().chain(STANDARD_PROXY_VARIABLES);
    let (stderr, mut errors) = pipe::pipe()?;
    let launch = Launch {
        args: args.iter().map(ToString::to_string).collect(),
        env: names
            .filter_map(|name| Some((name.into(), (sandbox.host().variable)(name)?)))
            .collect(),
        stderr: Some(stderr),
        ..Launch::new(
            "podman".into(),
            Executable::Command(program.into()),
            "/".into(),
            Confinement::NotRequired,
        )
    };
    let mut process =
        sandbox.launch_in(launch, None).await.map_err(|failure| io::Error::other(failure.cause))?;
    let (mut output, mut said) = (Vec::new(), Vec::new());
    tokio::try_join!(process.stdout.read_to_end(&mut output), errors.read_to_end(&mut said))?;
    match process.tree.watch().gone().await {
        Exit::Code(0) => Ok(output),
        _ => Err(io::Error::other(String::from_utf8_lossy(&said).trim_end())),
    }
}

/// Returns the id and the configuration of an image that podman has.
pub(super) async fn inspect(sandbox: &Sandbox, name: &str) -> io::Result<(String, ImageConfig)> {
    let output = run(sandbox, "podman", &["image", "inspect", "--", name]).await?;
    let [Inspected { id, config }] = serde_json::from_slice(&output)?;
    Ok((id, config))
}

/// The transport is spelled out, since a name such as `dir:x` would otherwise read this machine's disk.
pub(super) async fn pull(sandbox: &Sandbox, name: &str) -> io::Result<()> {
    run(sandbox, "podman", &["pull", "--quiet", &format!("docker://{name}")]).await.map(drop)
}

pub(super) async fn copy_files(sandbox: &Sandbox, id: &str, to: &Path) -> io::Result<()> {
    let script = ["-c", COPY, "sh", id, to.to_str().ok_or(io::ErrorKind::InvalidFilename)?];
    if is_root() {
        run(sandbox, "sh", &script).await.map(drop)
    } else {
        run(sandbox, "podman", &[&["unshare", "sh"], &script[..]].concat()).await.map(drop)
    }
}
