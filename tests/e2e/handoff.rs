//! The wrapper entry of the real binary, on handoffs that are written by hand. This process plays
//! the executor, and stands ready to serve a wrapper that should have refused.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde_json::{Value, json};

use crate::support::*;

const PROGRAM: &str = "/bin/sh";

struct Executor {
    machine: Machine,
    listener: UnixListener,
    handoff: PathBuf,
    record: Value,
}

impl Executor {
    /// With a sound handoff, for a shell that may only read the system's programs.
    fn new() -> Self {
        let (machine, nonce) = (Machine::new(), uuid::Uuid::new_v4().to_string());
        let address = SocketAddr::from_abstract_name(format!("outrigger.{nonce}")).unwrap();
        let listener = UnixListener::bind_addr(&address).unwrap();
        listener.set_nonblocking(true).unwrap();
        let system = ["/usr", "/bin", "/lib", "/lib64"].into_iter().flat_map(fs::canonicalize);
        let grants = Vec::from_iter(system.map(|at| json!({"path": at, "access": "read-only"})));
        let record = json!({
            "version": 1,
            "nonce": nonce,
            "parent": std::process::id(),
            "expires": now() + 300,
            "order": {
                "program": PROGRAM,
                "args": ["-c", "echo launched $0; echo >written; true"],
                "env": {},
                "cwd": machine.path("work"),
                "rules": {"grants": grants, "has_sockets": false, "interior": null},
            },
        });
        let handoff = machine.path("home/handoffs/one/handoff.json");
        write(&handoff, &record);
        Self { machine, listener, handoff, record }
    }

    fn start(&self, program: &str) -> Running {
        self.machine.start(&["__wrapper", self.handoff.to_str().unwrap(), program, "--stdio"])
    }

