//! How far the gateway has come, which its tasks can see without asking the driver.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;
use transom_sdk::Text;

#[derive(Default)]
pub struct Status {
    /// The sources that are not listening yet.
    pub deaf: watch::Sender<BTreeSet<Text>>,
    is_stopping: AtomicBool,
    has_progressed: AtomicBool,
}

impl Status {
    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub fn note_progress(&self) {
        self.has_progressed.store(true, Relaxed);
    }

    /// Whether there has been any since this was last asked.
    pub fn take_progress(&self) -> bool {
        self.has_progressed.swap(false, Relaxed)
    }
}
