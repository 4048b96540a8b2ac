//! Bringing a store to this format. Format 1 kept everything in sled:
//!
//! | Key | Value |
//! |---|---|
//! | `o` ROOT | The tree's custody, as JSON |
//! | `i` ID | The root of that session's tree |
//! | `s` ROOT ID kind number | An entry |
//!
//! An id has 16 bytes and a number 8. Each key has two more, which count the chunks of its value.
//!
//! Each tree gets its log whole or not at all, and the database goes only once all have theirs. So
//! a migration that was cut off is simply run again.

mod checksums;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use outrigger_wire::SessionId;
use prost::bytes::Buf;

pub(super) use self::checksums::is_intact;
use super::folder::{Folder, Writer, files_in, if_present};
use super::index::{Commit, Loss};
use super::saved::{DATA_FILE, SavedIndexes, guarded, open_sled, remove_sled, sled_files};
use crate::batch::{Key, Kind};
use crate::{Custody, EMBEDDED_FORMAT, Place, StoreError};

/// A copy of a database of format 1 that was found damaged.
pub(super) const DAMAGED_FORMAT_1: &str = "format-1.damaged";
/// An empty file with this and a version as its name says that sled holds only indexes.
const MARKER: &str = "format-";

/// Returns whether sled may hold sessions.
pub(super) fn is_due(path: &Path) -> Result<bool, StoreError> {
    let version =
        |file: &Path| file.file_name()?.to_str()?.strip_prefix(MARKER)?.parse::<u32>().ok();
    match files_in(path)?.iter().filter_map(|file| version(file)).max() {
        Some(newer) if newer > EMBEDDED_FORMAT => Err(StoreError::NewerFormat(newer)),
        marked => Ok(marked.is_none() && path.join(DATA_FILE).try_exists()?),
    }
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}

/// Migrates the store if that is due, and returns the saved indexes.
pub(super) fn run(folder: &Folder) -> Result<SavedIndexes, StoreError> {
    let path = &folder.path;
    let opened = if is_due(path)? {
        open_format_1(folder)?
    } else {
        is_intact(path).is_ok_and(|is_intact| is_intact).then(|| open_sled(path).ok()).flatten()
    };
    let indexes = match opened {
        Some((db, Some(EMBEDDED_FORMAT))) => Some(db),
        Some((_, Some(newer))) if newer > EMBEDDED_FORMAT => {
            return Err(StoreError::NewerFormat(newer));
        }
        Some((db, _)) => migrate(&db, folder).map(|()| None)?,
        None => None,
    };
    if indexes.is_none() {
        remove_sled(path)?;
        folder.sync(path)?;
    }
    let marker = path.join(format!("{MARKER}{EMBEDDED_FORMAT}"));
    if !marker.try_exists()? {
        File::create(marker)?;
        folder.sync(path)?;
    }
    Ok(SavedIndexes::new(path, indexes))
}

/// sled drops all that follows any damage, and writes over it. So that is looked for first.
fn open_format_1(folder: &Folder) -> io::Result<Option<(sled::Db, Option<u32>)>> {
    if !is_intact(&folder.path)? {
        keep_original(folder)?;
    }
    match open_sled(&folder.path) {
        Err(error) if is_damage(&error) => keep_original(folder)?,
        other => return other.map(Some),
    }
    // It can do without its settings and its snapshots, which may be all that is damaged.
    let spare = sled_files(&folder.path)?;
    let spare = spare.iter().filter(|file| file.is_file() && !file.ends_with(DATA_FILE));
    spare.into_iter().try_for_each(fs::remove_file)?;
    match open_sled(&folder.path) {
        Err(error) if is_damage(&error) => Ok(None),
        other => other.map(Some),
    }
}

