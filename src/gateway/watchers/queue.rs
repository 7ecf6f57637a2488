//! The changes that wait for one watcher. The engine never waits for it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use transom_sdk::Change;

/// A queue of at most `capacity` changes, which makes room by dropping the oldest.
pub fn bounded(capacity: usize) -> (Writer, Reader) {
    let shared = Arc::new(Shared { state: Mutex::default(), changed: Notify::new() });
    (Writer { shared: shared.clone(), capacity }, Reader(shared))
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    changes: VecDeque<Change>,
    dropped: u64,
    end: Option<End>,
}

/// Why no more changes will come.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum End {
    #[error("the table was dropped or replaced")]
    Dropped,
    #[error("the gateway is stopping")]
    Stopping,
    #[error("this watcher fell too far behind; watch again to get the present rows")]
    TooSlow,
}

pub struct Writer {
    shared: Arc<Shared>,
    capacity: usize,
}

impl Writer {
    /// Adds to the queue, and says whether all that ever was added is still there or was read.
    pub fn extend(&self, changes: impl IntoIterator<Item = Change>) -> bool {
        let mut state = self.shared.state.lock();
        for change in changes {
            if state.changes.len() >= self.capacity {
                state.changes.pop_front();
                state.dropped += 1;
            }
            state.changes.push_back(change);
        }
        self.shared.changed.notify_one();
        state.dropped == 0
    }

    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.shared) == 1
    }

    /// The reader gets what is queued, and then `end`.
    pub fn close(&self, end: End) {
        self.shared.state.lock().end = Some(end);
        self.shared.changed.notify_one();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.state.lock().end.get_or_insert(End::Stopping);
        self.shared.changed.notify_one();
    }
}

pub struct Reader(Arc<Shared>);

impl Reader {
    /// The oldest changes: at least one, and at most `limit`. Any that were dropped are skipped.
    pub async fn take(&self, limit: usize) -> Result<Vec<Change>, End> {
        loop {
            {
                let mut state = self.0.state.lock();
                let count = state.changes.len().min(limit);
                match state.end {
                    _ if count > 0 => return Ok(state.changes.drain(..count).collect()),
                    Some(end) => return Err(end),
                    None => {}
                }
            }
            self.0.changed.notified().await;
        }
    }

    /// How many changes have been dropped so far.
    pub fn dropped(&self) -> u64 {
        self.0.state.lock().dropped
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::Timestamp;

    use super::*;

    fn change(n: i64) -> Change {
        Change::new(Timestamp::from_nanos(n), Arc::new([]), false)
    }

    #[tokio::test]
    async fn the_oldest_are_dropped_and_counted_and_the_end_comes_last() {
        let (writer, reader) = bounded(2);
        assert!(writer.extend([change(1), change(2)]));
        assert!(!writer.extend([change(3)]));
        writer.close(End::Dropped);
        drop(writer);
        assert_eq!(reader.take(9).await, Ok(vec![change(2), change(3)]));
        assert_eq!(reader.dropped(), 1);
        assert_eq!(reader.take(9).await, Err(End::Dropped));
    }
}
