//! Writes the log's files, and reads them back.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use serde_json::{Map, Value};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::{AUDIT, Format};

const FILE_BYTES: usize = 8 << 20;
const OLD_FILES: usize = 4;

/// One line of the log.
pub type Entry = Map<String, Value>;

/// Sends this process's events and panics to `FOLDER/NAME.log`, and its audit to
/// `FOLDER/audit/NAME.log`, where no child's output can push it out.
pub fn start(folder: &Path, name: &str) -> io::Result<()> {
    start_with_copy(folder, name, None)
}

/// Does what [`start`] does, and also writes the log to standard error if `copy` gives a format.
pub fn start_with_copy(folder: &Path, name: &str, copy: Option<Format>) -> io::Result<()> {
    let copy = copy.map(|format| format.layer(io::stderr).with_filter(own_events()));
    let subscriber = subscriber(folder, name, FILE_BYTES)?.with(copy);
    tracing::subscriber::set_global_default(subscriber).map_err(io::Error::other)?;
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(%panic, "a task panicked");
        report(panic);
    }));
    Ok(())
}

/// Logs what this thread does until the guard is dropped. It is for tests that read the log.
pub fn capture(folder: &Path) -> io::Result<tracing::subscriber::DefaultGuard> {
    subscriber(folder, "captured", FILE_BYTES).map(tracing::subscriber::set_default)
}

/// Lets only errors through from dependencies, whose debugging output can quote conversations.
fn own_events() -> Targets {
    Targets::new().with_target("outrigger", Level::INFO).with_default(Level::ERROR)
}

fn subscriber(
    folder: &Path,
    name: &str,
    file_bytes: usize,
) -> io::Result<impl Subscriber + for<'a> LookupSpan<'a> + use<>> {
    fs::create_dir_all(folder.join(AUDIT))?;
    let name = format!("{name}.log");
    let audited = Targets::new().with_target(AUDIT, Level::INFO);
    Ok(tracing_subscriber::registry()
        .with(lines(&folder.join(&name), file_bytes)?.with_filter(own_events()))
        .with(lines(&folder.join(AUDIT).join(&name), file_bytes)?.with_filter(audited)))
}

fn lines<S>(path: &Path, file_bytes: usize) -> io::Result<impl Layer<S> + use<S>>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let mut options = OpenOptions::new();
    options.create(true).append(true).mode(0o600);
    // The rotator keeps quiet about a file that it cannot open.
    options.open(path)?;
    let file = FileRotate::new(
        path,
        AppendCount::new(OLD_FILES),
        ContentLimit::BytesSurpassed(file_bytes),
        Compression::None,
        Some(options),
    );
    Ok(Format::Json.layer(Mutex::new(file)))
}

/// Reads the entries of every log in `folder`, oldest first: all, or those whose correlation id or
/// trace id starts with `id`.
pub fn read(folder: &Path, id: Option<&str>) -> io::Result<Vec<Entry>> {
    let text = |entry: &Entry, key| entry.get(key).and_then(Value::as_str).map(str::to_owned);
    let mut entries = Vec::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        if !file.file_name().to_string_lossy().contains(".log") {
            continue;
        }
        for line in BufReader::new(File::open(file.path())?).split(b'\n') {
            let line = line?;
            if id.is_some_and(|id| !String::from_utf8_lossy(&line).contains(id)) {
                continue;
            }
            // A crash can leave half a line.
            let Ok(entry) = serde_json::from_slice::<Entry>(&line) else { continue };
            let mut ids =
                ["correlation_id", "trace_id"].into_iter().flat_map(|key| text(&entry, key));
            if id.is_none_or(|wanted| ids.any(|id| id.starts_with(wanted))) {
                entries.push(entry);
            }
        }
    }
    entries.sort_by_cached_key(|entry| text(entry, "timestamp"));
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn rotation_bounds_the_log_and_keeps_it_private_and_searchable() {
        let folder = tempfile::tempdir().unwrap();
        let subscriber = subscriber(folder.path(), "node", 1000).unwrap();
        tracing::subscriber::with_default(subscriber, || {
            tracing::info!(target: AUDIT, "launched");
            for number in 0..200 {
                tracing::warn!(correlation_id = format!("id-{number:03}"), "line\nbreak");
            }
        });

        assert_eq!(read(&folder.path().join(AUDIT), None).unwrap().len(), 1);
        let files = fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
        let files: Vec<_> = files.filter(|file| file.path().is_file()).collect();
        assert_eq!(files.len(), OLD_FILES + 1);
        for file in files {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        assert_eq!(read(folder.path(), Some("id-000")).unwrap(), []);
        let rotated = read(folder.path(), Some("id-180")).unwrap();
        assert_eq!(rotated.len(), 1);
        assert_eq!(rotated[0]["message"], "line\nbreak");
        assert_eq!(read(folder.path(), None).unwrap().last().unwrap()["correlation_id"], "id-199");
    }
}
