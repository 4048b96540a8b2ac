//! Finds the most recently active sessions without reading the others.

use std::collections::{BinaryHeap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use futures::TryStreamExt;
use outrigger_chat::Head;
use outrigger_wire::SessionId;
use parking_lot::Mutex;

use crate::{Custody, Store, StoreError};

/// What each root's head said when it was last seen. It may have roots that are gone.
#[derive(Default)]
pub(crate) struct ActivityIndex {
    roots: Mutex<HashMap<SessionId, Activity>>,
    /// Every root has been read once.
    is_complete: AtomicBool,
}

struct Activity {
    time: (i64, i32),
    is_waiting: bool,
    folder: PathBuf,
}

impl Activity {
    fn of(head: &Head) -> Self {
        Self {
            time: head.activity_time.map(|time| (time.seconds, time.nanos)).unwrap_or_default(),
            is_waiting: head.waiting && head.is_running(),
            folder: head.working_directory.as_str().into(),
        }
    }
}

impl ActivityIndex {
    pub(crate) fn replace(&self, root: SessionId, head: &Head) {
        self.roots.lock().insert(root, Activity::of(head));
    }

    /// For a head that was read, and so may be older than one that was written meanwhile.
    pub(crate) fn add_if_missing(&self, root: SessionId, head: &Head) {
        self.roots.lock().entry(root).or_insert_with(|| Activity::of(head));
    }

    pub(crate) fn remove(&self, root: SessionId) {
        self.roots.lock().remove(&root);
    }

    pub(crate) fn mark_complete(&self) {
        self.is_complete.store(true, Release);
    }
}

impl Store {
    /// Lists the `count` most recently active roots that `is_listed` accepts, and as many that wait
    /// for a person. A shared store reads every head for this, since other owners write to it.
    pub async fn latest(
        &self,
        count: usize,
        folder: Option<&Path>,
        is_listed: impl Fn(&Custody) -> bool,
    ) -> Result<Vec<(Custody, Head)>, StoreError> {
        if self.is_shared() || !self.activity.is_complete.load(Acquire) {
            self.roots().try_for_each(async |_| Ok(())).await?;
        }
        let candidates = |must_wait: bool| {
            let roots = self.activity.roots.lock();
            let wanted = roots.iter().filter(|(_, activity)| {
                (activity.is_waiting || !must_wait) && folder.is_none_or(|it| it == activity.folder)
            });
            BinaryHeap::from_iter(wanted.map(|(root, activity)| (activity.time, *root)))
        };
        let mut listed = Vec::<(Custody, Head)>::new();
        for mut newest_first in [false, true].map(candidates) {
            let most = listed.len() + count;
            while let Some((_, root)) = newest_first.pop().filter(|_| listed.len() < most) {
                if listed.iter().all(|(custody, _)| custody.root != root)
                    && let Some((custody, head)) =
                        self.heads(&root.to_string(), None, 1).await?.pop()
                    && is_listed(&custody)
                {
                    listed.push((custody, head));
                }
            }
        }
        Ok(listed)
    }
}
