//! Reads a picture of a kind that models can see.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use outrigger_wire::limits;
use outrigger_wire::v1::Media;
use rmcp::model::ContentBlock;

use super::seen::{SeenFiles, Snapshot};

const SIGNATURE_BYTES: u64 = 12;

/// Returns `None` if the file is no such picture.
pub(super) fn read(path: &str, seen: &SeenFiles) -> io::Result<Option<ContentBlock>> {
    let read_start = |length| {
        let mut bytes = Vec::new();
        File::open(path)?.take(length).read_to_end(&mut bytes).map(|_| bytes)
    };
    // Opening a pipe would wait for ever.
    if !Path::new(path).is_file() {
        return Ok(None);
    }
    let Some(media_type) = Media::picture_type(&read_start(SIGNATURE_BYTES)?) else {
        return Ok(None);
    };
    let snapshot = Snapshot::take(path)?;
    let bytes = read_start(limits::ITEM_BYTES as u64 + 1)?;
    if bytes.len() > limits::ITEM_BYTES {
        return Err(io::Error::other("a picture may have 1 MiB. Read a smaller copy of it"));
    }
    seen.note_read(path, &snapshot)?;
    Ok(Some(ContentBlock::image(BASE64_STANDARD.encode(bytes), media_type)))
}
