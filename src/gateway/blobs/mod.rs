//! Blobs, kept once by content. A large one is a file, and rows carry only its handle.

mod files;
mod links;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;
use transom_sdk::{Blob, Digest, Error, Value};

pub use self::files::{BlobFiles, InUse};
pub use self::links::Links;
use crate::engine::Row;
use crate::store::NotStored;

/// A blob of up to this many bytes stays in its row.
const MAX_INLINE_BYTES: u64 = 4096;
const MEMORY_BUDGET: u64 = 16 << 20;
/// How long after its time a blob may still be there.
const COLLECTION_PERIOD: Duration = Duration::from_secs(3600);

pub struct Blobs {
    disk: Arc<BlobFiles>,
    nearly_full: Notify,
    has_collected: AtomicBool,
    /// Blobs that have no file, and that someone outside was told of and so may ask for.
    memory: Mutex<Cache>,
    /// Those of them that found no room on the disk.
    unsaved: Mutex<HashSet<Digest>>,
    links: Links,
}

impl Blobs {
    pub fn new(disk: BlobFiles, links: Links) -> Self {
        Self {
            disk: Arc::new(disk),
            nearly_full: Notify::new(),
            has_collected: false.into(),
            memory: Mutex::new(Cache::new(MEMORY_BUDGET)),
            unsaved: Mutex::default(),
            links,
        }
    }

    /// Waits until some files may be worth deleting.
    pub async fn collection_due(&self) {
        let period = COLLECTION_PERIOD.min(self.disk.lifetime);
        // A gateway that is restarted often must get round to it too.
        let mut wait =
            if self.has_collected.swap(true, Ordering::Relaxed) { period } else { Duration::ZERO };
        while tokio::time::timeout(wait, self.nearly_full.notified()).await.is_err()
            && !self.disk.has_expired(Instant::now())
        {
            wait = period;
        }
    }

    /// Deletes what it may of the blobs, given those `in_use` at `then`, and uses the room for those
    /// that had found none. Gives what the user should know of.
    pub async fn collect(&self, in_use: InUse, then: Instant) -> Vec<String> {
        let disk = self.disk.clone();
        let deleted = tokio::task::spawn_blocking(move || disk.collect(&in_use, then)).await;
        let deleted = deleted.unwrap_or_default();
        if deleted.early > 0 {
            tracing::warn!("unused photos deleted before their time, for room: {}", deleted.early);
        }
        let (unsaved, mut lost, mut waiting) = (std::mem::take(&mut *self.unsaved.lock()), 0, 0);
        for digest in unsaved {
            let blob = self.memory.lock().get(digest).cloned();
            match blob {
                Some(blob) => waiting += usize::from(self.save(&blob).await.is_err()),
                None => lost += 1,
            }
        }
        let counts = [
            ("the oldest of those in history, windows and backlogs are deleted", deleted.in_use),
            ("new ones are only in memory", waiting),
            ("new ones are lost", lost),
        ];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0);
        counts.map(|(what, count)| format!("photos are out of room, so {what}: {count}")).collect()
    }

    /// Stores the large blobs among `values`, and leaves handles in their place. One that finds no
    /// room is kept in memory for a while, since in its row it would use up the room of the state.
    /// The result then says why.
    pub async fn offload(&self, values: Vec<&mut Value>) -> Option<NotStored> {
        let mut failure = None;
        for value in values {
            if let Value::Blob(blob) = value
                && blob.size() > MAX_INLINE_BYTES
            {
                failure = self.keep(blob).await.or(failure);
                *blob = Blob::handle(blob.digest(), blob.size(), blob.media_type());
            }
        }
        failure
    }

    /// Says why the blob is only in memory, if it is.
    async fn keep(&self, blob: &Blob) -> Option<NotStored> {
        let failure = self.save(blob).await.err();
        if failure.is_some() {
            self.memory.lock().put(blob);
        }
        if self.disk.is_nearly_full() || !self.unsaved.lock().is_empty() {
            self.nearly_full.notify_one();
        }
        failure.map(|why| NotStored::new(format!("cannot store a photo: {why}")))
    }

    async fn save(&self, blob: &Blob) -> io::Result<()> {
        let (disk, own) = (self.disk.clone(), blob.clone());
        let saved = tokio::task::spawn_blocking(move || disk.save(&own)).await;
        let saved = saved.unwrap_or_else(|error| Err(io::Error::other(error)));
        saved.inspect_err(|_| _ = self.unsaved.lock().insert(blob.digest()))
    }

    /// The token of a link to `blob`. It gets a file however small it is, to outlast a restart.
    pub async fn publish(&self, blob: &Blob) -> String {
        self.keep(blob).await;
        self.links.token(blob.digest(), SystemTime::now())
    }

    /// The blob behind a link, until that expires.
    pub async fn published(&self, token: &str) -> Option<Blob> {
        self.fetch(self.links.find(token, SystemTime::now())?).await
    }

    /// Makes the blobs that these rows hold whole available to [`Blobs::fetch`].
    pub fn cache_rows<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) {
        for value in rows.into_iter().flat_map(|row| row.iter()) {
            if let Value::Blob(blob) = value {
                self.cache(blob);
            }
        }
    }

    fn cache(&self, blob: &Blob) {
        if blob.content().is_some() && !self.disk.holds(blob.digest()) {
            self.memory.lock().put(blob);
        }
    }

    /// The blob with its bytes, if it is still kept.
    pub async fn fetch(&self, digest: Digest) -> Option<Blob> {
        if let Some(blob) = self.memory.lock().get(digest) {
            return Some(blob.clone());
        }
        let disk = self.disk.clone();
        tokio::task::spawn_blocking(move || disk.load(digest)).await.ok().flatten()
    }

    /// `values` with the bytes in place of each handle, or nothing if there is no handle.
    pub async fn resolve(&self, values: &[Value]) -> Result<Option<Vec<Value>>, Error> {
        let mut filled = None;
        for (position, value) in values.iter().enumerate() {
            if let Value::Blob(handle) = value
                && handle.content().is_none()
            {
                let gone = || Error::new(format!("the blob {} is no longer kept", handle.digest()));
                let blob = self.fetch(handle.digest()).await.ok_or_else(gone)?;
                filled.get_or_insert_with(|| values.to_vec())[position] = blob.into();
            }
        }
        Ok(filled)
    }
}

