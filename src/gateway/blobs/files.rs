//! The files of large blobs, each named by its content.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use transom_sdk::{Blob, Digest};

use crate::store::{DiskBudget, Share};

const UNFINISHED: &str = "unfinished-";
/// A blob this young may be on its way to a row.
const MIN_AGE: Duration = Duration::from_secs(10);

pub struct BlobFiles {
    folder: PathBuf,
    budget: DiskBudget,
    /// How long a blob is kept although nothing refers to it.
    pub lifetime: Duration,
    index: Mutex<Index>,
}

/// The blobs that something refers to.
#[derive(Default)]
pub struct InUse {
    pub anywhere: HashSet<Digest>,
    /// Those that are never deleted for room.
    pub in_tables: HashSet<Digest>,
}

/// How many blobs were deleted for room.
#[derive(Debug, Default, PartialEq)]
pub struct Deleted {
    /// Nothing referred to them, but their time had not passed.
    pub early: usize,
    pub in_use: usize,
}

#[derive(Default)]
struct Index {
    files: HashMap<Digest, FileInfo>,
    bytes: u64,
}

/// A file's age goes by the monotonic clock while the gateway runs.
struct FileInfo {
    size: u64,
    inserted: Instant,
    age_at_insert: Duration,
}

impl FileInfo {
    fn age(&self, now: Instant) -> Duration {
        self.age_at_insert + now.saturating_duration_since(self.inserted)
    }
}

impl Index {
    fn insert(&mut self, digest: Digest, size: u64, age_at_insert: Duration) {
        self.remove(digest);
        self.bytes += size;
        self.files.insert(digest, FileInfo { size, inserted: Instant::now(), age_at_insert });
    }

    fn remove(&mut self, digest: Digest) {
        self.bytes -= self.files.remove(&digest).map_or(0, |entry| entry.size);
    }
}

impl BlobFiles {
    pub fn open(folder: PathBuf, budget: DiskBudget, lifetime: Duration) -> io::Result<Self> {
        crate::store::make_private(&folder)?;
        let mut index = Index::default();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Ok(digest) = name.parse() {
                let metadata = entry.metadata()?;
                let age = metadata.modified()?.elapsed().unwrap_or_default();
                index.insert(digest, metadata.len(), age);
            } else if name.starts_with(UNFINISHED) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { folder, budget, lifetime, index: Mutex::new(index) })
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub fn holds(&self, digest: Digest) -> bool {
        self.index.lock().files.contains_key(&digest)
    }

    /// The bytes that the files take, and the most that they may.
    fn usage(&self) -> (u64, u64) {
        let used = self.index.lock().bytes;
        (used, self.budget.limit(Share::Photos, used))
    }

    pub fn is_nearly_full(&self) -> bool {
        let (used, limit) = self.usage();
        used > limit / 8 * 7
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.index.lock().files.values().any(|entry| entry.age(now) >= self.lifetime)
    }

