//! The other gateways that announce themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{Announcement, Host, Sighting, Text};

use crate::campus::nodes::SERVICE_TYPE;
use crate::catalog::fold_case;
use crate::gateway::Handle;

pub struct Directory {
    /// By instance.
    seen: Arc<Mutex<BTreeMap<Text, Announcement>>>,
    _browsing: AbortOnDropHandle<()>,
}

impl Directory {
    /// It stays empty where mDNS is off.
    pub fn start(handle: &Handle) -> Self {
        let (seen, facilities) =
            (Arc::<Mutex<BTreeMap<_, _>>>::default(), handle.facilities.clone());
        let shared = seen.clone();
        let browse = async move {
            let Ok(mut sightings) = facilities.browse(SERVICE_TYPE) else { return };
            while let Some(sighting) = sightings.next().await {
                match sighting {
                    Sighting::Seen(it)
                        if it.get("id").is_some_and(|id| **id == *facilities.identity()) =>
                    {
                        continue;
                    }
                    Sighting::Seen(it) => shared.lock().insert(it.instance.clone(), it),
                    Sighting::Gone(instance) => shared.lock().remove(&instance),
                    _ => continue,
                };
                facilities.roster.changed.notify_one();
            }
        };
        Self { seen, _browsing: AbortOnDropHandle::new(tokio::spawn(browse)) }
    }

    /// Those that claim each name. A gateway that has restarted may be announced twice for a while.
    pub fn by_name(&self) -> BTreeMap<Text, Vec<Announcement>> {
        let mut named = BTreeMap::<_, Vec<Announcement>>::new();
        for announcement in self.seen.lock().values() {
            let Some(name) = announcement.get("node") else { continue };
            let claimants = named.entry(fold_case(name)).or_default();
            if claimants.iter().all(|other| other.addresses != announcement.addresses) {
                claimants.push(announcement.clone());
            }
        }
        named
    }
}
