//! The secret that lets a browser use the console.

use std::path::{Path, PathBuf};
use std::{fs, io};

use outrigger_transport::files;
use subtle::ConstantTimeEq;
use uuid::Uuid;

/// The file of a home's token, which is read at each use.
#[derive(Clone)]
pub struct Token(PathBuf);

/// The token that a request came with, which was valid at that time.
#[derive(Clone)]
pub(crate) struct PresentedToken(pub(crate) String);

impl Token {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("console-token"))
    }

    /// Reads the token, and makes one if there is none.
    pub fn get(&self) -> io::Result<String> {
        match fs::read_to_string(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.rotate(),
            read => read,
        }
    }

    pub fn rotate(&self) -> io::Result<String> {
        let token = [(); 2].map(|()| Uuid::new_v4().simple().to_string()).concat();
        files::replace(&self.0, &token).map(|()| token)
    }

    pub(crate) fn matches(&self, presented: &str) -> bool {
        let is_equal =
            |token: Vec<u8>| !token.is_empty() && token.ct_eq(presented.as_bytes()).into();
        fs::read(&self.0).is_ok_and(is_equal)
    }
}
