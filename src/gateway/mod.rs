//! The shell around the engine: real time, real devices.
//!
//! One thread, the [`driver`], owns the engine. Adapters are tasks that report to it through a
//! [`port`], and requests reach it through a [`Handle`]. Both wait in its [`inbox`] when it is
//! behind. It waits for none of them.

mod allowance;
mod backlog;
mod blob_files;
mod blobs;
mod campus;
mod clock;
mod driver;
mod failure;
mod handle;
mod host;
mod inbox;
mod inspect;
mod lifetime;
mod links;
mod live;
mod meters;
mod pace;
mod port;
mod published;
mod recorder;
mod recording;
mod report;
mod requests;
mod roster;
mod rules;
mod services;
mod settings;
mod sink;
#[cfg(test)]
mod soak;
mod statements;
mod status;
mod subscribers;
mod thread;
mod upkeep;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use self::blob_files::BlobFiles;
use self::blobs::Blobs;
use self::clock::Readings;
use self::driver::Driver;
pub use self::failure::Failure;
pub use self::handle::Handle;
use self::host::{Facilities, Keeping};
pub use self::inspect::Figures;
pub use self::recording::Recording;
pub use self::requests::Outcome;
use self::rules::Rules;
pub use self::settings::{BrokerChoice, Data, Settings};
pub use self::subscribers::Watcher;
use crate::engine::ReloadError;
use crate::rules::Checked;
use crate::store::{self, Folder, Recovered, Writer};

/// Enough for the planner's recursion on the deepest statement that the parser takes.
pub const STACK_BYTES: usize = 64 << 20;

/// A running gateway.
pub struct Gateway {
    handle: Handle,
    ended: oneshot::Receiver<()>,
    writer: Writer,
    _thread: DropGuard,
    _upkeep: AbortOnDropHandle<()>,
    _folder: Folder,
}

impl Gateway {
    /// Takes up where the last run left off, makes that match the rules, and starts what they name.
    pub async fn start(rules: &Checked<'_>, settings: Settings) -> Result<Self> {
        let Data { folder, budget, blob_lifetime } = &settings.data;
        let folder = Folder::claim(folder.as_deref())?;
        tracing::info!("the data folder is `{}`", folder.path().display());
        let now = Readings::now(Instant::now()).wall;
        let Recovered { engine, journal, database, identity, is_new, mut problems } =
            store::recover(&folder, budget / 4, &settings.zone, now)?;
        let saved_at = engine.now();
        let blobs = BlobFiles::open(folder.blobs(), budget / 2, *blob_lifetime);
        let blobs = blobs.with_context(|| format!("cannot use `{}`", folder.blobs().display()))?;
        let (store, blobs) = (journal.store().clone(), Blobs::new(blobs));
        let keeping = Keeping { store: store.clone(), blobs, identity, folder: folder.adapters() };
        let (handle, jobs) = Handle::new(Facilities::new(settings, keeping));

        let ((start, started), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let (ports, own_rules) = (handle.ports(), Rules::from(rules));
        let drive = async move {
            let mut driver = Driver::new(ports, engine, journal);
            let outcome = driver.start(&own_rules);
            let has_started = outcome.is_ok();
            drop(own_rules);
            if start.send(outcome).is_ok() && has_started {
                driver.run(jobs).await;
                _ = end.send(());
            }
        };
        let thread = thread::start(drive).context("cannot start the engine's thread")?;
        let started = started.await.map_err(|_| anyhow!("the engine failed"))?;
        let changes = started.map_err(|error| anyhow!(explain(&error, rules)))?;

        let writer = Writer::start(store, database)?;
        if !is_new {
            log_changes(&changes);
        }
        if saved_at.since(now) >= Duration::from_secs(1) {
            problems.push(format!(
                "the wall clock shows {now}, but the data was saved at {saved_at}; timestamps go on from there"
            ));
        }
        for problem in problems {
            handle.report("store", problem).await?;
        }
        let upkeep = AbortOnDropHandle::new(tokio::spawn(upkeep::run(handle.clone())));
        Ok(Self { handle, ended, writer, _thread: thread, _upkeep: upkeep, _folder: folder })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Changes what differs from `rules`, or nothing.
    pub async fn reload(&self, rules: &Checked<'_>) -> Result<()> {
        let changes = self.handle.reload(rules).await?;
        let changes = changes.map_err(|error| anyhow!(explain(&error, rules)))?;
        log_changes(&changes);
        tracing::info!("reloaded{}", if changes.is_empty() { "; nothing has changed" } else { "" });
        Ok(())
    }

    /// Stops taking input, lets calls and sinks finish for a moment, and stores the rest.
    pub async fn stop(self) -> Result<()> {
        self.handle.facilities.status.begin_stopping();
        _ = self.handle.tell(|_| ()).await;
        let ended = self.ended.await.map_err(|_| anyhow!("the engine failed"));
        let stored = tokio::task::spawn_blocking(|| self.writer.finish()).await?;
        ended.and(stored)
    }
}

fn log_changes(changes: &[String]) {
    changes.iter().for_each(|change| tracing::info!("{change}"));
}

/// Says why rules that are right in themselves do not fit what the gateway holds.
fn explain(ReloadError { statement, diagnostic }: &ReloadError, rules: &Checked) -> String {
    let Some((file, _)) = statement.and_then(|place| rules.statements.get(place)) else {
        return diagnostic.to_string();
    };
    let (line, column) = diagnostic.line_column(&file.text);
    format!("{}:{line}:{column}: {diagnostic}", file.path.display())
}

fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}
