//! Blobs, kept once by content. A large one is a file, and rows carry only its handle.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Context;
use tempfile::{NamedTempFile, TempDir};
use transom_sdk::{Blob, Digest, Error, Value};

use super::lock;
use crate::engine::Row;

/// A blob of up to this many bytes stays in its row, and is never written to disk.
const SMALL: u64 = 4096;
const DISK_BUDGET: u64 = 512 << 20;
const MEMORY_BUDGET: u64 = 16 << 20;

pub struct Blobs {
    disk: Arc<Disk>,
    /// Blobs that rows hold whole, and that someone outside was told of and so may ask for.
    memory: Mutex<Shelf<Blob>>,
}

impl Blobs {
    /// Uses the folder `blobs` in `data`, or a temporary folder.
    pub fn open(data: Option<&Path>) -> anyhow::Result<Self> {
        Self::with_budget(data, DISK_BUDGET)
    }

    fn with_budget(data: Option<&Path>, budget: u64) -> anyhow::Result<Self> {
        let (folder, temporary) = match data {
            Some(data) => (data.join("blobs"), None),
            None => {
                let folder = TempDir::with_prefix("transom-blobs-");
                let folder =
                    folder.context("cannot make a temporary folder; name one with --data")?;
                (folder.path().to_owned(), Some(folder))
            }
        };
        let disk = Disk { folder, files: Mutex::new(Shelf::new(budget)), _temporary: temporary };
        disk.take_stock().with_context(|| format!("cannot use `{}`", disk.folder.display()))?;
        Ok(Self { disk: Arc::new(disk), memory: Mutex::new(Shelf::new(MEMORY_BUDGET)) })
    }

    /// Stores the large blobs among `values`, and leaves handles in their place.
    pub async fn stow(&self, values: Vec<&mut Value>) {
        for value in values {
            if let Value::Blob(blob) = value
                && blob.size() > SMALL
                && self.save(blob).await
            {
                *blob = Blob::handle(blob.digest(), blob.size(), blob.media_type());
            }
        }
    }

    async fn save(&self, blob: &Blob) -> bool {
        let (disk, blob) = (self.disk.clone(), blob.clone());
        let saved = tokio::task::spawn_blocking(move || disk.save(&blob)).await;
        let saved = saved.unwrap_or_else(|error| Err(io::Error::other(error)));
        saved.inspect_err(|why| tracing::warn!("a blob stays in memory: {why}")).is_ok()
    }

    /// Makes the blobs that these rows hold whole available to [`Blobs::fetch`].
    pub fn remember<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) {
        for value in rows.into_iter().flat_map(|row| row.iter()) {
            if let Value::Blob(blob) = value {
                self.remember_one(blob);
            }
        }
    }

    pub fn remember_one(&self, blob: &Blob) {
        if blob.content().is_some() && !lock(&self.disk.files).holds(blob.digest()) {
            // The charge covers the bookkeeping, so that tiny blobs are bounded too.
            lock(&self.memory).put(blob.digest(), blob.size() + 256, blob.clone());
        }
    }

    /// The blob with its bytes, if it is still kept.
    pub async fn fetch(&self, digest: Digest) -> Option<Blob> {
        if let Some(blob) = lock(&self.memory).get(digest) {
            return Some(blob.clone());
        }
        let disk = self.disk.clone();
        tokio::task::spawn_blocking(move || disk.load(digest)).await.ok().flatten()
    }

    /// `values` with the bytes in place of each handle, or nothing if there is no handle.
    pub async fn filled(&self, values: &[Value]) -> Result<Option<Vec<Value>>, Error> {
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

struct Disk {
    folder: PathBuf,
    files: Mutex<Shelf<()>>,
    _temporary: Option<TempDir>,
}

impl Disk {
    const UNFINISHED: &str = "unfinished-";

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    /// Counts the files of earlier runs against the budget.
    fn take_stock(&self) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let mut found = Vec::new();
        for entry in std::fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Ok(digest) = name.parse::<Digest>() {
                let metadata = entry.metadata()?;
                found.push((metadata.modified()?, digest, metadata.len()));
            } else if name.starts_with(Self::UNFINISHED) {
                std::fs::remove_file(entry.path())?;
            }
        }
        found.sort();
        found.into_iter().for_each(|(_, digest, size)| self.enter(digest, size));
        Ok(())
    }

    fn save(&self, blob: &Blob) -> io::Result<()> {
        let path = self.path(blob.digest());
        if let Some(content) = blob.content().filter(|_| !path.exists()) {
            let mut file = NamedTempFile::with_prefix_in(Self::UNFINISHED, &self.folder)?;
            file.write_all(content)?;
            file.persist(path)?;
        }
        self.enter(blob.digest(), blob.size());
        Ok(())
    }

    fn enter(&self, digest: Digest, size: u64) {
        let evicted = lock(&self.files).put(digest, size, ());
        for digest in evicted {
            match std::fs::remove_file(self.path(digest)) {
                Ok(()) => tracing::info!("the oldest blob, {digest}, was deleted to make room"),
                Err(why) => tracing::warn!("cannot delete the blob {digest}: {why}"),
            }
        }
    }

    /// A file that a power cut has damaged counts as gone, and makes way for a good copy.
    fn load(&self, digest: Digest) -> Option<Blob> {
        let blob = Blob::new(std::fs::read(self.path(digest)).ok()?);
        if blob.digest() != digest {
            tracing::warn!("the blob {digest} is damaged, and is deleted");
            _ = std::fs::remove_file(self.path(digest));
            return None;
        }
        Some(blob)
    }
}

