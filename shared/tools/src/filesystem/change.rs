//! The calls that change files: write, edit, move and delete.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::{Mutex, MutexGuard};

use super::guard::{self, Approval};
use super::seen::{SeenFiles, Snapshot, WHOLE_BYTES};
use super::text::{self, BOM};

/// A model's calls run at the same time, and two edits of one file must not undo each other.
fn lock_changes() -> MutexGuard<'static, ()> {
    static CHANGING: Mutex<()> = Mutex::new(());
    CHANGING.lock()
}

fn create_parent(path: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)
}

/// Writes in place, to keep the file's mode and links. It grows first, so a full disk leaves it
/// whole.
fn overwrite(path: &str, content: &[u8]) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    let old_length = file.metadata()?.len();
    let (start, growth) = content.split_at(content.len().min(old_length as usize));
    if let Err(error) = file.write_all_at(growth, old_length) {
        return file.set_len(old_length).and(Err(error));
    }
    file.write_all_at(start, 0)?;
    file.set_len(content.len() as u64)
}

/// Splits a file's content into its byte order mark and the rest.
fn split_bom(content: &[u8]) -> (&[u8], &[u8]) {
    content.split_at(if content.starts_with(BOM.as_bytes()) { BOM.len() } else { 0 })
}

fn encoding_note(written: &[u8], new: &str) -> &'static str {
    let adds_utf8 = new.contains(|c: char| !c.is_ascii() && c != '\u{fffd}');
    if adds_utf8 && str::from_utf8(written).is_err() {
        ". It has bytes that are not UTF-8, and the new text was written as UTF-8"
    } else {
        ""
    }
}

pub(super) fn write(path: &str, content: &str, seen: &SeenFiles) -> io::Result<String> {
    let _lock = lock_changes();
    guard::check_content(path)?;
    let old = if fs::exists(path)? {
        Some(Snapshot::take(path)?)
    } else {
        create_parent(path)?;
        None
    };
    let mut bytes = Vec::from(content);
    if let Some(old) = &old {
        seen.check(path, old)?;
        text::check_is_text(&old.content[..old.content.len().min(crate::RESULT_BYTES)])?;
        let (bom, old) = split_bom(&old.content);
        let content = if bom.is_empty() { content } else { content.trim_start_matches(BOM) };
        bytes = [bom, &text::rewrite(old, content, text::usual_ending(old))?].concat();
    }
    overwrite(path, &bytes)?;
    seen.note_written(path, &bytes)?;
    let kept =
        if bytes == content.as_bytes() { "" } else { ", with its own line ends and encoding" };
    Ok(format!("Wrote {} bytes to {path}{kept}{}", bytes.len(), encoding_note(&bytes, content)))
}

/// Edits what the file holds now, so it keeps what others have changed since it was read.
pub(super) fn edit(
    path: &str,
    [old, new]: [&str; 2],
    replace_all: bool,
    approval: Approval,
    seen: &SeenFiles,
) -> io::Result<String> {
    let _lock = lock_changes();
    guard::check_content(path).and(approval.check_read(path))?;
    let file = Snapshot::take(path)?;
    let (bom, content) = split_bom(&file.content);
    let [old, new] =
        [old, new].map(|text| if bom.is_empty() { text } else { text.trim_start_matches(BOM) });
    if !file.is_whole || old.is_empty() {
        return Err(io::Error::other("`old_text` is empty, or the file is over 16 MiB"));
    }
    text::check_is_text(content)?;
    let view = text::view(content);
    let old = text::view(old.as_bytes());
    let count = view.matches(&old).count();
    if count == 0 {
        return Err(io::Error::other(
            "`old_text` is not in it. Read the file, and copy the text exactly",
        ));
    }
    if !replace_all && view.find(&old) != view.rfind(&old) {
        return Err(io::Error::other(
            "`old_text` is in it more than once. Give more of the text, or set `replace_all`",
        ));
    }
    if (content.len() + count * new.len().saturating_sub(old.len())) as u64 > WHOLE_BYTES {
        return Err(io::Error::other("it would grow past 16 MiB"));
    }
    let places = view.match_indices(&old).map(|(place, _)| place);
    let bytes = [bom, &text::replace(content, places, old.len(), new)?].concat();
    let is_current = seen.check(path, &file).is_ok();
    overwrite(path, &bytes)?;
    let note = encoding_note(&bytes, new);
    if is_current {
        seen.note_written(path, &bytes).map(|()| format!("Replaced {count} in {path}{note}"))
    } else {
        let stale = "Something else has changed the file since you read it, and that is kept";
        seen.note_stale(path).map(|()| format!("Replaced {count} in {path}{note}. {stale}"))
    }
}

pub(super) fn rename(
    source: &str,
    destination: &str,
    approval: Approval,
    seen: &SeenFiles,
) -> io::Result<String> {
    let _lock = lock_changes();
    guard::check_name(source)
        .and(guard::check_name(destination))
        .and(approval.check_read(source))?;
    fs::symlink_metadata(source)?;
    if fs::symlink_metadata(destination).is_ok() {
        return Err(io::Error::other(format!("{destination} exists")));
    }
    guard::check_literal(destination)?;
    seen.note_moving(source, destination)?;
    create_parent(destination).and_then(|()| fs::rename(source, destination))?;
    Ok(format!("Moved {source} to {destination}"))
}

pub(super) fn delete(
    path: &str,
    recursive: bool,
    approval: Approval,
    seen: &SeenFiles,
) -> io::Result<String> {
    let _lock = lock_changes();
    guard::check_name(path)?;
    // With a `/` at its end, a link would stand for its target.
    let exact: std::path::PathBuf = Path::new(path).components().collect();
    if !fs::symlink_metadata(&exact)?.is_dir() {
        // A file that cannot be read now was not read before either, so it needs no check.
        let file = Snapshot::take(path).ok().filter(|_| !exact.is_symlink());
        if let Some(file) = &file {
            seen.check(path, file)?;
        }
        fs::remove_file(exact)?;
    } else if std::env::current_dir()?.starts_with(exact.canonicalize()?) {
        return Err(io::Error::other("it holds the working directory"));
    } else if recursive {
        approval.check_recursive_delete(&exact)?;
        fs::remove_dir_all(exact)?;
    } else {
        fs::remove_dir(exact)?;
    }
    Ok(format!("Deleted {path}"))
}
