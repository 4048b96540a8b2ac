//! A file's bytes as a model sees them, and a model's text as that file would have it.
//!
//! Models write line feeds whatever a file has, and see U+FFFD for bytes that are not UTF-8.

use std::io;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

pub(super) const BOM: &str = "\u{feff}";
const LF: &[u8] = b"\n";
const CRLF: &[u8] = b"\r\n";
/// After this long the diff is approximate, so more lines count as changed than need to.
const DIFF_TIME: Duration = Duration::from_secs(2);

pub(super) fn view(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\r\n", "\n")
}

/// Yields the offset that each byte of the [`view`] comes from, and then the length.
pub(super) fn origins(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let mut start = 0;
    let chunks = bytes.utf8_chunks().flat_map(move |chunk| {
        let valid = start..start + chunk.valid().len();
        start = valid.end + chunk.invalid().len();
        let stand_in = if chunk.invalid().is_empty() { 0 } else { '\u{fffd}'.len_utf8() };
        valid.clone().chain(std::iter::repeat_n(valid.end, stand_in))
    });
    chunks.filter(|at| !bytes[..=*at].ends_with(CRLF)).chain([bytes.len()])
}

fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n').collect()
}

fn ending(line: &[u8]) -> Option<&'static [u8]> {
    [CRLF, LF].into_iter().find(|end| line.ends_with(end))
}

/// Returns the line ending that most lines have.
pub(super) fn usual_ending(bytes: &[u8]) -> &'static [u8] {
    let feeds = bytes.iter().filter(|byte| **byte == b'\n').count();
    if bytes.windows(2).filter(|pair| *pair == CRLF).count() * 2 > feeds { CRLF } else { LF }
}

/// Writes lines that replace others. Each ends as the one in its place did, and each U+FFFD becomes
/// the bytes that it was shown for.
fn encode_lines(old: &[&[u8]], new: &[&str], mut end: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let chunks = old.iter().flat_map(|line| line.utf8_chunks());
    let unknown: Vec<_> =
        chunks.map(|chunk| chunk.invalid()).filter(|bytes| !bytes.is_empty()).collect();
    let stand_ins: usize = new.iter().map(|line| line.matches('\u{fffd}').count()).sum();
    let is_clear = stand_ins == unknown.len() || unknown.windows(2).all(|pair| pair[0] == pair[1]);
    if stand_ins > 0 && !is_clear {
        return Err(io::Error::other(
            "it has bytes that are not UTF-8, and it is not clear which each \u{fffd} of the new \
             text stands for. Change less at once",
        ));
    }
    let mut unknown = unknown.into_iter().cycle();
    for (number, line) in new.iter().enumerate() {
        end = old.get(number).and_then(|old_line| ending(old_line)).unwrap_or(end);
        let body = line.strip_suffix('\n').filter(|body| !body.ends_with('\r'));
        for (count, piece) in body.unwrap_or(line).split('\u{fffd}').enumerate() {
            if count > 0 {
                out.extend(unknown.next().unwrap_or("\u{fffd}".as_bytes()));
            }
            out.extend(piece.as_bytes());
        }
        out.extend(body.map_or(&[][..], |_| end));
    }
    Ok(())
}

/// Encodes `new` in the conventions of the bytes that it replaces. A line that stays keeps its
/// bytes, and a CRLF that is spelled out is written. `end` is for lines with no neighbour to
/// follow.
pub(super) fn rewrite(old: &[u8], new: &str, end: &[u8]) -> io::Result<Vec<u8>> {
    if end == LF && str::from_utf8(old).is_ok_and(|text| !text.contains("\r\n")) {
        return Ok(new.into());
    }
    let old = lines(old);
    let new: Vec<_> = new.split_inclusive('\n').collect();
    let seen: Vec<_> = old.iter().map(|line| view(line)).collect();
    let seen: Vec<_> = seen.iter().map(String::as_str).collect();
    let deadline = Some(Instant::now() + DIFF_TIME);
    let mut out = Vec::new();
    for change in similar::capture_diff_slices_deadline(Algorithm::Myers, &seen, &new, deadline) {
        match change.as_tag_tuple() {
            (DiffTag::Equal, kept, _) => out.extend(old[kept].iter().copied().flatten()),
            (_, gone, come) => {
                let end = ending(&out).unwrap_or(end);
                encode_lines(&old[gone], &new[come], end, &mut out)?;
            }
        }
    }
    Ok(out)
}

/// Replaces `length` bytes of the view at each of these places, which do not overlap.
pub(super) fn replace(
    bytes: &[u8],
    places: impl Iterator<Item = usize>,
    length: usize,
    new: &str,
) -> io::Result<Vec<u8>> {
    let mut origins = origins(bytes).enumerate().peekable();
    let usual = usual_ending(bytes);
    let mut origin = |place| {
        while origins.next_if(|(at, _)| *at < place).is_some() {}
        origins.peek().map_or(bytes.len(), |(_, origin)| *origin)
    };
    let mut out = Vec::new();
    let mut copied = 0;
    let mut line_end = 0;
    for place in places {
        let start = origin(place);
        let end = origin(place + length);
        if line_end <= start {
            let feed = bytes[start..].iter().position(|byte| *byte == b'\n');
            line_end = feed.map_or(bytes.len(), |at| start + at + 1);
        }
        out.extend(&bytes[copied..start]);
        out.extend(rewrite(&bytes[start..end], new, ending(&bytes[..line_end]).unwrap_or(usual))?);
        copied = end;
    }
    out.extend(&bytes[copied..]);
    Ok(out)
}

/// Refuses what has NULs and is not UTF-8 either.
pub(super) fn check_is_text(bytes: &[u8]) -> io::Result<()> {
    if bytes.contains(&0) && str::from_utf8(bytes).is_err() {
        return Err(io::Error::other("it is binary or UTF-16, and not UTF-8 text. Use the shell"));
    }
    Ok(())
}
