//! Each line of the input is a part of a session's log. Its first byte says whether it is an entry, an
//! entry that is cut short, one with a changed byte, or only those bytes.

use std::io::Write;

use outrigger_wire::SessionId;

use crate::batch::{Key, Kind};
use crate::entry::{Extent, Piece, Reader, Subject, write};

const ROOT: SessionId = SessionId::MAX;

pub(crate) fn check(input: &[u8]) {
    let (mut log, mut whole) = (Vec::new(), Vec::new());
    for (number, line) in (0..).zip(input.split(|byte| *byte == b'\n')) {
        let [form, place, value @ ..] = line else { continue };
        let key = Key { session: ROOT, kind: Kind::Head, number };
        let subjects = [Subject::Value(key), Subject::Removal(key), Subject::Commit];
        // Some values are longer than the reader's buffer.
        let value = value.repeat(if *place == b'L' && number < 4 { 300 } else { 1 });
        let (subject, start) = (subjects[usize::from(*place) % 3], log.len());
        let length = write(&mut log, ROOT, subject, &value).unwrap() as usize;
        let within = start + usize::from(*place) % length;
        match form % 4 {
            0 => whole.push((subject, Extent(start as u64, log.len() as u64), value)),
            1 => {
                // With its last byte changed, what follows cannot happen to complete it.
                log.truncate(within + 1);
                log[within] ^= 1;
            }
            2 => log[within] ^= form,
            _ => drop(log.splice(start.., value)),
        }
    }
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&log).unwrap();

    let mut reader = Reader::new(&file, ROOT, Extent(0, log.len() as u64));
    let (mut found, mut end) = (Vec::new(), 0);
    while let Some(piece) = reader.next().unwrap() {
        let (Piece::Entry(_, extent) | Piece::Hole(_, extent)) = piece;
        assert!(extent.0 == end && extent.1 > end, "the pieces do not tile the log");
        end = extent.1;
        if let Piece::Entry(subject, _) = piece {
            found.push((subject, extent, reader.value(extent).unwrap().to_vec()));
        }
    }
    assert_eq!(end, log.len() as u64);
    assert!(found == whole, "an entry is lost or made up");
}