/// Items whose sizes add up to no more than a budget. Putting one again makes it the newest.
struct Shelf<T> {
    room: i128,
    items: HashMap<Digest, (u64, T)>,
    by_age: BTreeMap<u64, (Digest, u64)>,
    puts: u64,
}

impl<T> Shelf<T> {
    fn new(budget: u64) -> Self {
        Self { room: budget.into(), items: HashMap::new(), by_age: BTreeMap::new(), puts: 0 }
    }

    fn holds(&self, digest: Digest) -> bool {
        self.items.contains_key(&digest)
    }

    fn get(&self, digest: Digest) -> Option<&T> {
        self.items.get(&digest).map(|(_, item)| item)
    }

    /// Returns the oldest items that had to go. The newest always stays.
    fn put(&mut self, digest: Digest, size: u64, item: T) -> Vec<Digest> {
        self.puts += 1;
        let earlier = self.items.insert(digest, (self.puts, item));
        let freed =
            earlier.and_then(|(age, _)| self.by_age.remove(&age)).map_or(0, |(_, size)| size);
        self.room += i128::from(freed) - i128::from(size);
        let mut evicted = Vec::new();
        while self.room < 0
            && let Some((_, (oldest, size))) = self.by_age.pop_first()
        {
            self.items.remove(&oldest);
            self.room += i128::from(size);
            evicted.push(oldest);
        }
        self.by_age.insert(self.puts, (digest, size));
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn photo(shade: u8) -> Blob {
        Blob::new(vec![shade; 10_000])
    }

    async fn stow(blobs: &Blobs, blob: Blob) -> Value {
        let mut value = blob.into();
        blobs.stow(vec![&mut value]).await;
        value
    }

    fn has_bytes(value: &Value) -> bool {
        matches!(value, Value::Blob(blob) if blob.content().is_some())
    }

    #[tokio::test]
    async fn a_large_blob_becomes_a_handle_and_comes_back() {
        let blobs = Blobs::open(None).unwrap();
        let row = [stow(&blobs, photo(1)).await, stow(&blobs, Blob::new("small")).await];
        assert_eq!(row.each_ref().map(has_bytes), [false, true]);
        let filled = blobs.filled(&row).await.unwrap().unwrap();
        assert!(filled == row && filled.iter().all(has_bytes));
    }

    #[tokio::test]
    async fn the_oldest_makes_room_and_the_rest_outlast_a_restart() {
        let data = TempDir::new().unwrap();
        let blobs = Blobs::with_budget(Some(data.path()), 25_000).unwrap();
        for shade in [1, 2, 1, 3] {
            stow(&blobs, photo(shade)).await;
        }
        let blobs = Blobs::with_budget(Some(data.path()), 25_000).unwrap();
        for (shade, is_kept) in [(1, true), (2, false), (3, true)] {
            assert_eq!(blobs.fetch(photo(shade).digest()).await.is_some(), is_kept, "{shade}");
        }
    }

    #[tokio::test]
    async fn a_damaged_file_is_never_served() {
        let blobs = Blobs::open(None).unwrap();
        let handle = stow(&blobs, photo(1)).await;
        std::fs::write(blobs.disk.path(photo(1).digest()), "torn").unwrap();
        assert!(blobs.filled(&[handle]).await.unwrap_err().to_string().contains("no longer kept"));
    }
}
