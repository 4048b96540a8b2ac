//! Runs git's plumbing, in such a way that no repository can make it run anything else.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use outrigger_wire::Code;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::object::{Blob, Change, ObjectId};
use crate::{Failure, Result};

/// The node's own `PATH` may have folders that an agent can write, such as `.venv/bin`.
const SYSTEM_FOLDERS: [&str; 4] =
    ["/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"];
/// A small tree can list itself over and over, so no more output than this is read.
const OUTPUT_BYTES: u64 = 256 << 20;
const ERROR_BYTES: u64 = 4096;

pub(crate) struct Git {
    pub(crate) directory: PathBuf,
    /// Whether the user's and the system's settings apply.
    is_users: bool,
}

/// A git process, which is killed when this is dropped.
pub(crate) struct Running {
    child: Child,
    errors: File,
}

fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("git", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind().map(|()| file)
}

impl Git {
    /// A git directory that only the node writes.
    pub(crate) fn private(directory: PathBuf) -> Self {
        Self { directory, is_users: false }
    }

    pub(crate) fn users(directory: PathBuf) -> Self {
        Self { directory, is_users: true }
    }

    #[expect(clippy::disallowed_methods, reason = "plumbing starts nothing, and `Running` ends it")]
    pub(crate) fn command(&self, args: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut programs = SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join("git"));
        let program = programs.find(|program| program.is_file()).ok_or_else(|| {
            Failure::new(Code::Unsupported, "Git is not installed. Install the system's package.")
        })?;
        let mut command = Command::new(program);
        command.env_clear().env("GIT_DIR", &self.directory).current_dir(&self.directory);
        if self.is_users {
            let passed = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"].into_iter();
            command.envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))));
        } else {
            command.env("GIT_CONFIG_NOSYSTEM", "1");
        }
        // A partial clone would fetch what it lacks, through whatever its settings name.
        command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
        command.args(["--no-replace-objects", "--literal-pathspecs"]);
        // Git would otherwise keep a whole pack in memory, however large.
        command.args(["-c", "core.packedGitLimit=16m", "-c", "core.packedGitWindowSize=4m"]);
        command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).args(args);
        Ok(command)
    }

    /// Starts a command with all of its input, or with a pipe for that.
    pub(crate) fn start(&self, args: &[impl AsRef<OsStr>], input: Option<&str>) -> Result<Running> {
        let input = input.map(|text| memory_file(text.as_bytes())).transpose()?;
        Running::start(self.command(args)?, input.map_or_else(Stdio::piped, Into::into))
    }

    pub(crate) fn run(&self, args: &[&str], input: &str) -> Result<Vec<u8>> {
        self.start(args, Some(input))?.output()
    }

    /// Runs a command for which the status 1 means "no", and returns its line of output otherwise.
    pub(crate) fn query(&self, args: &[&str]) -> Result<Option<String>> {
        let (output, is_yes) = self.start(args, Some(""))?.output_or_status_1()?;
        Ok(is_yes.then(|| String::from_utf8_lossy(&output).trim_end_matches('\n').into()))
    }

    pub(crate) fn commit_named(&self, name: &str) -> Result<Option<ObjectId>> {
        let found =
            self.query(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")]);
        found?.map(|line| ObjectId::parse(line.as_bytes())).transpose()
    }

    /// Lists the objects that `tips` need and `known` does not, each commit after all that it needs.
    pub(crate) fn objects(
        &self,
        tips: &[ObjectId],
        known: Option<ObjectId>,
    ) -> Result<Vec<ObjectId>> {
        let input =
            crate::object::lines(tips) + &known.map(|id| format!("^{id}\n")).unwrap_or_default();
        let args = ["rev-list", "--objects-edge-aggressive", "--no-object-names", "--stdin"];
        let listed = self.run(&args, &input)?;
        let lines = records(&listed, b'\n').rev().filter(|line| !line.starts_with(b"-"));
        lines.map(ObjectId::parse).collect()
    }

    /// Compares two trees or commits, file by file.
    pub(crate) fn changes(&self, from: ObjectId, to: ObjectId) -> Result<Vec<Change>> {
        if from == to {
            return Ok(Vec::new());
        }
        let listed =
            self.run(&["diff-tree", "-r", "-z", &from.to_string(), &to.to_string()], "")?;
        let blob = |mode: &str, id: &str| -> Result<_> {
            let mode = u32::from_str_radix(mode, 8).unwrap_or_default();
            Ok(Some(Blob { mode, id: ObjectId::parse(id.as_bytes())? }).filter(|_| mode != 0))
        };
        let mut fields = listed.split(|byte| *byte == 0);
        let mut changes = Vec::new();
        while let Some((status, path)) = fields.next().zip(fields.next()) {
            let status = String::from_utf8_lossy(status);
            let words = Vec::from_iter(status.trim_start_matches(':').split(' '));
            let [old_mode, new_mode, old, new, _] = words[..] else {
                return Err(Failure::malformed("a tree that cannot be compared"));
            };
            let (old, new) = (blob(old_mode, old)?, blob(new_mode, new)?);
            changes.push(Change { path: path.into(), old, new });
        }
        Ok(changes)
    }
}

/// Splits git's output into the records that each end with `end`.
pub(crate) fn records(output: &[u8], end: u8) -> impl DoubleEndedIterator<Item = &[u8]> {
    output.split(move |byte| *byte == end).filter(|record| !record.is_empty())
}

impl Running {
    pub(crate) fn start(mut command: Command, input: Stdio) -> Result<Self> {
        let errors = memory_file(&[])?;
        let child =
            command.stdin(input).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn()?;
        Ok(Self { child, errors })
    }

    pub(crate) fn stdin(&mut self) -> io::Result<ChildStdin> {
        self.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    pub(crate) fn stdout(&mut self) -> io::Result<ChildStdout> {
        self.child.stdout.take().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    pub(crate) fn output(mut self) -> Result<Vec<u8>> {
        let output = self.read_all()?;
        self.finish().map(|()| output)
    }

    /// Returns the output, and false if the status was 1.
    pub(crate) fn output_or_status_1(mut self) -> Result<(Vec<u8>, bool)> {
        let output = self.read_all()?;
        if self.child.wait()?.code() == Some(1) {
            return Ok((output, false));
        }
        self.finish().map(|()| (output, true))
    }

    fn read_all(&mut self) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        if self.stdout()?.take(OUTPUT_BYTES).read_to_end(&mut output)? as u64 == OUTPUT_BYTES {
            return Err(Failure::new(Code::LimitExceeded, "The project has too many files."));
        }
        Ok(output)
    }

    /// Waits for the process. A pipe to it must have been closed.
    pub(crate) fn finish(&mut self) -> Result<()> {
        let status = self.child.wait()?;
        if status.success() {
            return Ok(());
        }
        let mut said = Vec::new();
        self.errors.rewind()?;
        (&self.errors).take(ERROR_BYTES).read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said);
        let failure = if said.contains("No space left") || said.contains("Out of diskspace") {
            Failure::disk_full()
        } else {
            Failure::new(
                Code::InternalError,
                "Git could not do its part. It must be 2.38 or later.",
            )
        };
        Err(failure.noting(format!("git: {status}: {}", said.trim_end())))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has been waited for.
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
