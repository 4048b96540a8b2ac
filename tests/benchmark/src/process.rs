//! The programs that are measured: starting one, speaking to it, its memory, and its end.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

const OPENCODE: &str = ".tools/peers/node_modules/opencode-linux-x64/bin";

/// A command with a throw-away home, which is also its folder, and nothing of our environment.
#[expect(clippy::disallowed_methods, reason = "the peers are not ours to confine")]
pub(crate) fn command(program: impl AsRef<OsStr>, home: &Path) -> Result<Command> {
    let (node, opencode) = (crate::in_tests(".tools/conda/bin")?, crate::in_tests(OPENCODE)?);
    let path = format!("{}:{}:/usr/bin:/bin", node.display(), opencode.display());
    let mut command = Command::new(program);
    command.current_dir(home).env_clear().env("HOME", home).env("PATH", path);
    Ok(command)
}

/// That id, and those of all processes below it.
pub(crate) fn tree(top: u32) -> Vec<u32> {
    let mut tree = vec![top];
    let mut next = 0;
    while let Some(pid) = tree.get(next) {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let children: String =
            threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
        tree.extend(children.split_whitespace().flat_map(str::parse::<u32>));
        next += 1;
    }
    tree
}

/// Dropping it kills it, and all below it.
pub(crate) struct Process {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("{command:?}"))?;
        let input = child.stdin.take().context("no input")?;
        let output = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Self { child, input, output })
    }

    pub(crate) async fn send(&mut self, message: &Value) -> Result<()> {
        Ok(self.input.write_all(format!("{message}\n").as_bytes()).await?)
    }

    pub(crate) async fn line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("the program's output ended")
    }

    pub(crate) async fn receive(&mut self) -> Result<Value> {
        let line = self.line().await?;
        serde_json::from_str(&line).with_context(|| line)
    }

    pub(crate) fn tree(&self) -> Vec<u32> {
        self.child.id().map(tree).unwrap_or_default()
    }

    /// Asks it to stop, and waits until it has.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        let pid = self.child.id().and_then(|pid| Pid::from_raw(pid as i32));
        kill_process(pid.context("it has ended already")?, Signal::TERM)?;
        Ok(self.child.wait().await.map(drop)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for pid in self.tree().into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
            // One may have ended with its parent.
            kill_process(pid, Signal::KILL).ok();
        }
    }
}

/// In MiB, summed over processes.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    /// A page that processes share, such as their program's, is divided among them.
    pub(crate) pss: f64,
    /// The highest RSS that each has had.
    pub(crate) peak: f64,
}

impl Memory {
    pub(crate) fn of(pids: &[u32]) -> Self {
        let sum = |file: &str, field: &str| {
            let read = |pid| {
                let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
                let value = text.lines().find_map(|line| line.strip_prefix(field))?;
                value.trim_end_matches("kB").trim().parse::<f64>().ok()
            };
            pids.iter().filter_map(read).sum::<f64>() / 1024.0
        };
        Self { pss: sum("smaps_rollup", "Pss:"), peak: sum("status", "VmHWM:") }
    }
}

/// The processor time that these processes have used so far, in seconds.
pub(crate) fn processor_time(pids: &[u32]) -> f64 {
    let ticks = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        Some(user_and_system.flat_map(str::parse::<f64>).sum::<f64>())
    };
    pids.iter().filter_map(ticks).sum::<f64>() / 100.0
}

/// Runs a command, which must succeed, and returns its output.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    let ran = command.output().await?;
    ensure!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    Ok(String::from_utf8(ran.stdout)?)
}
