use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use parking_lot::Mutex;

use super::*;

const SECTOR: usize = 512;

/// A disk that is sure to keep only what has been synced.
#[derive(Default)]
pub(super) struct Disk {
    top: PathBuf,
    /// By inode.
    contents: HashMap<u64, Vec<u8>>,
    names: HashMap<u64, Vec<(OsString, u64, bool)>>,
    /// So that no inode is used again.
    held: HashMap<u64, File>,
    /// What a power cut could have left, just before each sync.
    pub(super) remains: Vec<BTreeMap<PathBuf, Vec<u8>>>,
    random: fastrand::Rng,
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Disk {
    /// What the folder has already is on the disk.
    pub(super) fn under(top: &Path, seed: u64) -> (Arc<Mutex<Self>>, Syncer) {
        let random = fastrand::Rng::with_seed(seed);
        let mut disk = Self { top: top.into(), random, ..Self::default() };
        for path in files(top).keys().map(|name| top.join(name)).chain([top.into()]) {
            disk.keep(&File::open(path).unwrap());
        }
        let disk = Arc::new(Mutex::new(disk));
        let own = disk.clone();
        let sync = move |file: &File| {
            own.lock().cut();
            own.lock().keep(file);
            Ok(())
        };
        (disk, Arc::new(sync))
    }

    fn keep(&mut self, file: &File) {
        let (found, path) = (file.metadata().unwrap(), path_of(file));
        if found.is_file() {
            self.contents.insert(found.ino(), fs::read(path).unwrap());
        } else if fs::read_link(&path).unwrap().starts_with(&self.top) {
            let mut names = Vec::new();
            for entry in path.read_dir().unwrap().flatten() {
                let Ok(file) = File::open(entry.path()) else { continue };
                let found = file.metadata().unwrap();
                names.push((entry.file_name(), found.ino(), found.is_dir()));
                self.held.insert(found.ino(), file);
            }
            self.names.insert(found.ino(), names);
        }
        self.held.insert(found.ino(), file.try_clone().unwrap());
    }

    /// Each sector that was not synced is lost, or with `is_lucky` may have got there.
    fn left_of(&mut self, folder: u64, is_lucky: bool) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut left = BTreeMap::new();
        for (name, inode, is_folder) in self.names.get(&folder).cloned().unwrap_or_default() {
            if is_folder {
                let below = self.left_of(inode, is_lucky).into_iter();
                left.extend(below.map(|(path, content)| (Path::new(&name).join(path), content)));
                continue;
            }
            let mut content = self.contents.get(&inode).cloned().unwrap_or_default();
            let written = fs::read(path_of(&self.held[&inode])).unwrap();
            for (number, sector) in written.chunks(SECTOR).enumerate() {
                if is_lucky && self.random.bool() {
                    let place = number * SECTOR..number * SECTOR + sector.len();
                    content.resize(content.len().max(place.end), 0);
                    content[place].copy_from_slice(sector);
                }
            }
            left.insert(name.into(), content);
        }
        left
    }

    pub(super) fn cut(&mut self) {
        for is_lucky in [false, true] {
            let left = self.left_of(self.top.metadata().unwrap().ino(), is_lucky);
            self.remains.push(left);
        }
    }
}

#[tokio::test]
async fn a_power_cut_keeps_all_that_was_acknowledged_and_is_not_taken_for_damage() {
    for seed in 0..2 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (disk, sync) = Disk::under(folder.path(), seed);
        let (store, mut after) = (open_with(folder.path(), sync), BTreeMap::<_, Vec<_>>::new());
        for step in 0..25 {
            let (before, id) = (after.clone(), SessionId::from_u128(random.u128(1..4)));
            match after.get_mut(&id) {
                None => {
                    create(&store, id).await.unwrap();
                    after.insert(id, Vec::new());
                }
                Some(_) if random.u8(..6) == 0 => {
                    store.remove(claim(id)).await.unwrap();
                    after.remove(&id);
                }
                Some(said) => {
                    said.push(format!("{step}{}", "x".repeat(random.usize(..3000))));
                    say(&store, id, said.last().unwrap()).await.unwrap();
                }
            }
            let during = std::mem::take(&mut disk.lock().remains);
            disk.lock().cut();
            let since = std::mem::take(&mut disk.lock().remains);
            let cases =
                during.iter().map(|it| (it, &before)).chain(since.iter().map(|it| (it, &after)));
            for (files, least) in cases {
                let restarted = folder_with(files);
                let store = open(restarted.path());
                let found = contents(&store).await;
                assert!(found == *least || found == after, "seed {seed}, step {step}");
                for id in found.keys() {
                    say(&store, *id, "on").await.unwrap();
                }
                assert!(inspect(restarted.path()).unwrap().is_empty(), "seed {seed}, step {step}");
            }
        }
    }
}
