//! A project to work in.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::process;

/// A repository with one commit, packed as a clone is.
pub(crate) struct Project {
    pub(crate) folder: TempDir,
}

impl Project {
    /// Each file has its own text, which compresses about as well as source code.
    pub(crate) async fn new(files: usize, file_bytes: usize) -> Result<Self> {
        let project = Self { folder: TempDir::new()? };
        let mut seed = 1_u64;
        for number in 0..files {
            let mut text = format!("{number}\n").into_bytes();
            while text.len() < file_bytes {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                writeln!(text, "    let value_{} = compute({});", seed >> 54, seed >> 20 & 0xfff)?;
            }
            let folder = project.top().join(format!("{}/{}", number / 1000, number / 20 % 50));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(format!("{number}.txt")), &text[..file_bytes])?;
        }
        // With this threshold, git writes one pack instead of a file for each object.
        let git = "git -c user.name=Benchmark -c user.email=none -c core.bigFileThreshold=1";
        project.shell(&format!("git init -q && {git} add . && {git} commit -qm First")).await?;
        project.shell("sleep 1 && git status --porcelain && sync").await?;
        Ok(project)
    }

    pub(crate) async fn small() -> Result<Self> {
        Self::new(200, 10_000).await
    }

    pub(crate) fn top(&self) -> PathBuf {
        self.folder.path().join("project")
    }

    pub(crate) async fn shell(&self, script: &str) -> Result<String> {
        self.execute("sh", &["-c", script]).await
    }

    pub(crate) async fn execute(&self, program: &str, args: &[&str]) -> Result<String> {
        let mut command = process::command(program, self.folder.path())?;
        process::output(command.current_dir(self.top()).args(args)).await
    }
}
