//! Git's ids, and the change of one file between two trees.

use std::fmt;
use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use outrigger_wire::v1::PathList;
use serde::{Deserialize, Serialize};

use crate::{Failure, Result};

pub(crate) const ID_BYTES: usize = 20;
pub(crate) const FILE: u32 = 0o100_644;
pub(crate) const EXECUTABLE: u32 = 0o100_755;
pub(crate) const LINK: u32 = 0o120_000;
const READ_BYTES: u64 = 128 << 10;
/// How many paths a [`PathList`] names, so that several fit in a message.
const LISTED_PATHS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct ObjectId(pub(crate) [u8; ID_BYTES]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blob {
    pub(crate) mode: u32,
    pub(crate) id: ObjectId,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Change {
    pub(crate) path: Vec<u8>,
    pub(crate) old: Option<Blob>,
    pub(crate) new: Option<Blob>,
}

impl ObjectId {
    /// Git has this tree without storing it.
    pub(crate) const EMPTY_TREE: Self =
        Self(*b"\x4b\x82\x5d\xc6\x42\xcb\x6e\xb9\xa0\x60\xe5\x4b\xf8\xd6\x92\x88\xfb\xee\x49\x04");

    /// Reads the id with which a line of git's output starts.
    pub(crate) fn parse(line: &[u8]) -> Result<Self> {
        let mut id = [0; ID_BYTES];
        hex::decode_to_slice(line.get(..2 * ID_BYTES).unwrap_or_default(), &mut id)
            .map_err(|_| Failure::malformed("an id that is not git's"))?;
        Ok(Self(id))
    }

    pub(crate) fn from_wire(bytes: &[u8]) -> Result<Self> {
        bytes.try_into().map(Self).map_err(|_| Failure::malformed("an id that is not git's"))
    }

    pub(crate) fn to_wire(self) -> prost::bytes::Bytes {
        self.0.to_vec().into()
    }

    /// Copies exactly `size` bytes and returns their id as a blob. If `content` fails or ends early,
    /// zeros fill the rest and there is no id. An error is `copy`'s.
    pub(crate) fn of_blob(
        content: impl Read,
        size: u64,
        copy: &mut impl Write,
    ) -> io::Result<Option<Self>> {
        let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        digest.update(format!("blob {size}\0").as_bytes());
        let mut content = content.take(size);
        let mut buffer = vec![0; size.min(READ_BYTES) as usize];
        while let Ok(read @ 1..) = content.read(&mut buffer) {
            digest.update(&buffer[..read]);
            copy.write_all(&buffer[..read])?;
        }
        let missing = io::copy(&mut io::repeat(0).take(content.limit()), copy)?;
        Ok(digest.finish().as_ref().try_into().ok().map(Self).filter(|_| missing == 0))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(text.as_bytes()).map_err(|_| "not an object's id")
    }
}

impl Change {
    pub(crate) fn reversed(self) -> Self {
        Self { path: self.path, old: self.new, new: self.old }
    }
}

/// One id to a line, as git reads them.
pub(crate) fn lines<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> String {
    ids.into_iter().map(|id| format!("{id}\n")).collect()
}

/// Yields a relative path, and then each folder above it.
pub(crate) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| {
        Some(split(path).0).filter(|parent| !parent.is_empty())
    })
}

/// Returns a relative path's folder, which may be empty, and its last name.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

/// Whether `path` is `folder` or below it. Every path is below the empty one.
pub(crate) fn is_within(path: &[u8], folder: &[u8]) -> bool {
    let rest = path.strip_prefix(folder);
    folder.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest[0] == b'/')
}

pub(crate) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.into() } else { [folder, b"/", name].concat() }
}

pub(crate) fn list(paths: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<PathList> {
    let mut list = PathList::default();
    for path in paths {
        list.count += 1;
        if list.paths.len() < LISTED_PATHS {
            list.paths.push(String::from_utf8_lossy(path.as_ref()).into());
        }
    }
    Some(list)
}
