//! Container images. Podman fetches and unpacks one, which is then the root of an `mxc` sandbox. So
//! no container exists, and a profile is enforced as it is anywhere else.

mod own_program;
mod podman;
mod root;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use outrigger_wire::Code;
use serde::Deserialize;

pub(crate) use self::own_program::OwnProgram;
pub(crate) use self::podman::check_installed;
use crate::{Failure, Sandbox};

/// An unpacked image that has not been used for this long is removed when another is unpacked.
const UNUSED_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// An image that is unpacked in the node's home. It stays there for as long as this is kept.
pub struct Image {
    pub(crate) root: PathBuf,
    pub(crate) config: ImageConfig,
    _in_use: File,
}

/// The parts of an OCI image's configuration that apply to a launch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct ImageConfig {
    pub(crate) env: Vec<String>,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) cmd: Vec<String>,
    pub(crate) working_dir: PathBuf,
}

/// Returns `None` if the image is not unpacked.
fn hold(folder: &Path) -> io::Result<Option<File>> {
    let held = match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    held.lock_shared()?;
    held.set_modified(SystemTime::now())?;
    Ok(folder.exists().then_some(held))
}

impl Sandbox {
    /// Finds an image, and pulls and unpacks it if need be. That goes on if the caller gives up.
    pub async fn image(&self, name: &str) -> Result<Image, Failure> {
        let (sandbox, name) = (self.clone(), name.to_owned());
        tokio::spawn(async move { sandbox.fetch(&name).await }).await.map_err(Failure::setup)?
    }

    async fn fetch(&self, name: &str) -> Result<Image, Failure> {
        let (id, config) = match podman::inspect(self, name).await {
            Ok(found) => found,
            Err(_) => {
                check_installed(self.host())?;
                podman::pull(self, name).await.map_err(|cause| {
                    let advice = format!(
                        "Podman has no image `{name}`, and could not pull it. Give its registry in the \
                         name, or try `podman pull` there."
                    );
                    Failure::new(Code::NotFound, advice, cause)
                })?;
                podman::inspect(self, name).await.map_err(Failure::setup)?
            }
        };
        let images = self.host().node_home.join("images");
        let folder = images.join(&id);
        let mut held = hold(&folder).map_err(Failure::setup)?;
        if held.is_none() {
            let _alone = self.unpacking.lock().await;
            if !folder.exists() {
                self.unpack(&id, &images).await.map_err(|cause| {
                    let advice =
                        format!("The image `{name}` could not be unpacked. Check the disk there.");
                    Failure::new(Code::LaunchFailed, advice, cause)
                })?;
            }
            held = hold(&folder).map_err(Failure::setup)?;
        }
        let _in_use = held.ok_or_else(|| Failure::setup("the image was removed"))?;
        Ok(Image { root: folder.join("root"), config, _in_use })
    }

    async fn unpack(&self, id: &str, images: &Path) -> io::Result<()> {
        let scratch = self.scratch()?;
        let staged = scratch.path().join(id);
        fs::create_dir_all(&staged)?;
        podman::copy_files(self, id, &staged.join("root")).await?;
        let (images, id) = (images.to_owned(), id.to_owned());
        let commit = move || {
            fs::create_dir_all(&images)?;
            for old in fs::read_dir(&images)? {
                let (name, path) = old.map(|old| (old.file_name(), old.path()))?;
                let folder = File::open(&path)?;
                let is_old =
                    folder.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNUSED_LIFE);
                if is_old && folder.try_lock().is_ok() {
                    fs::rename(path, scratch.path().join(name))?;
                }
            }
            // After a power cut, the folder must be whole or absent.
            rustix::fs::syncfs(File::open(&staged)?)?;
            fs::rename(staged, images.join(id))?;
            scratch.close()
        };
        tokio::task::spawn_blocking(commit).await?
    }
}
