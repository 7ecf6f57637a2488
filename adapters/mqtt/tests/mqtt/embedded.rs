//! The embedded broker on a thread of its own, with a disk that keeps nothing.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::sync::{oneshot, watch};
use transom_mqtt::{Addresses, BrokerConfig, CommitHold, Storage};
use transom_sdk::{Error, async_trait};

/// It stops when it is dropped.
pub struct Broker {
    pub inner: Arc<transom_mqtt::Broker>,
    pub disk: Disk,
    addresses: Addresses,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Clone, Default)]
pub struct Disk {
    pub is_stalled: watch::Sender<bool>,
    pub commits: Arc<AtomicUsize>,
}

impl Broker {
    pub fn start(config: BrokerConfig) -> Result<Self, Error> {
        let ((made, broker), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let disk = Disk::default();
        let storage = disk.clone();
        let thread = thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let workers = runtime.handle().clone();
            runtime.block_on(async {
                let broker =
                    transom_mqtt::Broker::new(config, storage, Vec::new(), 1 << 30, workers);
                made.send(Arc::new(broker)).unwrap();
                _ = stopped.await;
            });
        });
        let inner = broker.recv().unwrap();
        Ok(Self { addresses: inner.start()?, inner, disk, running: Some((stop, thread)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses.plain
    }

    pub fn tls_address(&self) -> Option<SocketAddr> {
        self.addresses.tls
    }

    pub fn url(&self) -> String {
        self.addresses.url.clone()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}

#[async_trait]
impl Storage for Disk {
    fn changed(&self) {}

    async fn hold_commits(&self) -> CommitHold {
        Box::new(())
    }

    async fn applied(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn stored(&self) -> Result<(), Error> {
        self.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await.unwrap();
        self.commits.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn report(&self, _: String) {}
}
