//! What a launch adds to an image: its variables and program, an account, and the places of its mounts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use outrigger_wire::{Code, IMAGE_ENTRYPOINT};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::Image;
use crate::Failure;
use crate::backend::interior::{MxcLayout, Root};
use crate::control::SpawnSpec;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const ACCOUNTS_BYTES: u64 = 1 << 20;

impl Image {
    /// Opens a file as a process inside would, so that no link leads to the machine's own.
    fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let root = File::open(&self.root)?;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), how)?.into())
    }

    /// Sets a launch's variables and program. `command` is `None` for our own.
    pub(crate) fn complete(
        &self,
        spec: &mut SpawnSpec,
        command: Option<&str>,
        own_env: &BTreeMap<String, String>,
    ) -> Result<(), Failure> {
        spec.env.insert("PATH".into(), DEFAULT_PATH.into());
        let variables = self.config.env.iter().filter_map(|entry| entry.split_once('='));
        spec.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        let Some(mut command) = command.map(str::to_owned) else { return Ok(()) };
        if command == IMAGE_ENTRYPOINT {
            let args = if spec.args.is_empty() { &self.config.cmd } else { &spec.args };
            let mut line = [&self.config.entrypoint[..], args].concat().into_iter();
            (command, spec.args) = (line.next().unwrap_or_default(), line.collect());
            spec.cwd = Path::new("/").join(&self.config.working_dir);
        }
        let search_path = own_env.get("PATH").unwrap_or(&spec.env["PATH"]);
        let is_file = |path: &PathBuf| {
            self.open(path, OFlags::PATH)
                .and_then(|file| file.metadata())
                .is_ok_and(|it| it.is_file())
        };
        // A path may be in a granted folder, which is not a part of the image.
        let found = if command.contains('/') {
            Some(spec.cwd.join(&command))
        } else {
            search_path.split(':').map(|folder| Path::new(folder).join(&command)).find(is_file)
        };
        let advice = "Its command is not in the image. Use another, or give its full path.";
        spec.program =
            Some(found.ok_or_else(|| Failure::new(Code::LaunchFailed, advice, &command))?);
        Ok(())
    }

    /// Fills `skeleton` with all that must be in the root folder, which cannot be written later.
    pub(crate) fn root(
        &self,
        skeleton: PathBuf,
        layout: &MxcLayout,
        spec: &SpawnSpec,
    ) -> io::Result<Root> {
        let at = |path: &Path| skeleton.join(path.strip_prefix("/").unwrap_or(path));
        for folder in ["/dev", "/etc", "/proc"] {
            fs::create_dir_all(at(folder.as_ref()))?;
        }
        if self.open(&spec.cwd, OFlags::PATH).is_err() {
            let cwd = spec
                .cwd
                .components()
                .filter(|part| matches!(part, std::path::Component::Normal(_)));
            fs::create_dir_all(skeleton.join(PathBuf::from_iter(cwd)))?;
        }
        for mount in &layout.mounts {
            let place = at(&mount.path);
            if mount.source.as_ref().map_or(&mount.path, |source| &source.path).is_dir() {
                fs::create_dir_all(place)?;
            } else {
                fs::create_dir_all(place.parent().unwrap_or(&place))?;
                File::create(place)?;
            }
        }
        fs::write(at("/etc/hosts".as_ref()), "127.0.0.1 localhost\n::1 localhost\n")?;
        self.add_account(&skeleton, spec)?;
        for (link, target) in &layout.links {
            let place = at(link);
            let is_below_link =
                place.ancestors().take_while(|above| *above != skeleton).any(Path::is_symlink);
            if !is_below_link
                && !place.exists()
                && self.open(link, OFlags::PATH | OFlags::NOFOLLOW).is_err()
            {
                fs::create_dir_all(place.parent().unwrap_or(&place))?;
                symlink(target, place)?;
            }
        }
        Ok(Root { skeleton, image: self.root.clone() })
    }

    /// Git, ssh and others refuse to run for a user who has no account.
    fn add_account(&self, skeleton: &Path, spec: &SpawnSpec) -> io::Result<()> {
        let (user, group) =
            (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let home = spec.env.get("HOME").map_or("/", String::as_str);
        let lines = [
            ("passwd", format!("user:x:{user}:{group}::{home}:/bin/sh\n")),
            ("group", format!("user:x:{group}:\n")),
        ];
        for (name, line) in lines {
            let path = Path::new("etc").join(name);
            let mut text = Vec::new();
            let is_file = self
                .open(&path, OFlags::PATH)
                .and_then(|file| file.metadata())
                .is_ok_and(|it| it.is_file());
            if is_file {
                self.open(&path, OFlags::RDONLY)?.take(ACCOUNTS_BYTES).read_to_end(&mut text)?;
            }
            text.extend(text.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
            fs::write(skeleton.join(path), [text, line.into_bytes()].concat())?;
        }
        Ok(())
    }
}
