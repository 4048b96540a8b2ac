//! Writes blobs as one of git's packs, with no compression and no deltas.
//!
//! `git fast-import` does the same, but hashes each byte three times with a slow SHA-1. For a whole
//! project, that takes five times as long.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, Digest, SHA1_FOR_LEGACY_USE_ONLY, digest};
use tempfile::NamedTempFile;

use crate::object::{ID_BYTES, ObjectId};

const BUFFER_BYTES: usize = 256 << 10;
/// The signature, the version, and room for the number of objects.
const HEADER: &[u8] = b"PACK\0\0\0\x02\0\0\0\0";
const BLOB: u8 = 3;
/// The index has an offset from this on in a table of its own.
const LARGE_OFFSET: u64 = 1 << 31;

pub(crate) struct PackWriter {
    folder: PathBuf,
    file: BufWriter<NamedTempFile>,
    length: u64,
    /// The offset and the CRC-32 of each blob's entry.
    entries: BTreeMap<[u8; ID_BYTES], (u64, u32)>,
}

/// Writes one entry, whose content is a zlib stream of stored blocks.
struct Entry<'a> {
    pack: &'a mut PackWriter,
    crc: crc32fast::Hasher,
    adler: adler2::Adler32,
}

impl Entry<'_> {
    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.crc.update(bytes);
        self.pack.length += bytes.len() as u64;
        self.pack.file.write_all(bytes)
    }

    fn begin(&mut self, size: u64) -> io::Result<()> {
        let mut byte = BLOB << 4 | (size & 0xf) as u8;
        let mut rest = size >> 4;
        while rest > 0 {
            self.put(&[byte | 0x80])?;
            byte = (rest & 0x7f) as u8;
            rest >>= 7;
        }
        self.put(&[byte, 0x78, 0x01])
    }

    fn block(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let [low, high] = (bytes.len() as u16).to_le_bytes();
        self.adler.write_slice(bytes);
        self.put(&[is_last.into(), low, high, !low, !high])?;
        self.put(bytes)
    }

    /// Returns the entry's CRC-32.
    fn end(mut self) -> io::Result<u32> {
        self.block(&[], true)?;
        self.put(&self.adler.checksum().to_be_bytes())?;
        Ok(self.crc.finalize())
    }
}

impl Write for Entry<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let block = &bytes[..bytes.len().min(u16::MAX.into())];
        self.block(block, false).map(|()| block.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PackWriter {
    /// `folder` is a repository's `objects/pack`.
    pub(crate) fn new(folder: &Path) -> io::Result<Self> {
        let file = NamedTempFile::with_prefix_in("tmp_pack", folder)?;
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
        file.write_all(HEADER)?;
        let length = HEADER.len() as u64;
        Ok(Self { folder: folder.into(), file, length, entries: BTreeMap::new() })
    }

    /// Returns `None` if `content` does not have `size` bytes.
    pub(crate) fn blob(&mut self, content: impl Read, size: u64) -> io::Result<Option<ObjectId>> {
        let offset = self.length;
        let mut entry = Entry { pack: self, crc: Default::default(), adler: Default::default() };
        entry.begin(size)?;
        let id = ObjectId::of_blob(content, size, &mut entry)?;
        let crc = entry.end()?;
        match id.filter(|id| !self.entries.contains_key(&id.0)) {
            Some(new) => drop(self.entries.insert(new.0, (offset, crc))),
            None => self.length = self.file.seek(io::SeekFrom::Start(offset))?,
        }
        Ok(id)
    }

    /// Nothing is in the repository until this has returned.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.file.flush()?;
        let file = self.file.get_mut().as_file_mut();
        file.set_len(self.length)?;
        file.write_all_at(&(self.entries.len() as u32).to_be_bytes(), 8)?;
        let checksum = checksum(file)?;
        file.write_all(checksum.as_ref())?;
        file.sync_all()?;

        let index = self.index(checksum);
        let name = self.folder.join(format!("pack-{}", hex::encode(checksum)));
        self.file.into_inner()?.persist(name.with_extension("pack"))?;
        outrigger_transport::files::replace(&name.with_extension("idx"), index)
    }

    /// Makes an index of version 2.
    fn index(&self, pack_checksum: Digest) -> Vec<u8> {
        let mut index = Vec::from(b"\xfftOc\0\0\0\x02");
        let ids = Vec::from_iter(self.entries.keys().copied());
        for first_byte in 0..=u8::MAX {
            index.extend((ids.partition_point(|id| id[0] <= first_byte) as u32).to_be_bytes());
        }
        index.extend(ids.as_flattened());
        index.extend(self.entries.values().flat_map(|(_, crc)| crc.to_be_bytes()));
        let mut large = Vec::new();
        for (offset, _) in self.entries.values() {
            let mut short = *offset;
            if short >= LARGE_OFFSET {
                short = LARGE_OFFSET + large.len() as u64;
                large.push(offset.to_be_bytes());
            }
            index.extend((short as u32).to_be_bytes());
        }
        index.extend(large.as_flattened());
        index.extend(pack_checksum.as_ref());
        index.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &index).as_ref());
        index
    }
}

/// Reads a file from its start to its end.
fn checksum(file: &mut File) -> io::Result<Digest> {
    file.rewind()?;
    let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    let mut buffer = vec![0; BUFFER_BYTES];
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(digest.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[test]
    fn git_verifies_a_pack_and_reads_each_blob_back() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().into(), None).unwrap();
        let mut pack = PackWriter::new(&store.path("objects/pack")).unwrap();
        let mut blobs = Vec::new();
        for size in [0, 15, 16, 16, 65_535, 65_536, 300_000, 300_000, 1] {
            let content = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
            blobs.push((pack.blob(&content[..], size).unwrap().unwrap(), content));
            assert_eq!(pack.blob(&b"cut short"[..], 70_000).unwrap(), None);
        }
        pack.finish().unwrap();

        let files = store.path("objects/pack").read_dir().unwrap().map(|it| it.unwrap().path());
        for file in files {
            store.git.run(&["verify-pack", file.to_str().unwrap()], "").unwrap();
        }
        for (id, content) in blobs {
            assert_eq!(store.git.run(&["cat-file", "blob", &id.to_string()], "").unwrap(), content);
        }
    }

    #[test]
    fn git_reads_an_offset_of_over_2_gib() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().into(), None).unwrap();
        let mut pack = PackWriter::new(folder.path()).unwrap();
        pack.entries =
            [([1; 20], (5 << 30, 0)), ([2; 20], (12, 0)), ([3; 20], (1 << 31, 0))].into();
        let index = pack.index(digest(&SHA1_FOR_LEGACY_USE_ONLY, b""));
        std::fs::write(store.path("index"), index).unwrap();

        let command = store.git.command(&["show-index"]).unwrap();
        let input = File::open(store.path("index")).unwrap().into();
        let listed = crate::git::Running::start(command, input).unwrap().output().unwrap();
        let listed = String::from_utf8(listed).unwrap();
        let offsets = Vec::from_iter(listed.lines().filter_map(|line| line.split(' ').next()));
        assert_eq!(offsets, ["5368709120", "12", "2147483648"]);
    }
}
