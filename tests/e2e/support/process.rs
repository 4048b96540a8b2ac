//! Running programs, and watching processes.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal};
use serde_json::Value;

use super::{PATIENCE, values};

/// A program that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts that it failed, and said all of this.
    #[track_caller]
    pub(crate) fn fails(self, words: &[&str]) -> Self {
        assert!(words.iter().all(|word| self.stderr.contains(word)), "not {words:?}: {self:#?}");
        self.exits(1)
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The frames of this kind that `--json` printed.
    pub(crate) fn frames(&self, kind: &str) -> Vec<Value> {
        values(&self.stdout).iter().filter_map(|frame| frame.get(kind).cloned()).collect()
    }

    /// The first error that `--json` printed.
    pub(crate) fn error(&self) -> Value {
        let line = self.stderr.lines().find(|line| line.starts_with('{'));
        values(line.unwrap_or_else(|| panic!("no error in {self:#?}")))[0]["error"].take()
    }
}

/// A program whose output can be read as it comes. Dropping it kills it.
pub(crate) struct Running {
    child: Child,
    chunks: Receiver<Vec<u8>>,
    stdout: Vec<u8>,
    stderr: Option<JoinHandle<String>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        // With no room here, a test that does not read is a slow reader.
        let (sender, chunks) = sync_channel(0);
        std::thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = stdout.read(&mut chunk)
                && sender.send(chunk[..length].to_vec()).is_ok()
            {}
        });
        let stderr = std::thread::spawn(|| std::io::read_to_string(stderr).unwrap());
        Self { child, chunks, stdout: Vec::new(), stderr: Some(stderr) }
    }

    pub(crate) fn pid(&self) -> i32 {
        Pid::from_child(&self.child).as_raw_pid()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn write(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Reads more output, and says whether there was any.
    fn read(&mut self) -> bool {
        match self.chunks.recv_timeout(PATIENCE) {
            Ok(chunk) => self.stdout.extend(chunk),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => {
                panic!("silent after {}", String::from_utf8_lossy(&self.stdout))
            }
        }
        true
    }

    /// Waits until the output has `text` in it, and gives the output so far.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> String {
        while !String::from_utf8_lossy(&self.stdout).contains(text) {
            assert!(self.read(), "no {text:?} in {:#?}", self.wait());
        }
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// Takes the next line of output.
    #[track_caller]
    pub(crate) fn line(&mut self) -> String {
        let mut searched = 0;
        loop {
            if let Some(at) = self.stdout[searched..].iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.stdout.drain(..=searched + at).collect();
                return str::from_utf8(&line[..line.len() - 1]).unwrap().into();
            }
            searched = self.stdout.len();
            assert!(self.read(), "no line in {:#?}", self.wait());
        }
    }

    pub(crate) fn close_input(&mut self) {
        self.child.stdin.take();
    }

    /// Closes its input, and waits for its end.
    pub(crate) fn wait(&mut self) -> Ran {
        self.close_input();
        while self.read() {}
        Ran {
            code: self.child.wait().unwrap().code(),
            stdout: String::from_utf8(std::mem::take(&mut self.stdout)).unwrap(),
            stderr: self.stderr.take().unwrap().join().unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Every process below `pid`, parents first.
pub(crate) fn descendants(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// A zombie is dead: not every container's first process reaps.
pub(crate) fn is_alive(pid: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}
