//! The files of large blobs, each named by its content.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use transom_sdk::{Blob, Digest};

const UNFINISHED: &str = "unfinished-";
/// A blob this young may be on its way to a row.
const IN_TRANSIT: Duration = Duration::from_secs(10);

pub struct BlobFiles {
    folder: PathBuf,
    budget: u64,
    /// How long a blob is kept although nothing refers to it.
    pub lifetime: Duration,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    files: HashMap<Digest, Entry>,
    bytes: u64,
}

/// Its age goes by the monotonic clock while the gateway runs.
struct Entry {
    size: u64,
    entered: Instant,
    age_then: Duration,
}

impl Entry {
    fn age(&self, now: Instant) -> Duration {
        self.age_then + now.saturating_duration_since(self.entered)
    }
}

impl Stock {
    fn enter(&mut self, digest: Digest, size: u64, age_then: Duration) {
        self.remove(digest);
        self.bytes += size;
        self.files.insert(digest, Entry { size, entered: Instant::now(), age_then });
    }

    fn remove(&mut self, digest: Digest) {
        self.bytes -= self.files.remove(&digest).map_or(0, |entry| entry.size);
    }
}

impl BlobFiles {
    pub fn open(folder: PathBuf, budget: u64, lifetime: Duration) -> io::Result<Self> {
        crate::store::make_private(&folder)?;
        let mut stock = Stock::default();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Ok(digest) = name.parse() {
                let metadata = entry.metadata()?;
                let age = metadata.modified()?.elapsed().unwrap_or_default();
                stock.enter(digest, metadata.len(), age);
            } else if name.starts_with(UNFINISHED) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { folder, budget, lifetime, stock: Mutex::new(stock) })
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub fn holds(&self, digest: Digest) -> bool {
        self.stock.lock().files.contains_key(&digest)
    }

    /// Whether the budget is nearly used up.
    pub fn is_crowded(&self) -> bool {
        self.stock.lock().bytes > self.budget / 8 * 7
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.stock.lock().files.values().any(|entry| entry.age(now) >= self.lifetime)
    }

    /// Returns once the file would survive a power cut. Saving a blob again makes it young again.
    pub fn save(&self, blob: &Blob) -> io::Result<()> {
        let (digest, path) = (blob.digest(), self.path(blob.digest()));
        let Some(content) = blob.content() else { return Ok(()) };
        {
            let mut stock = self.stock.lock();
            let renew = || File::open(&path)?.set_modified(SystemTime::now());
            if stock.files.contains_key(&digest) && renew().is_ok() {
                stock.enter(digest, blob.size(), Duration::ZERO);
                return Ok(());
            }
            if stock.bytes + blob.size() > self.budget {
                return Err(io::Error::other("photos have used up their half of --disk-budget"));
            }
        }
        let mut file = NamedTempFile::with_prefix_in(UNFINISHED, &self.folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(&self.folder)?.sync_all()?;
        self.stock.lock().enter(digest, blob.size(), Duration::ZERO);
        Ok(())
    }

    /// A damaged file counts as gone, and makes way for a good copy.
    pub fn load(&self, digest: Digest) -> Option<Blob> {
        let blob = Blob::new(fs::read(self.path(digest)).ok()?);
        if blob.digest() != digest {
            tracing::warn!("the blob {digest} is damaged, and is deleted");
            self.delete(&mut self.stock.lock(), digest);
            return None;
        }
        Some(blob)
    }

    /// Of the blobs that were not `in_use` at `then`, deletes those whose time has passed, and the
    /// oldest others if room is short. Says how many went before their time.
    pub fn collect(&self, in_use: &HashSet<Digest>, then: Instant) -> usize {
        let target = if self.is_crowded() { self.budget / 4 * 3 } else { u64::MAX };
        let mut unused: Vec<_> = (self.stock.lock().files.iter())
            .filter(|(digest, _)| !in_use.contains(digest))
            .map(|(digest, entry)| (entry.age(then), *digest))
            .collect();
        unused.sort();
        let mut early = 0;
        for (_, digest) in unused.into_iter().rev() {
            // It may have been saved again meanwhile.
            let mut stock = self.stock.lock();
            let age = stock.files.get(&digest).map_or(Duration::ZERO, |entry| entry.age(then));
            if age >= self.lifetime || (stock.bytes > target && age >= IN_TRANSIT) {
                early += usize::from(age < self.lifetime);
                self.delete(&mut stock, digest);
            }
        }
        early
    }

    fn delete(&self, stock: &mut Stock, digest: Digest) {
        match fs::remove_file(self.path(digest)) {
            Err(why) if why.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot delete the blob {digest}: {why}");
            }
            _ => stock.remove(digest),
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

    fn with_photos(folder: &TempDir, budget: u64, count: u8) -> BlobFiles {
        let files = BlobFiles::open(folder.path().into(), budget, DAY).unwrap();
        (0..count).for_each(|shade| files.save(&photo(shade)).unwrap());
        files
    }

    fn kept(files: &BlobFiles) -> Vec<u8> {
        (0..10).filter(|shade| files.load(photo(*shade).digest()).is_some()).collect()
    }

    #[test]
    fn a_blob_goes_once_it_is_both_old_and_unused() {
        let folder = TempDir::new().unwrap();
        drop(with_photos(&folder, 1 << 20, 2));
        let (files, in_use) = (with_photos(&folder, 1 << 20, 0), [photo(1).digest()].into());
        files.collect(&in_use, Instant::now() + DAY / 2);
        assert_eq!(kept(&files), [0, 1]);
        files.collect(&in_use, Instant::now() + DAY);
        assert_eq!(kept(&files), [1]);
    }

    #[test]
    fn the_oldest_unused_make_room_and_one_in_use_never_does() {
        let folder = TempDir::new().unwrap();
        let (files, in_use) = (with_photos(&folder, 80_000, 8), [photo(0).digest()].into());
        assert!(files.save(&photo(8)).unwrap_err().to_string().contains("--disk-budget"));
        files.save(&photo(1)).unwrap();
        assert_eq!(files.collect(&in_use, Instant::now() + IN_TRANSIT), 2);
        assert_eq!(kept(&files), [0, 1, 4, 5, 6, 7]);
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