    /// Returns once the file would survive a power cut. Saving a blob again makes it young again.
    pub fn save(&self, blob: &Blob) -> io::Result<()> {
        let (digest, path) = (blob.digest(), self.path(blob.digest()));
        let Some(content) = blob.content() else { return Ok(()) };
        {
            let mut index = self.index.lock();
            let renew = || File::open(&path)?.set_modified(SystemTime::now());
            if index.files.contains_key(&digest) && renew().is_ok() {
                index.insert(digest, blob.size(), Duration::ZERO);
                return Ok(());
            }
            if index.bytes + blob.size() > self.budget.limit(Share::Photos, index.bytes) {
                return Err(io::Error::other(
                    "photos have used up their share of --disk-budget, or the disk",
                ));
            }
        }
        let mut file = NamedTempFile::with_prefix_in(UNFINISHED, &self.folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(&self.folder)?.sync_all()?;
        self.index.lock().insert(digest, blob.size(), Duration::ZERO);
        Ok(())
    }

    /// A damaged file counts as gone, and makes way for a good copy.
    pub fn load(&self, digest: Digest) -> Option<Blob> {
        let blob = Blob::new(fs::read(self.path(digest)).ok()?);
        if blob.digest() != digest {
            tracing::warn!("the blob {digest} is damaged, and is deleted");
            self.delete(&mut self.index.lock(), digest);
            return None;
        }
        Some(blob)
    }

    /// Of the blobs that were not `in_use` at `then`, deletes those whose time has passed. If room
    /// is short the other unused ones follow, oldest first, and then those that no table holds: a
    /// new photo matters more than an old one.
    pub fn collect(&self, in_use: &InUse, then: Instant) -> Deleted {
        let target = if self.is_nearly_full() { self.usage().1 / 4 * 3 } else { u64::MAX };
        // On a disk that others have filled, deleting photos in use would only feed those.
        let kept = if self.budget.spare() > 0 { &in_use.in_tables } else { &in_use.anywhere };
        let mut candidates: Vec<_> = (self.index.lock().files.iter())
            .filter(|(digest, _)| !kept.contains(digest))
            .map(|(digest, entry)| (!in_use.anywhere.contains(digest), entry.age(then), *digest))
            .collect();
        candidates.sort();
        let mut deleted = Deleted::default();
        for (is_unused, _, digest) in candidates.into_iter().rev() {
            // It may have been saved again meanwhile.
            let mut index = self.index.lock();
            let age = index.files.get(&digest).map_or(Duration::ZERO, |entry| entry.age(then));
            if is_unused && age >= self.lifetime {
                self.delete(&mut index, digest);
            } else if index.bytes > target && age >= MIN_AGE {
                *if is_unused { &mut deleted.early } else { &mut deleted.in_use } += 1;
                self.delete(&mut index, digest);
            }
        }
        deleted
    }

    fn delete(&self, index: &mut Index, digest: Digest) {
        match fs::remove_file(self.path(digest)) {
            Err(why) if why.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot delete the blob {digest}: {why}");
            }
            _ => index.remove(digest),
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn photo(shade: u8) -> Blob {
        Blob::new(vec![shade; 10_000])
    }

    fn with_photos(folder: &TempDir, share: u64, count: u8) -> BlobFiles {
        let budget = DiskBudget::new(folder.path(), share * 7);
        let files = BlobFiles::open(folder.path().into(), budget, DAY).unwrap();
        (0..count).for_each(|shade| files.save(&photo(shade)).unwrap());
        files
    }

    fn in_use(anywhere: &[u8], in_tables: &[u8]) -> InUse {
        let digests = |shades: &[u8]| shades.iter().map(|shade| photo(*shade).digest()).collect();
        InUse { anywhere: digests(anywhere), in_tables: digests(in_tables) }
    }

    fn kept(files: &BlobFiles) -> Vec<u8> {
        (0..10).filter(|shade| files.load(photo(*shade).digest()).is_some()).collect()
    }

    #[test]
    fn a_blob_goes_once_it_is_both_old_and_unused() {
        let folder = TempDir::new().unwrap();
        drop(with_photos(&folder, 1 << 20, 2));
        let (files, in_use) = (with_photos(&folder, 1 << 20, 0), in_use(&[1], &[]));
        files.collect(&in_use, Instant::now() + DAY / 2);
        assert_eq!(kept(&files), [0, 1]);
        files.collect(&in_use, Instant::now() + DAY);
        assert_eq!(kept(&files), [1]);
    }

    #[test]
    fn the_oldest_unused_make_room_first() {
        let folder = TempDir::new().unwrap();
        let (files, in_use) = (with_photos(&folder, 78_000, 8), in_use(&[0], &[]));
        assert!(files.save(&photo(8)).unwrap_err().to_string().contains("--disk-budget"));
        files.save(&photo(1)).unwrap();
        assert_eq!(files.collect(&in_use, Instant::now() + MIN_AGE).early, 2);
        assert_eq!(kept(&files), [0, 1, 4, 5, 6, 7]);
    }

    #[test]
    fn then_the_oldest_in_use_make_room_but_never_those_of_a_table() {
        let folder = TempDir::new().unwrap();
        let (files, in_use) =
            (with_photos(&folder, 78_000, 8), in_use(&[0, 1, 2, 3, 4, 5, 6], &[0]));
        let deleted = files.collect(&in_use, Instant::now() + MIN_AGE);
        assert_eq!(deleted, Deleted { early: 1, in_use: 1 });
        assert_eq!(kept(&files), [0, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_damaged_file_is_never_served() {
        let folder = TempDir::new().unwrap();
        let files = with_photos(&folder, 1 << 20, 2);
        fs::write(files.path(photo(1).digest()), "torn").unwrap();
        assert_eq!(kept(&files), [0]);
        files.save(&photo(1)).unwrap();
        assert_eq!(kept(&files), [0, 1]);
    }
}
