//! A launcher in a temporary home, and a library that spawns as the Copilot SDK does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use outrigger_sandbox::{
    Backend, CompileContext, CompiledPaths, Confinement, Entry, Executable, Host, Launch,
    LaunchTrust, Sandbox, StartedProgram,
};
use outrigger_trust::{Profile, Trust, compose};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

/// `None`: unconfined.
pub(crate) type Mode = Option<Backend>;

pub(crate) struct Rig {
    pub(crate) root: PathBuf,
    pub(crate) mode: Mode,
    pub(crate) sandbox: Sandbox,
}

impl Rig {
    pub(crate) async fn open(root: &Path, mode: Mode) -> Self {
        let root = root.canonicalize().unwrap();
        fs::create_dir_all(root.join("work")).unwrap();
        let host = Host {
            node_home: root.join("home"),
            user_home: None,
            search_path: "/usr/bin:/bin".into(),
            variable: |_| None,
        };
        let sandbox = Sandbox::open(host, mode.as_slice()).await.unwrap();
        assert_eq!(sandbox.broken(), []);
        Self { root, mode, sandbox }
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.sandbox.host().node_home.clone()
    }

    /// How many entries a folder of the node's home has.
    pub(crate) fn count(&self, folder: &str) -> usize {
        self.home().join(folder).read_dir().unwrap().count()
    }

    pub(crate) fn confinement(&self, profile: &Value) -> Confinement {
        let all = &compose("p", |_| Profile::read(profile)).unwrap().trust;
        let host = self.sandbox.host();
        let working_directory = &self.root.join("work");
        let context = CompileContext { host, working_directory, kept_folder: None, roots: None };
        let launch_trust = LaunchTrust { all, imposed: &Trust::default() };
        CompiledPaths::new(all, context).unwrap().confinement(launch_trust, context).unwrap()
    }

    pub(crate) fn script(&self, script: &str) -> Launch {
        let confinement = match self.mode {
            Some(_) => self.confinement(&json!({"network-capabilities": []})),
            None => Confinement::NotRequired,
        };
        let shell = Executable::Command("sh".into());
        Launch {
            args: ["-c", script, "sh"].map(String::from).into(),
            ..Launch::new("test".into(), shell, self.root.join("work"), confinement)
        }
    }

    pub(crate) async fn start(&self, launch: Launch) -> (Spawned, StartedProgram) {
        let staged = self.sandbox.stage(launch).await.unwrap();
        (Spawned::new(&staged.entry(), &[]), staged.wait_started().await.unwrap())
    }
}

/// The library's child, with `NODE_SECRET` in its environment. Dropping it sends SIGKILL.
pub(crate) struct Spawned {
    pub(crate) child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Spawned {
    pub(crate) fn new(entry: &Entry, appended: &[&str]) -> Self {
        let mut command = Command::new(&entry.program);
        command.args(&entry.args).args(appended).envs(entry.env.clone());
        command.env("NODE_SECRET", "1").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub(crate) fn program(program: &str, args: &[&str]) -> Self {
        Self::new(&Entry { program: program.into(), args: Vec::new(), env: Vec::new() }, args)
    }

    /// `None` at the end of the output.
    pub(crate) async fn line(&mut self) -> Option<String> {
        (&mut self.stdout).lines().next_line().await.unwrap()
    }

    pub(crate) async fn assert_echoes(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"ping\n").await.unwrap();
        assert_eq!(self.line().await.unwrap(), "ping");
    }

    /// Waits for the line `up`, and gives every process below the child, parents first.
    pub(crate) async fn tree(&mut self) -> Vec<String> {
        assert_eq!(self.line().await.unwrap(), "up");
        let tree = descendants(&self.child.id().unwrap().to_string());
        assert!(tree.len() >= 3, "{tree:?}");
        tree
    }

    /// The rest of its output, and its standard error.
    pub(crate) async fn finish(mut self) -> (Vec<u8>, String) {
        let mut output = Vec::new();
        self.stdout.read_to_end(&mut output).await.unwrap();
        let stderr = self.child.wait_with_output().await.unwrap().stderr;
        (output, String::from_utf8(stderr).unwrap())
    }
}

/// Zombies too.
pub(crate) fn children(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let lists: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    lists.split_whitespace().map(String::from).collect()
}

fn descendants(pid: &str) -> Vec<String> {
    children(pid)
        .iter()
        .flat_map(|child| [vec![child.clone()], descendants(child)].concat())
        .collect()
}

pub(crate) fn is_running(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

/// Waits for something that gives no event.
pub(crate) async fn eventually(is_true: impl Fn() -> bool) {
    while !is_true() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
