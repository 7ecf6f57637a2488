//! The other gateways that announce themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{Announcement, Sighting, Text};

use super::SERVICE_TYPE;
use crate::campus::LocalGateway;
use crate::catalog::fold_case;

pub struct Directory {
    /// By instance.
    seen: Arc<Mutex<BTreeMap<Text, Announcement>>>,
    _browsing: AbortOnDropHandle<()>,
}

impl Directory {
    /// The directory stays empty where mDNS is off.
    pub fn start(gateway: &impl LocalGateway) -> Self {
        let (seen, gateway, host) =
            (Arc::<Mutex<BTreeMap<_, _>>>::default(), gateway.clone(), gateway.host());
        let shared = seen.clone();
        let browse = async move {
            let Ok(mut sightings) = host.browse(SERVICE_TYPE) else { return };
            while let Some(sighting) = sightings.next().await {
                match sighting {
                    Sighting::Seen(it)
                        if it.get("id").is_some_and(|id| **id == *host.identity()) =>
                    {
                        continue;
                    }
                    Sighting::Seen(it) => shared.lock().insert(it.instance.clone(), it),
                    Sighting::Gone(instance) => shared.lock().remove(&instance),
                    _ => continue,
                };
                gateway.registry().manager_wakeup.notify_one();
            }
        };
        Self { seen, _browsing: AbortOnDropHandle::new(tokio::spawn(browse)) }
    }

    /// The gateways that claim each name. A gateway that has restarted may be announced twice for a while.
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
