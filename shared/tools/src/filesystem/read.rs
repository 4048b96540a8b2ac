//! Reads part of a file, in memory that does not grow with the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use super::seen::{SeenFiles, Snapshot};
use super::text::check_is_text;
use crate::RESULT_BYTES;

/// A line, and a byte of it. Both count from 1.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) line: usize,
    pub(super) column: usize,
}

fn is_inside_character(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// Returns the position reached, which is at the start of a character.
fn skip_to(file: &mut impl BufRead, start: Position) -> io::Result<Position> {
    let mut at = Position { line: 1, column: 1 };
    while at.line < start.line && file.skip_until(b'\n')? > 0 {
        at.line += 1;
    }
    if start.line > 1 && file.fill_buf()?.is_empty() {
        return Err(io::Error::other(format!("it has only {} lines", at.line - 1)));
    }
    if start.column > 1 {
        let before = start.column as u64 - 2;
        let line =
            file.take(before).bytes().map_while(Result::ok).take_while(|byte| *byte != b'\n');
        at.column += line.count();
        if at.column < start.column - 1
            || file.fill_buf()?.first().is_none_or(|byte| *byte == b'\n')
        {
            return Err(io::Error::other(format!("line {} ends before that column", at.line)));
        }
        for _ in 0..char::MAX_LEN_UTF8 {
            file.consume(1);
            at.column += 1;
            if !file.fill_buf()?.first().is_some_and(|byte| is_inside_character(*byte)) {
                break;
            }
        }
    }
    Ok(at)
}

pub(super) fn lines(
    path: &str,
    start: Position,
    count: usize,
    seen: &SeenFiles,
) -> io::Result<String> {
    let snapshot = Snapshot::take(path)?;
    let mut file = BufReader::new(File::open(path)?);
    let start = skip_to(&mut file, start)?;
    let mut bytes = Vec::new();
    let mut limited = (&mut file).take(RESULT_BYTES as u64);
    for _ in 0..count {
        if limited.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
    }
    let mut note = String::new();
    if !file.fill_buf()?.is_empty() {
        let Position { line, column } = start;
        let whole = bytes.iter().filter(|byte| **byte == b'\n').count();
        if whole > 0 || bytes.is_empty() {
            bytes
                .truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
            note = format!("[There is more. Go on with start_line {}.]", line + whole);
        } else {
            let last = bytes.iter().rev().take(char::MAX_LEN_UTF8);
            let partial = last.into_iter().position(|byte| !is_inside_character(*byte));
            bytes.truncate(bytes.len() - partial.map_or(0, |offset| offset + 1));
            let column = column + bytes.len();
            note = format!(
                "\n[The line is longer. Go on with start_line {line} and start_column {column}.]"
            );
        }
    }
    check_is_text(&bytes)?;
    if str::from_utf8(&bytes).is_err() {
        note +=
            "\n[\u{fffd} stands for bytes that are not UTF-8. A change to the file keeps them.]";
    }
    // Once the read is noted, the file may be overwritten whole.
    seen.note_read(path, &snapshot)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned() + &note)
}
