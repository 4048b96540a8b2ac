//! Reads entity files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use outrigger_manifest::{Entity, Problem, document};
use walkdir::WalkDir;

static DEFAULTS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../defaults");

pub(crate) struct EntityFile {
    pub(crate) path: PathBuf,
    pub(crate) stem: String,
    pub(crate) text: String,
    /// The entity, or a cause for the private log.
    pub(crate) entity: Result<Entity, String>,
}

impl EntityFile {
    /// Only a built-in file has a relative path.
    pub(crate) fn is_built_in(&self) -> bool {
        self.path.is_relative()
    }
}

/// Reads an entity file, up to the size limit.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(document::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::invalid("", "cannot be read").detailed(error))?;
    document::text(&bytes).map(str::to_owned)
}

/// Whether a name ends as an entity file's does.
pub fn has_known_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["json", "jsonc", "yaml", "yml"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Loads every entity file below `folder` that is not hidden.
pub(crate) fn load(folder: &Path) -> Vec<EntityFile> {
    let mut files = Vec::new();
    let is_shown =
        |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_shown)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && has_known_extension(entry.path()) => {
                files.push(parse_file(entry.path(), read_text(entry.path())));
            }
            Ok(_) => {}
            Err(error) if error.depth() == 0 && !folder.exists() => {}
            Err(error) => {
                let path = error.path().unwrap_or(folder);
                let problem = Problem::invalid("", "cannot be read").detailed(&error);
                files.push(parse_file(path, Err(problem)));
            }
        }
    }
    files
}

pub(crate) fn defaults() -> &'static [EntityFile] {
    static LOADED: LazyLock<Vec<EntityFile>> = LazyLock::new(|| {
        let text = |bytes| document::text(bytes).map(str::to_owned);
        let files = DEFAULTS.dirs().flat_map(Dir::files);
        files.map(|file| parse_file(file.path(), text(file.contents()))).collect()
    });
    &LOADED
}

pub(crate) fn parse_file(path: &Path, text: Result<String, Problem>) -> EntityFile {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let entity = match text.as_deref().map_err(Clone::clone).and_then(Entity::parse) {
        Ok(entity) if entity.names.is_empty() => {
            Ok(Entity { names: vec![vec![stem.clone()]], ..entity })
        }
        Ok(entity) => Ok(entity),
        Err(problem) => {
            let detail = problem.detail.as_deref().unwrap_or_default();
            let cause = format!("{}: {problem}. {detail}", path.display());
            tracing::warn!(cause, "a catalog file is broken");
            Err(cause)
        }
    };
    EntityFile { path: path.into(), stem, text: text.unwrap_or_default(), entity }
}
