//! Sends the recent history of the user's repositories.

use std::collections::HashSet;
use std::path::PathBuf;

use outrigger_wire::Code;
use outrigger_wire::v1::CopiedRepository;

use crate::folder::Folder;
use crate::git::{Git, records};
use crate::object::{self, ObjectId};
use crate::scan::{Coverage, Scope, scan};
use crate::store::Store;
use crate::transfer::{Check, Link};
use crate::{Failure, Result};

/// With these, a commit in the copy comes out as it would at the origin.
pub(crate) const COPIED_SETTINGS: [&str; 4] =
    ["core.autocrlf", "core.eol", "user.email", "user.name"];
/// How many commits are sent. A partial clone may have all the files only of its last.
const DEPTHS: [usize; 2] = [1000, 1];

/// Sends that of each repository in a project.
pub(super) fn send_all(
    link: &mut Link,
    scope: &Scope,
    store: &Store,
) -> Result<Vec<CopiedRepository>> {
    let listing = scan(&Folder::open(&scope.top)?, scope, Coverage::UsersProject, &store.git)?;
    listing.repositories.into_iter().map(|(path, directory)| send(link, path, directory)).collect()
}

fn send(link: &mut Link, path: Vec<u8>, directory: PathBuf) -> Result<CopiedRepository> {
    let git = Git::users(directory);
    let facts = git
        .query(&["rev-parse", "--show-object-format", "--is-shallow-repository"])?
        .unwrap_or_default();
    if !facts.starts_with("sha1\n") {
        return Err(Failure::new(
            Code::Unsupported,
            "A repository that uses SHA-256 cannot be copied.",
        ));
    }
    let branch = git.query(&["symbolic-ref", "--quiet", "HEAD"])?.unwrap_or_default();
    let mut repository = CopiedRepository { path: path.into(), branch, ..Default::default() };
    let settings = git.run(&["config", "--list", "--null"], "")?;
    let settings = String::from_utf8_lossy(&settings);
    let copied = settings
        .split('\0')
        .filter_map(|entry| entry.split_once('\n'))
        .filter(|(key, _)| COPIED_SETTINGS.contains(key));
    repository.settings.extend(copied.map(|(key, value)| (key.into(), value.into())));
    let Some(head) = git.commit_named("HEAD")? else { return Ok(repository) };
    repository.head = head.to_wire();

    for depth in DEPTHS {
        let listed = git.run(
            &[
                "rev-list",
                "--parents",
                "--date-order",
                &format!("--max-count={depth}"),
                &head.to_string(),
            ],
            "",
        )?;
        let ids = |line: &[u8]| line.split(|byte| *byte == b' ').map(ObjectId::parse).collect();
        let commits: Vec<Vec<ObjectId>> =
            records(&listed, b'\n').map(ids).collect::<Result<_>>()?;
        let sent = HashSet::<_>::from_iter(commits.iter().map(|line| line[0]));
        let args = [
            "rev-list",
            "--objects",
            "--no-object-names",
            "--no-walk",
            "--missing=print",
            "--stdin",
        ];
        let objects = git.run(&args, &object::lines(&sent))?;
        if objects.contains(&b'?') {
            continue;
        }
        let is_end = |line: &&Vec<ObjectId>| match &line[1..] {
            [] => facts.ends_with("true"),
            parents => parents.iter().any(|parent| !sent.contains(parent)),
        };
        repository.shallow = commits.iter().filter(is_end).map(|line| line[0].to_wire()).collect();
        let objects =
            records(&objects, b'\n').rev().map(ObjectId::parse).collect::<Result<Vec<_>>>()?;
        return link.send_objects(&git, &objects, Check::Size(u64::MAX)).map(|()| repository);
    }
    let message = "The repository lacks files of its last commit, as a sparse partial clone does, so it cannot be copied.";
    Err(Failure::new(Code::Unsupported, message))
}