/// Blobs whose sizes add up to no more than a budget. Putting one again makes it the newest.
struct Cache {
    room: i128,
    blobs: HashMap<Digest, (u64, Blob)>,
    by_age: BTreeMap<u64, Digest>,
    puts: u64,
}

impl Cache {
    fn new(budget: u64) -> Self {
        Self { room: budget.into(), blobs: HashMap::new(), by_age: BTreeMap::new(), puts: 0 }
    }

    /// What a blob counts for. That covers the bookkeeping, so that tiny blobs are bounded too.
    fn charge(blob: &Blob) -> i128 {
        i128::from(blob.size()) + 256
    }

    fn get(&self, digest: Digest) -> Option<&Blob> {
        self.blobs.get(&digest).map(|(_, blob)| blob)
    }

    /// The oldest go to make room. The newest always stays.
    fn put(&mut self, blob: &Blob) {
        self.remove(blob.digest());
        self.room -= Self::charge(blob);
        while self.room < 0
            && let Some((_, &oldest)) = self.by_age.first_key_value()
        {
            self.remove(oldest);
        }
        self.puts += 1;
        self.blobs.insert(blob.digest(), (self.puts, blob.clone()));
        self.by_age.insert(self.puts, blob.digest());
    }

    fn remove(&mut self, digest: Digest) {
        if let Some((age, blob)) = self.blobs.remove(&digest) {
            self.by_age.remove(&age);
            self.room += Self::charge(&blob);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{DiskBudget, Folder, SealingKey};

    #[tokio::test]
    async fn a_large_blob_becomes_a_handle_and_waits_in_memory_if_there_is_no_room() {
        let folder = tempfile::TempDir::new().unwrap();
        let budget = DiskBudget::new(folder.path(), 100_000);
        let files = BlobFiles::open(folder.path().join("blobs"), budget, Duration::ZERO).unwrap();
        let key = SealingKey::open(&Folder::claim(None).unwrap()).unwrap();
        let blobs = Blobs::new(files, Links::new(&key));
        let all = [vec![1; 10_000], vec![2; 10], vec![3; 10_000]].map(Blob::new);
        let mut row = all.clone().map(Value::from);
        assert!(blobs.offload(row.iter_mut().collect()).await.is_some());
        let has_bytes = |value: &Value| matches!(value, Value::Blob(b) if b.content().is_some());
        assert_eq!(row.each_ref().map(has_bytes), [false, true, false]);
        let filled = blobs.resolve(&row).await.unwrap().unwrap();
        assert!(filled == row && filled.iter().all(has_bytes));

        assert_eq!(blobs.collect(InUse::default(), Instant::now()).await, [""; 0]);
        assert_eq!(all.map(|blob| blobs.disk.holds(blob.digest())), [false, false, true]);
    }

    #[test]
    fn the_cache_forgets_what_was_put_longest_ago() {
        let (mut cache, blobs) = (Cache::new(600), ["a", "b", "c"].map(Blob::new));
        [0, 1, 0, 2].into_iter().for_each(|n| cache.put(&blobs[n]));
        assert_eq!(blobs.map(|blob| cache.get(blob.digest()).is_some()), [true, false, true]);
    }
}
