//! Working copies and checkpoints of a large project, beside `rsync` and `git status`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outrigger_client::Client;
use outrigger_client::v1::frame::Kind;
use outrigger_client::v1::{AttachIntent, CheckpointKind, CheckpointRequest};
use outrigger_project::{Scope, Storage, Workspace, project_key};
use tempfile::TempDir;

use crate::mesh::Mesh;
use crate::process::{self, Memory, Process};
use crate::report::Target::AtMost;
use crate::report::{Samples, compare};
use crate::repository::Project;
use crate::web::{connect, free_port};

const FILES: usize = 50_000;
const FILE_BYTES: usize = 10_000;
const COPIES: usize = 3;
const EDITS: usize = 15;
const EDITED: &str = "0/0/0.txt";
const POLL: Duration = Duration::from_millis(20);
const RUN: [&str; 5] = ["run", "--model", "echo/echo", "--detach", "--cwd"];

impl Project {
    fn edit(&self) -> Result<()> {
        Ok(writeln!(fs::File::options().append(true).open(self.top().join(EDITED))?, "edit")?)
    }

    /// Starts a session of `coder` in it, and returns the session's id.
    async fn session(&self, mesh: &Mesh, flags: &[&str]) -> Result<String> {
        let top = self.top();
        let args = [&RUN[..], &[top.to_str().context("not UTF-8")?], flags].concat();
        Ok(mesh.laptop.run(&args).await?.trim().into())
    }

    /// Returns the id of a session that has a copy on the worker, and that copy's folder.
    async fn copy(&self, mesh: &Mesh) -> Result<(String, PathBuf)> {
        let id = self.session(mesh, &["--copy", "--tools-on", "worker"]).await?;
        let user =
            mesh.worker.home().join("workspaces").read_dir()?.next().context("no copy")??;
        let folder = user.path().join(&id);
        Ok((id, folder))
    }

    async fn check_same_as(&self, copy: &Path) -> Result<()> {
        self.shell(&format!("diff -rq -x .git . '{}' >&2", copy.display())).await.map(drop)
    }

    /// Copies it, `.git` too, to an rsync daemon.
    async fn rsync(&self, samples: &mut Samples) -> Result<TempDir> {
        let far = TempDir::new()?;
        let port = free_port()?;
        let owner = rustix::process::getuid().as_raw();
        let module = format!("path = {}\nread only = no\nuse chroot = no", far.path().display());
        fs::write(far.path().join("config"), format!("[far]\n{module}\nuid = {owner}\n"))?;
        let mut daemon = process::command("rsync", far.path())?;
        daemon.args(["--daemon", "--no-detach", "--config=config", "--address=127.0.0.1"]);
        let _daemon = Process::start(daemon.arg(format!("--port={port}")))?;
        connect(port).await?;

        let start = Instant::now();
        self.execute("rsync", &["-a", ".", &format!("rsync://127.0.0.1:{port}/far/copy")]).await?;
        samples.add_milliseconds_since(start);
        self.check_same_as(&far.path().join("copy")).await?;
        Ok(far)
    }
}

pub(crate) async fn run() -> Result<()> {
    let project = Project::new(FILES, FILE_BYTES).await?;
    first_copy(&project).await?;
    one_edit(&project).await?;
    first_delta(&project).await?;
    let small = Project::new(FILES, FILE_BYTES / 10).await?;
    let peaks = [("500 MB", peak_memory(&project).await?), ("50 MB", peak_memory(&small).await?)];
    compare("A first copy of ten times the bytes, peak PSS MiB", AtMost(1.5), peaks);
    Ok(())
}