fn keep_original(folder: &Folder) -> io::Result<()> {
    let kept = folder.path.join(DAMAGED_FORMAT_1);
    if kept.try_exists()? {
        return Ok(());
    }
    tracing::error!("the store of format 1 is damaged; a copy is kept as {DAMAGED_FORMAT_1}");
    let unfinished = kept.with_extension("new");
    if_present(fs::remove_dir_all(&unfinished))?;
    fs::create_dir(&unfinished)?;
    for file in sled_files(&folder.path)?.iter().filter(|file| file.is_file()) {
        let copy = unfinished.join(file.file_name().unwrap_or_default());
        fs::copy(file, &copy).and_then(|_| folder.sync(&copy))?;
    }
    folder.sync(&unfinished)?;
    fs::rename(unfinished, kept).and_then(|()| folder.sync(&folder.path))
}

/// Calls `take` with each key under `prefix`, without the prefix, and its whole value. Stops at
/// damage.
fn each(
    db: &sled::Db,
    folder: &Folder,
    prefix: &[u8],
    mut take: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut chunks = db.scan_prefix(prefix);
    let mut key = None::<Vec<u8>>;
    let mut value = Vec::new();
    loop {
        let next = guarded(|| {
            let next = chunks.next().transpose()?;
            // sled frees large pages only after many reads, so these keep it from holding them all.
            if let Some((key, chunk)) = &next {
                (0..chunk.len() >> 12).try_for_each(|_| db.get(key).map(drop))?;
            }
            Ok(next)
        });
        let next = match next {
            Err(error) if is_damage(&error) => return Ok(keep_original(folder)?),
            other => other?,
        };
        let own = next.as_ref().and_then(|(it, _)| it[prefix.len()..].split_last_chunk::<2>());
        if let Some(whole) = key.take_if(|key| own.is_none_or(|(own, _)| own != &key[..])) {
            take(&whole, &std::mem::take(&mut value))?;
        }
        let Some(((own, _), (_, chunk))) = own.zip(next.as_ref()) else { return Ok(()) };
        key = Some(own.into());
        value.extend_from_slice(chunk);
    }
}

fn migrate(db: &sled::Db, folder: &Folder) -> Result<(), StoreError> {
    let id =
        |bytes: &[u8]| uuid::Uuid::from_slice(bytes).map(SessionId).map_err(StoreError::failed);
    let mut roots = BTreeMap::new();
    let mut custodies = Vec::<Custody>::new();
    each(db, folder, b"i", |session, root| {
        roots.insert(id(session)?, id(root)?);
        Ok(())
    })?;
    each(db, folder, b"o", |_, custody| {
        custodies.push(serde_json::from_slice(custody).map_err(StoreError::failed)?);
        Ok(())
    })?;
    for custody in custodies {
        let root = custody.root;
        let custody = Custody { draft: None, ..custody };
        if custody.is_void() || folder.log(root).try_exists()? {
            continue;
        }
        let is_gone = custody.place == Place::Gone;
        let is_inherited = !is_gone && folder.path.join(DAMAGED_FORMAT_1).try_exists()?;
        let loss = is_inherited.then_some(Loss { is_inherited, ..Loss::default() });
        folder.replace(Commit { custody, loss, ..Commit::default() }, |out| {
            if is_gone {
                copy_ids(&roots, root, out)
            } else {
                each(db, folder, &[b"s", &root.0.as_bytes()[..]].concat(), |key, value| {
                    let key = entry_key(key)?;
                    let is_own = roots.get(&key.session).is_none_or(|its| *its == root);
                    Ok(if is_own { out.put(key, Some(value)) } else { Ok(()) }?)
                })
            }
        })?;
        tracing::info!(session = %root, "migrated");
    }
    Ok(())
}

fn copy_ids(
    roots: &BTreeMap<SessionId, SessionId>,
    root: SessionId,
    out: &mut Writer,
) -> Result<(), StoreError> {
    for (&session, _) in roots.iter().filter(|(_, its)| **its == root) {
        out.put(Key { session, kind: Kind::Record, number: 0 }, None)?;
    }
    Ok(())
}

fn entry_key(mut key: &[u8]) -> Result<Key, StoreError> {
    let session = SessionId::from_u128(key.try_get_u128().map_err(StoreError::failed)?);
    let kind = Kind::of(key.try_get_u8().map_err(StoreError::failed)?.into())?;
    Ok(Key { session, kind, number: key.try_get_u64().map_err(StoreError::failed)? })
}
