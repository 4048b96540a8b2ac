//! The files that a program needs in order to run: itself, its interpreter and their libraries.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::resolve::Resolved;

/// Folders below the user's home that hold toolchains and no credentials.
const TOOLCHAINS: [&str; 3] = [".pyenv", ".nvm/versions", ".local/share/uv/python"];
/// The parts of an installation prefix. `share` and `etc` also hold users' data.
const PREFIX_PARTS: [&str; 5] = ["bin", "lib", "lib64", "libexec", "pyvenv.cfg"];
/// A conda environment keeps only packages in these, and its OpenSSL fails without `ssl`.
const CONDA_PARTS: [&str; 2] = ["share", "ssl"];
/// A prefix that has one of these is all toolchain: conda's, Go's, Node's, a JDK, or an LLVM.
const WHOLE_MARKS: [&str; 5] =
    ["conda-meta", "pkg/tool", "include/node", "lib/modules", "lib/clang"];
/// What a script in an untrusted folder may still name as its interpreter.
const INTERPRETERS: [&str; 3] = ["node", "python", "python3"];
/// The kernel's own limit for interpreters of interpreters.
const MAX_SCRIPTS: usize = 4;

#[derive(Default)]
pub(crate) struct Installation {
    pub(crate) readable: Vec<PathBuf>,
    /// The links on the way to the program and its interpreters.
    pub(crate) links: Vec<PathBuf>,
}

/// Finds installations. What lies in an untrusted folder earns nothing outside it, a known
/// toolchain apart, so that a process cannot widen its next launch.
pub(crate) struct Finder<'a> {
    pub(crate) search_path: &'a str,
    pub(crate) cwd: &'a Path,
    pub(crate) user_home: Option<&'a Path>,
    pub(crate) untrusted: &'a [PathBuf],
}

impl Finder<'_> {
    /// Looks a command up as a shell would.
    pub(crate) fn command(&self, name: &str) -> which::Result<PathBuf> {
        which::which_in(name, Some(self.search_path), self.cwd).map(|path| self.cwd.join(path))
    }

    pub(crate) fn installation(&self, program: &Path, args: &[String]) -> Installation {
        let mut found = Installation::default();
        let mut next = Some((program.to_owned(), true));
        for _ in 0..=MAX_SCRIPTS {
            let Some((file, trusted)) = next else { break };
            next = self.add(&file, trusted, &mut found);
        }
        let script = args.iter().find(|arg| !arg.starts_with('-'));
        if let Some(script) = script.filter(|_| program.ends_with("node"))
            && let Ok(script) = Resolved::new(&self.cwd.join(script))
            && self.is_trusted(&script)
        {
            found.readable.push(packages(&script.path).unwrap_or(&script.path).to_owned());
            found.links.extend(script.links);
        }
        found.readable.retain(|path| self.user_home.is_none_or(|home| !home.starts_with(path)));
        found
    }

    /// Adds one program. For a script, returns its interpreter and whether to trust that name.
    fn add(&self, file: &Path, trusted: bool, found: &mut Installation) -> Option<(PathBuf, bool)> {
        let resolved = Resolved::new(file).ok()?;
        let trusted = trusted && self.is_trusted(&resolved);
        found.links.extend(resolved.links.clone());
        if trusted {
            // A virtualenv's `python` is a link, and the folder that holds the link matters too.
            let environments = resolved.links.iter().filter(|link| is_in_virtualenv(link));
            for place in environments.chain([&resolved.path]) {
                found.readable.extend(self.surroundings(place));
            }
        } else {
            found.readable.extend(self.toolchain(&resolved.path));
        }

        let mut line = String::new();
        BufReader::new(File::open(&resolved.path).ok()?.take(256)).read_line(&mut line).ok()?;
        let mut words = line.strip_prefix("#!")?.split_whitespace();
        let interpreter = Path::new(words.next()?);
        if !interpreter.ends_with("env") {
            return Some((self.cwd.join(interpreter), trusted));
        }
        let name = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
        Some((self.command(name).ok()?, trusted || INTERPRETERS.contains(&name)))
    }

    /// Returns the installation that a folder of programs belongs to. Building needs more of it
    /// than running.
    pub(crate) fn toolchain_around(&self, folder: &Path) -> Vec<PathBuf> {
        if self.untrusted.iter().any(|written| folder.starts_with(written)) {
            return Vec::new();
        }
        let mut found = self.surroundings(&folder.join("program"));
        let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
        let is_whole = |prefix: &&Path| WHOLE_MARKS.iter().any(|mark| prefix.join(mark).exists());
        found.extend(prefix.filter(is_whole).map(Path::to_owned));
        found.retain(|path| self.user_home.is_none_or(|home| !home.starts_with(path)));
        found
    }

    fn is_trusted(&self, resolved: &Resolved) -> bool {
        let mut places = resolved.links.iter().chain([&resolved.path]);
        !places.any(|place| self.untrusted.iter().any(|folder| place.starts_with(folder)))
    }

    fn toolchain(&self, file: &Path) -> Option<PathBuf> {
        let home = self.user_home?;
        TOOLCHAINS.iter().map(|folder| home.join(folder)).find(|folder| file.starts_with(folder))
    }

    fn surroundings(&self, file: &Path) -> Vec<PathBuf> {
        if let Some(folder) = self.toolchain(file).or_else(|| packages(file).map(Path::to_owned)) {
            return vec![folder];
        }
        let parts = prefix(file).into_iter().flat_map(|at| PREFIX_PARTS.map(|part| at.join(part)));
        let conda = prefix(file).filter(|at| at.join("conda-meta").is_dir());
        let parts =
            parts.chain(conda.into_iter().flat_map(|at| CONDA_PARTS.map(|part| at.join(part))));
        let is_real = |path: &PathBuf| path.symlink_metadata().is_ok_and(|m| !m.is_symlink());
        parts.chain([file.to_owned()]).filter(is_real).collect()
    }
}

/// Returns the outermost `node_modules` folder that holds `file`.
fn packages(file: &Path) -> Option<&Path> {
    file.ancestors().filter(|folder| folder.file_name() == Some(OsStr::new("node_modules"))).last()
}

/// Returns `PREFIX` for `PREFIX/bin/file`.
fn prefix(file: &Path) -> Option<&Path> {
    file.parent().filter(|folder| folder.ends_with("bin"))?.parent()
}

fn is_in_virtualenv(file: &Path) -> bool {
    prefix(file).is_some_and(|prefix| prefix.join("pyvenv.cfg").is_file())
}

#[cfg(test)]
mod tests;
