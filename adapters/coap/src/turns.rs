//! One block-wise transfer per resource at a time.
//!
//! A server tells the blocks of one transfer from another's only by client and resource. But few
//! answers come in blocks, and there is no knowing which, so requests first go side by side.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The resources of one device that are in use.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Weak<Resource>>>);

#[derive(Default)]
struct Resource {
    lock: RwLock<()>,
    /// How many turns have been taken.
    turns: AtomicU64,
}

/// One request's interest in a resource.
pub struct Turn {
    resource: Arc<Resource>,
    /// Whether the resource was idle when it came.
    is_first: bool,
}

impl Turns {
    pub fn at(&self, resource: &str) -> Turn {
        let mut in_use = self.0.lock();
        if let Some(resource) = in_use.get(resource).and_then(Weak::upgrade) {
            return Turn { resource, is_first: false };
        }
        in_use.retain(|_, resource| resource.strong_count() > 0);
        let fresh = Arc::default();
        in_use.insert(resource.to_owned(), Arc::downgrade(&fresh));
        Turn { resource: fresh, is_first: true }
    }
}

impl Turn {
    pub async fn side_by_side(&self) -> RwLockReadGuard<'_, ()> {
        let guard = self.resource.lock.read().await;
        self.resource.turns.fetch_add(1, Ordering::Relaxed);
        guard
    }

    pub async fn alone(&self) -> RwLockWriteGuard<'_, ()> {
        let guard = self.resource.lock.write().await;
        self.resource.turns.fetch_add(1, Ordering::Relaxed);
        guard
    }

    /// Having gone side by side and then alone, whether no other request has reached the resource.
    pub fn was_undisturbed(&self) -> bool {
        self.is_first && self.resource.turns.load(Ordering::Relaxed) == 2
    }
}
