//! Reading part of a file, in memory that does not grow with the file.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};

use crate::RESULT_BYTES;

/// Opening a pipe would wait for ever.
pub(super) fn check_regular(path: &str) -> io::Result<()> {
    fs::metadata(path)?
        .is_file()
        .then_some(())
        .ok_or_else(|| io::Error::other("it is not a regular file"))
}

pub(super) fn lines(path: &str, first: usize, count: usize) -> io::Result<String> {
    check_regular(path)?;
    let mut file = BufReader::new(File::open(path)?);
    let mut number = 1;
    while number < first && file.skip_until(b'\n')? > 0 {
        number += 1;
    }
    if first > 1 && file.fill_buf()?.is_empty() {
        return Err(io::Error::other(format!("it has only {} lines", number - 1)));
    }
    let (mut bytes, end) = (Vec::new(), number.saturating_add(count));
    let mut limited = (&mut file).take(RESULT_BYTES as u64);
    while number < end && limited.read_until(b'\n', &mut bytes)? > 0 {
        number += 1;
    }
    let has_more = !file.fill_buf()?.is_empty();
    let mut note = String::new();
    if has_more && !bytes.is_empty() && !bytes.ends_with(b"\n") {
        match bytes.iter().rposition(|byte| *byte == b'\n') {
            Some(last_whole) => {
                bytes.truncate(last_whole + 1);
                number -= 1;
            }
            None => {
                bytes.truncate(
                    bytes.iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or_default(),
                );
                note += "\n[This line is cut short.]\n";
            }
        }
    }
    if has_more {
        note += &format!("[There is more. Go on with start_line {number}.]");
    }
    Ok(String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))? + &note)
}