async fn first_copy(project: &Project) -> Result<()> {
    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    // Removing so many files slows the file system for a while, so all stay until the end.
    let mut kept = Vec::new();
    for _ in 0..COPIES {
        let mesh = Mesh::start("").await?;
        project.shell("sync").await?;
        let start = Instant::now();
        let (_, copy) = project.copy(&mesh).await?;
        ours.add_milliseconds_since(start);
        project.check_same_as(&copy).await?;
        project.shell("sync").await?;
        kept.push((mesh, project.rsync(&mut theirs).await?));
    }
    let medians = [("Outrigger", ours.median()), ("rsync -a", theirs.median())];
    compare("A first copy of 50,000 files and 500 MB, ms", AtMost(1.5), medians);
    Ok(())
}

async fn one_edit(project: &Project) -> Result<()> {
    let mesh = Mesh::start("").await?;
    let (id, copy) = project.copy(&mesh).await?;
    // An executor makes these same calls for a turn.
    let storage = Storage { home: project.folder.path().join("home"), user: "user".into() };
    let scope = Scope { top: project.top(), ..Default::default() };
    let in_place = Workspace::in_place(&storage, &id, &project_key("", &scope.top), scope);
    let in_place = in_place.map_err(outrigger_wire::Error::from)?;

    let [mut pushes, mut checkpoints, mut statuses] = <[Samples; 3]>::default();
    for turn in 1..=EDITS as u32 {
        project.edit()?;
        let start = Instant::now();
        let status = project.execute("git", &["status", "--porcelain"]).await?;
        statuses.add_milliseconds_since(start);
        ensure!(status == format!(" M {EDITED}\n"), "{status}");

        let start = Instant::now();
        mesh.laptop.run(&["push", &id]).await?;
        pushes.add_milliseconds_since(start);
        ensure!(fs::read(copy.join(EDITED))? == fs::read(project.top().join(EDITED))?);

        let kind = CheckpointKind::TurnStart.into();
        let start = Instant::now();
        let taken = in_place.checkpoint(&CheckpointRequest { turn, kind, ..Default::default() });
        checkpoints.add_milliseconds_since(start);
        taken.map_err(outrigger_wire::Error::from)?;
    }
    for (work, ours) in [("A push of one file, ms", pushes), ("A checkpoint, ms", checkpoints)] {
        let medians = [("Outrigger", ours.median()), ("git status", statuses.median())];
        compare(work, AtMost(2.0), medians);
    }
    Ok(())
}

async fn first_delta(large: &Project) -> Result<()> {
    let mesh = Mesh::start("").await?;
    let client = Client::new(&mesh.laptop.identity().await?)?;
    let mut medians = Vec::new();
    for (name, project) in [("50,000 files", large), ("1 file", &Project::new(1, 100).await?)] {
        let id = project.session(&mesh, &[]).await?;
        let mut viewer = client.attach(&id, AttachIntent::Attach).await?;
        let mut samples = Samples::default();
        for _ in 0..EDITS {
            let mut start = Some(Instant::now());
            viewer.enqueue("Hello").await?;
            loop {
                match viewer.next().await?.and_then(|frame| frame.kind).context("it stopped")? {
                    Kind::StreamingUpdated(_) => {
                        start.take().into_iter().for_each(|it| samples.add_milliseconds_since(it));
                    }
                    Kind::TurnCompleted(_) => break,
                    _ => {}
                }
            }
            ensure!(start.is_none(), "a turn had no delta");
        }
        medians.push((name, samples.median()));
    }
    compare("The first delta of a turn that has a checkpoint, ms", AtMost(1.5), medians);
    Ok(())
}

/// The most that both nodes, the command, and their git processes have together.
async fn peak_memory(project: &Project) -> Result<f64> {
    let mesh = Mesh::start("").await?;
    let mut copying = std::pin::pin!(project.copy(&mesh));
    let mut peak = 0.0;
    loop {
        tokio::select! {
            copied = &mut copying => return copied.map(|_| peak),
            () = tokio::time::sleep(POLL) => {
                peak = Memory::of(&process::tree(std::process::id())[1..]).pss.max(peak);
            }
        }
    }
}
