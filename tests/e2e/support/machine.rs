//! One machine: a home of its own, and its node.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use outrigger_client::Client;
use outrigger_transport::Network;
use serde_json::Value;

use super::{Host, Ran, Running, tool, values};

const BINARY: &str = env!("CARGO_BIN_EXE_outrigger");
const NOBODY: u32 = 65534;

fn search_path() -> String {
    format!("{}:/usr/bin:/bin", tool("conda/bin").display())
}

pub(crate) struct Machine {
    /// `None` while it is not up in the foreground. Dropping it is `kill -9`.
    pub(crate) node: Option<Running>,
    /// What `up --json` last printed.
    pub(crate) ready: Value,
    /// For every command.
    pub(crate) env: Vec<(&'static str, String)>,
    program: PathBuf,
    user: Option<u32>,
    host: Option<Host>,
    /// A folder that its commands see as empty.
    hidden: Option<PathBuf>,
    root: tempfile::TempDir,
}

impl Machine {
    /// With an empty home, and no node yet.
    pub(crate) fn new() -> Self {
        Self::below(&std::env::temp_dir())
    }

    pub(crate) fn below(folder: &std::path::Path) -> Self {
        let root = tempfile::tempdir_in(folder).unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self {
            node: None,
            ready: Value::Null,
            env: Vec::new(),
            program: BINARY.into(),
            user: None,
            host: None,
            hidden: None,
            root,
        }
    }

    /// The same, but never run as root.
    pub(crate) fn unprivileged() -> Self {
        let mut machine = Self::new();
        if rustix::process::geteuid().is_root() {
            // The build may be where no other user can reach it. `cp` writes the copy, since a
            // descriptor of ours could leak to another test's child and make the file busy.
            (machine.program, machine.user) = (machine.path("outrigger"), Some(NOBODY));
            Running::start(Command::new("cp").arg(BINARY).arg(&machine.program)).wait().ok();
            machine.own(&["", "work"]);
        }
        machine
    }

    /// Its commands from now on use this build, or else the one under test.
    pub(crate) fn use_build(&mut self, program: Option<PathBuf>) {
        self.program = program.unwrap_or_else(|| BINARY.into());
    }

    /// All of its commands run on this host. Unless told otherwise, [`Machine::up`] listens at the
    /// host's address.
    pub(crate) fn on(mut self, host: &Host) -> Self {
        self.host = Some(host.clone());
        self
    }

    /// The commands of each, which must be on a host, can no longer see the other's files.
    pub(crate) fn hide_from(&mut self, other: &mut Self) {
        (self.hidden, other.hidden) = (Some(other.path("")), Some(self.path("")));
    }

    /// Puts a folder first on the `PATH` of the commands that follow.
    pub(crate) fn search_first(&mut self, folder: &std::path::Path) {
        self.env.push(("PATH", format!("{}:{}", folder.display(), search_path())));
    }

    /// Gives files to the user that the node runs as.
    pub(crate) fn own(&self, paths: &[&str]) {
        paths.iter().for_each(|path| {
            std::os::unix::fs::chown(self.path(path), self.user, self.user).unwrap()
        });
    }

    pub(crate) fn set_backends(&self, backends: &[&str]) {
        self.write("home/config.toml", format!("[sandbox]\nbackends = {backends:?}"));
        self.own(&["home", "home/config.toml"]);
    }

    /// Up, as `laptop`, with this back end alone.
    pub(crate) fn contained_by(mut self, backend: &str) -> Self {
        self.set_backends(&[backend]);
        self.up(&["--name", "laptop"]);
        self
    }

    pub(crate) fn restart_with(&mut self, backends: &[&str]) {
        self.node = None;
        self.set_backends(backends);
        self.up(&[]);
    }

    /// The first machine of a mesh, called `laptop`.
    pub(crate) fn founder() -> Self {
        let mut machine = Self::new();
        machine.up(&["--name", "laptop"]);
        machine
    }

    /// A founder, and its worker.
    pub(crate) fn pair() -> (Self, Self) {
        let laptop = Self::founder();
        let worker = laptop.enrol(Self::new(), &["worker", "--mine", "--role", "worker"]);
        (laptop, worker)
    }

    /// Invites a machine, which joins and comes up.
    pub(crate) fn enrol(&self, mut other: Self, invite: &[&str]) -> Self {
        let token = self.run(&[&["invite"], invite].concat()).ok().stdout;
        other.run(&["join", token.trim()]).ok();
        other.up(&[]);
        other
    }

    pub(crate) fn up(&mut self, flags: &[&str]) {
        let is_unset = self.ready.is_null() && !flags.contains(&"--listen");
        let listen = self.host.iter().filter(|_| is_unset).map(|host| host.address(0));
        let mut command = self.command(&[&["up", "--json"], flags].concat());
        let mut node = Running::start(command.args(listen.map(|at| format!("--listen={at}"))));
        self.ready = values(&node.expect("\n")).remove(0);
        self.node = Some(node);
    }

