//! A unit of the user's own systemd, under which a node outlives a logout and a reboot.

use std::path::{Path, PathBuf};
use std::{fs, io};

use outrigger_access::variable;
use outrigger_sandbox::group::ProcessGroup;
use outrigger_wire::Code;
use tokio::io::AsyncReadExt;

use crate::background;
use crate::error::{self, Result, refuse};
use crate::home::{self, Home};

const NAME: &str = "outrigger.service";
/// The unit keeps the values that these have when it is installed. It is given no key.
const KEPT_VARIABLES: [&str; 3] = ["PATH", "NO_PROXY", "no_proxy"];

fn file() -> Option<PathBuf> {
    let config = variable("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(
        config
            .or_else(|| Some(std::env::home_dir()?.join(".config")))?
            .join("systemd/user")
            .join(NAME),
    )
}

/// Quotes one word of a unit, in which `%` starts a specifier.
fn quoted(word: &str) -> String {
    let escaped =
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%");
    format!("\"{escaped}\"")
}

fn setting(name: &str, value: &str) -> String {
    format!("Environment={}\n", quoted(&format!("{name}={value}")))
}

fn home_setting(home: &Home) -> String {
    setting(home::VARIABLE, &home.0.to_string_lossy())
}

fn text(home: &Home, program: &Path) -> String {
    let kept: String =
        KEPT_VARIABLES.iter().filter_map(|name| Some(setting(name, &variable(name)?))).collect();
    let (program, home) = (quoted(&program.to_string_lossy()), home_setting(home));
    format!(
        "# Written by `outrigger service install`. `systemctl --user edit outrigger` adds to it.
[Unit]
Description=Outrigger node

[Service]
Type=exec
ExecStart={program} up --log-format text
{home}{kept}Restart=on-failure
RestartSec=2s
KillMode=mixed
TimeoutStopSec=90s
OOMPolicy=continue
Delegate=yes

[Install]
WantedBy=default.target
"
    )
}

async fn run(argv: &[&str]) -> io::Result<()> {
    let (mut process, mut output) = ProcessGroup::spawn(argv, "/".as_ref())?;
    let mut said = Vec::new();
    output.read_to_end(&mut said).await?;
    let failed = || io::Error::other(String::from_utf8_lossy(&said).trim_end());
    process.wait().await?.success().then_some(()).ok_or_else(failed)
}

async fn systemctl(args: &[&str]) -> Result {
    let message = "Your user's systemd did not do it. That needs a login session, which `su` and `sudo` do not give.";
    run(&[&["systemctl", "--user"], args].concat()).await.map_err(error::internal(message))
}

fn is_installed(home: &Home) -> bool {
    file()
        .and_then(|file| fs::read_to_string(file).ok())
        .is_some_and(|text| text.contains(&home_setting(home)))
}

/// Starts the home's node through its unit, and says whether it has one.
pub(crate) async fn start_if_installed(home: &Home) -> Result<bool> {
    if !is_installed(home) {
        return Ok(false);
    }
    systemctl(&["start", NAME]).await?;
    background::wait_until_running(home).await.map(|()| true)
}

/// Moves the home's node into a unit. Returns the unit's file.
pub async fn install(home: &Home, notify: impl Fn(&str)) -> Result<PathBuf> {
    if home.has_identity() && home.identity()?.is_client() {
        return Err(refuse(Code::InvalidRequest, "This home is a client, and has no node."));
    }
    let file = file().ok_or_else(|| refuse(Code::InvalidRequest, "Set `HOME`."))?;
    if file.exists() && !is_installed(home) {
        let message = format!("{} is not for this home. Remove it first.", file.display());
        return Err(refuse(Code::Conflict, message));
    }
    // Nothing is changed unless systemd answers.
    systemctl(&["daemon-reload"]).await?;
    let write = || {
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        outrigger_transport::files::replace(&file, text(home, &std::env::current_exe()?))
    };
    write().map_err(error::internal(format!("{} cannot be written.", file.display())))?;
    systemctl(&["daemon-reload"]).await?;
    if background::stop(home).await? {
        notify("Stopped the node that was running.");
    }
    systemctl(&["enable", NAME]).await?;
    systemctl(&["restart", NAME]).await?;
    background::wait_until_running(home).await?;
    let user = whoami::username().unwrap_or_default();
    let lingers = Path::new("/var/lib/systemd/linger").join(&user).exists();
    if !lingers && run(&["loginctl", "--no-ask-password", "enable-linger"]).await.is_err() {
        notify(&format!(
            "warning: it runs only while you are logged in, until root has run `loginctl enable-linger {user}`."
        ));
    }
    Ok(file)
}

/// Stops and removes the home's unit, and says whether there was one.
pub async fn uninstall(home: &Home) -> Result<bool> {
    let Some(file) = file().filter(|_| is_installed(home)) else { return Ok(false) };
    systemctl(&["disable", "--now", NAME]).await?;
    fs::remove_file(&file)
        .map_err(error::internal(format!("{} cannot be removed.", file.display())))?;
    systemctl(&["daemon-reload"]).await.map(|()| true)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_stays_one_word_with_no_specifier() {
        assert_eq!(
            super::setting("A", "b \"c\"\\%h\nUser=root"),
            concat!(r#"Environment="A=b \"c\"\\%%h\nUser=root""#, "\n")
        );
    }
}
