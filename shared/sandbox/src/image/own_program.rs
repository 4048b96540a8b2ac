//! Runs our own program in an image, which may have another C library or none.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use crate::control::{OWN_PROGRAM, SpawnSpec};
use crate::{Host, Scratch};

/// Where the program, its loader and its libraries are, inside.
const FOLDER: &str = "/.outrigger";
const NAME: &str = "outrigger";

/// A copy of the running program, made at first use. The file that it was started from may have been
/// replaced, and an image's own code must get no descriptor of that.
#[derive(Default)]
pub(crate) struct OwnProgram(Mutex<Option<Scratch>>);

/// The shared objects of this process, as the loader named them.
#[derive(Default)]
struct Libraries {
    all: Vec<PathBuf>,
    /// A static program has none.
    loader: Option<PathBuf>,
}

fn libraries() -> Libraries {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry with a C string, and `found` is the one below.
        let (name, address, found) = unsafe {
            (CStr::from_ptr((*info).dlpi_name), (*info).dlpi_addr, &mut *found.cast::<Libraries>())
        };
        let path = PathBuf::from(OsStr::from_bytes(name.to_bytes()));
        if path.is_absolute() {
            // SAFETY: the call takes no pointer.
            if address == unsafe { libc::getauxval(libc::AT_BASE) } {
                found.loader = Some(path.clone());
            }
            found.all.push(path);
        }
        0
    }
    let mut found = Libraries::default();
    // SAFETY: `add` is called only during this call, while `found` is alive.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut found).cast()) };
    found
}

fn inside(file: &Path) -> PathBuf {
    Path::new(FOLDER).join(file.file_name().unwrap_or_default())
}

impl OwnProgram {
    fn copy(&self, host: &Host) -> io::Result<PathBuf> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(scratch) = &*kept {
            return Ok(scratch.path().join(NAME));
        }
        let scratch = host.scratch()?;
        fs::copy(OWN_PROGRAM, scratch.path().join(NAME))?;
        Ok(kept.insert(scratch).path().join(NAME))
    }

    /// Makes `spec` run it. Returns the place inside of each file that it needs, with its real path.
    pub(crate) fn install(
        &self,
        spec: &mut SpawnSpec,
        host: &Host,
    ) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let (copy, Libraries { all, loader }) = (self.copy(host)?, libraries());
        spec.program = Some(inside(loader.as_ref().unwrap_or(&copy)));
        if loader.is_some() {
            spec.args
                .splice(..0, ["--library-path".into(), FOLDER.into(), format!("{FOLDER}/{NAME}")]);
        }
        all.iter().chain([&copy]).map(|file| Ok((inside(file), file.canonicalize()?))).collect()
    }
}