    pub(crate) fn pid(&self) -> i32 {
        self.node.as_ref().unwrap().pid()
    }

    /// Below the machine's own folder, which holds `home` and `work`.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(path)
    }

    pub(crate) fn text_path(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }

    /// Writes a file, and gives its path.
    pub(crate) fn write(&self, path: &str, content: impl ToString) -> String {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content.to_string()).unwrap();
        self.text_path(path)
    }

    /// The same for a shell script, which can then be run.
    pub(crate) fn write_script(&self, path: &str, script: &str) -> String {
        // `install` writes it, for the reason that `cp` does above.
        let source = self.write(&format!("{path}.sh"), format!("#!/bin/sh\n{script}\n"));
        Running::start(Command::new("install").arg(source).arg(self.path(path))).wait().ok();
        self.text_path(path)
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = match (&self.host, &self.hidden) {
            (Some(host), Some(hidden)) => {
                let mut command = host.command("unshare");
                let script = r#"[ ! -d "$0" ] || mount -t tmpfs none "$0" && exec "$@""#;
                command.args(["--mount", "sh", "-c", script]).arg(hidden).arg(&self.program);
                command
            }
            (Some(host), None) => host.command_as(self.user, &self.program),
            (None, _) => Command::new(&self.program),
        };
        command.args(args).current_dir(self.path("work")).env_clear().env("PATH", search_path());
        command
            .env("HOME", self.path(""))
            .env("OUTRIGGER_HOME", self.path("home"))
            .envs(self.env.clone());
        if let (Some(user), None) = (self.user, &self.host) {
            command.uid(user).gid(user);
        }
        command
    }

    pub(crate) fn start(&self, args: &[&str]) -> Running {
        let mut running = Running::start(&mut self.command(args));
        // A one-turn `run` would wait for piped input.
        if args.contains(&"-p") {
            running.close_input();
        }
        running
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        self.start(args).wait()
    }

    /// `outrigger exec` of a shell script.
    pub(crate) fn exec(&self, profile: &str, script: &str) -> Ran {
        self.run(&["exec", "--trust-profile", profile, "--", "sh", "-c", script])
    }

    /// A shell script with no sandbox, which must succeed. Gives its output.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.exec("unconfined", &format!("set -e\n{script}")).ok().stdout
    }

    /// The audit log's entries of one kind.
    pub(crate) fn audited(&self, event: &str) -> Vec<Value> {
        let mut entries = values(&self.run(&["audit", "--json"]).ok().stdout);
        entries.retain(|entry| entry["event"] == event);
        entries
    }

    pub(crate) fn set_secret(&self, name: &str, value: &str) {
        let mut setting = self.start(&["secret", "set", name]);
        setting.write(value);
        setting.wait().ok();
    }

    /// Puts a file into the catalog of `machine`.
    pub(crate) fn apply(&self, machine: &str, name: &str, entity: &Value) -> Ran {
        self.run(&["apply", &self.write(&format!("{name}.json"), entity), "--on", machine])
    }

    /// `outrigger run` with this manifest.
    pub(crate) fn start_agent(&self, manifest: &Value, flags: &[&str]) -> Running {
        self.start(&[&["run", &self.write("agent.json", manifest)], flags].concat())
    }

    pub(crate) fn run_agent(&self, manifest: &Value, flags: &[&str]) -> Ran {
        self.start_agent(manifest, flags).wait()
    }

    /// A member of the session that was active last.
    pub(crate) fn session(&self, member: &str) -> String {
        self.run(&["sessions", "--json"]).ok().json()[0][member].as_str().unwrap().into()
    }

    pub(crate) fn identity(&self) -> Value {
        self.run(&["identity", "--json"]).ok().json()
    }

    /// Needs a Tokio runtime, as does [`Machine::network`].
    pub(crate) fn client(&self) -> Client {
        Client::new(&serde_json::from_value(self.identity()).unwrap()).unwrap()
    }

    pub(crate) fn network(&self) -> Network {
        Network::open(&self.path("home")).unwrap()
    }

    pub(crate) fn metrics(&self) -> String {
        let address = self.ready["metrics"].as_str().unwrap();
        let connect = || std::net::TcpStream::connect(address).unwrap();
        let mut socket = self.host.as_ref().map_or_else(connect, |host| host.run(connect));
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut page = String::new();
        socket.read_to_string(&mut page).unwrap();
        page
    }
}

impl Drop for Machine {
    /// Also ends a node that a command started in the background.
    fn drop(&mut self) {
        self.node = None;
        self.run(&["down"]);
    }
}
