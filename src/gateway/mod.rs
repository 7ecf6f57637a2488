//! The shell around the engine: real time, real devices.
//!
//! One thread, the [`driver`], owns the engine. Adapters and HTTP requests are tasks that send it
//! work through a [`Handle`], and wait when it is behind. It waits for none of them.

mod allowance;
mod backlog;
mod blobs;
mod clock;
mod driver;
mod handle;
mod host;
mod inspect;
mod links;
mod port;
mod published;
mod requests;
mod services;
mod sink;
mod subscribers;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use tokio::sync::oneshot;
use transom_mdns::Mdns;
use transom_sdk::Zone;

use self::blobs::Blobs;
use self::driver::Driver;
pub use self::handle::{Failure, Handle, Outcome};
pub use self::host::BrokerChoice;
use self::host::Facilities;
pub use self::subscribers::Watcher;
use crate::rules::Checked;

/// Enough for the planner's recursion on the deepest statement that the parser takes.
pub const STACK_BYTES: usize = 64 << 20;

pub struct Settings {
    pub zone: Zone,
    /// Where blobs are kept, if not in a temporary folder.
    pub data: Option<PathBuf>,
    pub mdns: Mdns,
    pub broker: BrokerChoice,
    /// What published links start with: a scheme and a host, with no `/` at the end.
    pub public_url: Option<String>,
}

/// A running gateway.
pub struct Gateway {
    handle: Handle,
    ended: oneshot::Receiver<()>,
}

impl Gateway {
    /// Carries out the rules in one instant, and starts what they name.
    pub async fn start(rules: Checked<'_>, settings: Settings) -> Result<Self> {
        let blobs = Blobs::open(settings.data.as_deref())?;
        let zone = settings.zone.clone();
        let (handle, jobs) = Handle::new(zone, Arc::new(Facilities::new(settings, blobs)));
        let key_prefix = random_hex::<8>()?;

        let (end, ended) = oneshot::channel();
        let (runtime, own_handle) = (tokio::runtime::Handle::current(), handle.clone());
        let drive = move || {
            runtime.block_on(async { Driver::new(own_handle, &key_prefix).run(jobs).await });
            _ = end.send(());
        };
        let thread = std::thread::Builder::new().name("engine".into()).stack_size(STACK_BYTES);
        thread.spawn(drive).context("cannot start the engine's thread")?;

        let statements = rules.statements.into_iter();
        let statements = statements.map(|(file, statement)| (file.folder().to_owned(), statement));
        let statements: Vec<_> = statements.collect();
        handle.ask(move |driver| driver.load(&statements)).await??;
        Ok(Self { handle, ended })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Stops taking input, and gives the sinks a moment to write what they hold.
    pub async fn stop(self) -> Result<()> {
        _ = self.handle.tell(Driver::stop).await;
        self.ended.await.map_err(|_| anyhow!("the engine failed"))
    }
}

/// A task that panicked while it held a lock has been reported; the gateway goes on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}
