//! Changing files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::{Mutex, MutexGuard};

use super::guard::{self, Approval};
use super::read::check_regular;

const EDIT_BYTES: u64 = 16 << 20;

/// A model's calls run at the same time, and two edits of one file must not undo each other.
fn alone() -> MutexGuard<'static, ()> {
    static CHANGING: Mutex<()> = Mutex::new(());
    CHANGING.lock()
}

fn make_room(path: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)
}

/// In place, which keeps the file's mode and links. It grows first, so a full disk leaves it whole.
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

pub(super) fn write(path: &str, content: &str) -> io::Result<String> {
    let _alone = alone();
    guard::check_content(path)?;
    if fs::exists(path)? { check_regular(path) } else { make_room(path) }?;
    overwrite(path, content.as_bytes())?;
    Ok(format!("Wrote {} bytes to {path}", content.len()))
}

pub(super) fn edit(
    path: &str,
    texts: [&str; 2],
    replace_all: bool,
    approval: Approval,
) -> io::Result<String> {
    let _alone = alone();
    guard::check_content(path).and(approval.check_read(path))?;
    check_regular(path)?;
    if fs::metadata(path)?.len() > EDIT_BYTES || texts[0].is_empty() {
        return Err(io::Error::other("`old_text` is empty, or the file is over 16 MiB"));
    }
    let content = fs::read_to_string(path)?;
    // Models write line feeds, whatever the file has.
    let is_crlf = content.contains("\r\n")
        && content.matches('\n').count() == content.matches("\r\n").count();
    let [old, new] = texts.map(|text| {
        if is_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.into() }
    });
    let count = content.matches(&old).count();
    if count == 0 {
        return Err(io::Error::other(
            "`old_text` is not in it. Read the file, and copy the text exactly",
        ));
    }
    if !replace_all && content.find(&old) != content.rfind(&old) {
        return Err(io::Error::other(
            "`old_text` is in it more than once. Give more of the text, or set `replace_all`",
        ));
    }
    if (content.len() + count * new.len().saturating_sub(old.len())) as u64 > EDIT_BYTES {
        return Err(io::Error::other("it would grow past 16 MiB"));
    }
    overwrite(path, content.replace(&old, &new).as_bytes())?;
    Ok(format!("Replaced {count} in {path}"))
}

pub(super) fn rename(source: &str, destination: &str, approval: Approval) -> io::Result<String> {
    let _alone = alone();
    guard::check_name(source)
        .and(guard::check_name(destination))
        .and(approval.check_read(source))?;
    fs::symlink_metadata(source)?;
    if fs::symlink_metadata(destination).is_ok() {
        return Err(io::Error::other(format!("{destination} exists")));
    }
    make_room(destination).and_then(|()| fs::rename(source, destination))?;
    Ok(format!("Moved {source} to {destination}"))
}

pub(super) fn delete(path: &str, recursive: bool, approval: Approval) -> io::Result<String> {
    let _alone = alone();
    guard::check_name(path)?;
    // With a `/` at its end, a link would stand for its target.
    let exact: std::path::PathBuf = Path::new(path).components().collect();
    match fs::symlink_metadata(&exact)?.is_dir() {
        false => fs::remove_file(exact),
        true if std::env::current_dir()?.starts_with(exact.canonicalize()?) => {
            Err(io::Error::other("it holds the working directory"))
        }
        true if recursive => {
            approval.check_recursive_delete(&exact).and_then(|()| fs::remove_dir_all(exact))
        }
        true => fs::remove_dir(exact),
    }?;
    Ok(format!("Deleted {path}"))
}