    /// Serves each wrapper that asks, until all have ended.
    fn serve(&self, wrappers: impl IntoIterator<Item = Running>) -> Vec<Ran> {
        let (mut wrappers, mut controls) = (Vec::from_iter(wrappers), Vec::new());
        eventually("the wrappers have ended", || {
            match self.listener.accept() {
                Ok((wrapper, _)) => controls.push(welcome(wrapper)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            !wrappers.iter().any(|wrapper| is_alive(wrapper.pid()))
        });
        wrappers.iter_mut().map(Running::wait).collect()
    }

    fn run(&self) -> Ran {
        self.serve([self.start(PROGRAM)]).remove(0)
    }

    #[track_caller]
    fn assert_refused(&self, why: &str) {
        assert_eq!(self.run().fails(&[why]).stdout, "");
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn write(handoff: &Path, content: &impl ToString) {
    fs::create_dir_all(handoff.parent().unwrap()).unwrap();
    set_mode(handoff.parent().unwrap(), 0o700);
    fs::write(handoff, content.to_string()).unwrap();
    set_mode(handoff, 0o600);
}

/// Gives the control socket, whose closing would end the tree.
fn welcome(mut wrapper: UnixStream) -> UnixStream {
    let (control, shim) = UnixStream::pair().unwrap();
    let null = fs::File::options().write(true).open("/dev/null").unwrap();
    let sent = [control.as_fd(), shim.as_fd(), null.as_fd(), null.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&sent));
    let byte = &[IoSlice::new(&[0])];
    rustix::net::sendmsg(&wrapper, byte, &mut ancillary, SendFlags::empty()).unwrap();
    wrapper.write_all(br#"{"Wrapper": {}}"#).unwrap();
    control
}

#[test]
fn a_sound_handoff_launches_under_its_policy_and_only_once() {
    let executor = Executor::new();
    assert_eq!(executor.run().ok().stdout, "launched --stdio\n");
    assert!(!executor.handoff.exists() && !executor.machine.path("work/written").exists());
    executor.assert_refused("No such file");
}

#[test]
fn racing_wrappers_launch_once() {
    let executor = Executor::new();
    let ran = executor.serve((0..12).map(|_| executor.start(PROGRAM)));
    assert_eq!(String::from_iter(ran.into_iter().map(|it| it.stdout)), "launched --stdio\n");
}

#[test]
fn an_unsound_record_launches_nothing_and_is_used_up() {
    let changes = [
        ("", "expires", json!(now() - 1), "expired"),
        ("", "parent", json!(std::process::id() + 1), "another parent"),
        ("", "version", json!(2), "another version"),
        ("", "extra", json!(1), "unknown field"),
        ("/order", "extra", json!(1), "unknown field"),
        ("/order/rules", "extra", json!(1), "unknown field"),
        ("/order/rules/grants/0", "extra", json!(1), "unknown field"),
        ("/order", "rules", Value::Null, "no policy"),
        ("/order", "program", json!("/usr/bin/sh"), "another program"),
        ("", "nonce", json!(uuid::Uuid::new_v4()), "refused"),
    ];
    for (object, member, value, why) in changes {
        let mut executor = Executor::new();
        executor.record.pointer_mut(object).unwrap()[member] = value;
        write(&executor.handoff, &executor.record);
        executor.assert_refused(why);
        assert!(!executor.handoff.exists());
    }
}

#[test]
fn a_handoff_may_fill_one_mebibyte_and_no_more() {
    let executor = Executor::new();
    let record = executor.record.to_string();
    let padded = |length: usize| record.clone() + &" ".repeat(length - record.len());
    write(&executor.handoff, &padded(1 << 20));
    executor.run().ok();
    write(&executor.handoff, &padded((1 << 20) + 1));
    executor.assert_refused("too large");
}

#[test]
fn a_linked_handoff_launches_nothing() {
    let executor = Executor::new();
    let (handoff, other) = (&executor.handoff, executor.machine.path("home/handoffs/other"));
    fs::hard_link(handoff, &other).unwrap();
    executor.assert_refused("another name");

    fs::remove_file(handoff).unwrap();
    symlink(&other, handoff).unwrap();
    executor.assert_refused("symbolic links");

    fs::rename(&other, handoff).unwrap();
    fs::rename(handoff.parent().unwrap(), &other).unwrap();
    symlink(&other, handoff.parent().unwrap()).unwrap();
    executor.assert_refused("symbolic links");
}

#[test]
fn a_handoff_that_is_not_private_launches_nothing() {
    let executor = Executor::new();
    let (file, folder) = (&*executor.handoff, executor.handoff.parent().unwrap());
    for (path, wrong, right) in [(file, 0o640, 0o600), (folder, 0o750, 0o700)] {
        set_mode(path, wrong);
        executor.assert_refused("private");
        set_mode(path, right);
        // Only root can give a file away.
        if rustix::process::geteuid().is_root() {
            chown(path, Some(65534), None).unwrap();
            executor.assert_refused("private");
            chown(path, Some(0), None).unwrap();
        }
    }
    executor.run().ok();
}

#[test]
fn a_handoff_outside_the_folder_launches_nothing_and_is_left_alone() {
    let mut executor = Executor::new();
    for folder in ["work/one", "home/handoffs", "home/handoffs/..", "home/handoffs/one/deeper"] {
        executor.handoff = executor.machine.path(folder).join("handoff.json");
        write(&executor.handoff, &executor.record);
        executor.assert_refused("outside the handoff folder");
        assert!(executor.handoff.exists());
    }
}

#[test]
fn a_wrapper_takes_no_welcome_from_one_who_is_not_its_parent() {
    let executor = Executor::new();
    let script = r#"read -r go; "$0" "$@"; exit"#;
    let wrapper = executor.machine.command(&[]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).arg(wrapper.get_program());
    shell.arg("__wrapper").arg(&executor.handoff).arg(PROGRAM);
    let mut parent = Running::start(shell.env("OUTRIGGER_HOME", executor.machine.path("home")));
    let mut record = executor.record.clone();
    record["parent"] = parent.pid().into();
    write(&executor.handoff, &record);
    parent.write("go\n");
    eventually("the wrapper has ended", || !is_alive(parent.pid()));
    assert_eq!(parent.wait().fails(&["not this process's parent"]).stdout, "");
}

#[test]
fn a_node_sweeps_stale_handoffs_when_it_starts() {
    let mut machine = Machine::founder();
    machine.node = None;
    let stale = machine.path("home/handoffs/one/handoff.json");
    write(&stale, &"{}");
    machine.up(&[]);
    assert!(!stale.parent().unwrap().exists());
}
