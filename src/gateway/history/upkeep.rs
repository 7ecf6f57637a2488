//! Moves recent rows into files, merges those, and deletes them when their time or room is up.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use transom_sdk::{Text, Timestamp};

use crate::engine::saved::ArchiveChange;
use crate::engine::{ArchiveStatus, Input, RecentRows, number_of};
use crate::gateway::driver::Driver;
use crate::gateway::worker::spawn;
use crate::gateway::{Failure, Handle};
use crate::store::history::{SegmentFolder, policy};
use crate::store::{DiskBudget, Share};

/// How long files that are to go wait for a checkpoint, before that is asked for again.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(60);
/// How often history is looked at when little happens.
const PERIOD: Duration = Duration::from_secs(600);
/// How soon what could not be done is tried again.
const RETRY: Duration = Duration::from_secs(5);
/// How often the same warning is given.
const WARNING_PERIOD: Duration = Duration::from_secs(86_400);
/// History may take this much even of a disk that is nearly full.
const MIN_CAPACITY: u64 = 16 << 20;

/// A long merge must not hold up recent rows, so the two jobs run side by side.
pub async fn run(handle: &Handle) {
    let flushed = Notify::new();
    let (ceiling, unsound, released, warned_at, failure) = Default::default();
    let tidier = Tidier { handle, ceiling, unsound, released, warned_at, failure };
    _ = tokio::join!(flush_recent_rows(handle, &flushed), tidier.run(&flushed));
}

impl Handle {
    async fn with_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SegmentFolder, &dyn Fn() -> bool) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let shared = self.shared.clone();
        let done = spawn(move |is_cancelled| work(&shared.history.folder, is_cancelled)).await;
        done.map_err(|why| why.to_string())?.map_err(|why| format!("{why:#}"))
    }

    /// Says whether the engine took it. If not, an edit came between, and the work is done again.
    async fn change_archive(&self, change: ArchiveChange) -> Result<bool, Failure> {
        self.ask(|driver| driver.instant(|driver| driver.admit(Input::Archive(change))).is_ok())
            .await
    }

    /// Reports `failure` unless it was the last one too.
    async fn report_new(
        &self,
        last: &mut Option<String>,
        failure: Option<String>,
    ) -> Result<(), Failure> {
        let is_new = std::mem::replace(last, failure.clone()) != failure;
        match failure.filter(|_| is_new) {
            Some(message) => self.report("history", message).await,
            None => Ok(()),
        }
    }
}

async fn flush_recent_rows(handle: &Handle, flushed: &Notify) -> Result<(), Failure> {
    let mut last_failure = None;
    loop {
        let look = |driver: &mut Driver| {
            driver.instant(|_| ());
            (driver.instance.engine.recent_rows(), driver.instance.engine.now())
        };
        let ((recent, now), mut failure) = (handle.ask(look).await?, None);
        let due = match recent.is_empty() {
            true => recent,
            false => spawn(move |_| policy::due_for_files(recent, now)).await.unwrap_or_default(),
        };
        for recent in due {
            failure = flush(handle, recent).await?.or(failure);
        }
        flushed.notify_one();
        handle.report_new(&mut last_failure, failure).await?;
        match last_failure {
            Some(_) => sleep(RETRY).await,
            None => _ = timeout(PERIOD, handle.shared.history.due.notified()).await,
        }
    }
}

/// Says why the rows could not be written, if they could not.
async fn flush(handle: &Handle, recent: RecentRows) -> Result<Option<String>, Failure> {
    let RecentRows { definition, revision, rows } = recent;
    let (schema, stream) = (definition.schema.clone(), definition.schema.name.clone());
    let number = |index: Option<usize>| Some(number_of(rows.get(index?)?));
    let limit = definition.retention.map_or(0, |retention| retention.max_rows);
    let [first, last, last_surplus] =
        [Some(0), rows.len().checked_sub(1), rows.len().checked_sub(limit + 1)].map(number);
    let (file, last, failure) = match handle.with_folder(move |it, _| it.write(&schema, rows)).await
    {
        Ok(file) => (Some(file), last, None),
        Err(why) => {
            // The name of the temporary file, which ends the message, would make each one new.
            let why = why.split(" at path ").next().unwrap_or_default();
            let fate = match last_surplus {
                Some(_) => format!("all but the latest {limit} of those that wait are lost"),
                None => "they wait in memory".to_owned(),
            };
            (
                None,
                last_surplus,
                Some(format!("cannot write the rows of `{stream}` to a file: {why}; {fate}")),
            )
        }
    };
    if let Some((first, last)) = first.zip(last)
        && !handle
            .change_archive(ArchiveChange::Flush { stream, revision, first, last, file })
            .await?
    {
        handle.shared.history.due.notify_one();
    }
    Ok(failure)
}

/// Looks after the files that have been written.
struct Tidier<'a> {
    handle: &'a Handle,
    /// What the files took when the disk ran out of spare room, while it has none.
    ceiling: Option<u64>,
    /// The files of merges that have failed in this run.
    unsound: HashSet<Text>,
    /// Files that no stored state names any more.
    released: Vec<String>,
    warned_at: Option<Instant>,
    failure: Option<String>,
}

impl Tidier<'_> {
    async fn run(mut self, flushed: &Notify) -> Result<(), Failure> {
        loop {
            let look = |driver: &mut Driver| {
                (driver.instance.engine.archive_status(), driver.instance.engine.now())
            };
            let (archives, now) = self.handle.ask(look).await?;
            let used = policy::used_bytes(&archives);
            let room = self.handle.shared.history.budget.limit(Share::History, used);
            self.warn(&archives, room, now).await?;
            if self.retire(&archives).await? {
                continue;
            }
            let merge = policy::next_merge(&archives, room, |name| !self.unsound.contains(name));
            let is_swept = self.sweep(archives).await?;
            match merge {
                Some(inputs) => {
                    let names: Vec<_> = inputs.iter().map(|it| it.file.name.clone()).collect();
                    let merged = self
                        .handle
                        .with_folder(move |it, is_cancelled| it.merge(&inputs, is_cancelled));
                    match merged.await {
                        Ok(output) => {
                            self.handle
                                .change_archive(ArchiveChange::Merge { inputs: names, output })
                                .await?;
                        }
                        Err(why) => {
                            self.unsound.extend(names);
                            self.handle
                                .report("history", format!("cannot merge files: {why}"))
                                .await?;
                        }
                    }
                }
                None if is_swept => flushed.notified().await,
                None => _ = timeout(RETRY, flushed.notified()).await,
            }
        }
    }

    /// Says so if `retain` will come to need more than `room`.
    async fn warn(
        &mut self,
        archives: &[ArchiveStatus],
        room: u64,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let (needs, capacity) = (policy::forecast(archives, now), policy::capacity(room));
        let need = needs.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        let is_due =
            need > capacity && self.warned_at.is_none_or(|it| it.elapsed() > WARNING_PERIOD);
        let Some((stream, most)) = needs.iter().max_by_key(|(_, bytes)| *bytes).filter(|_| is_due)
        else {
            return Ok(());
        };
        self.warned_at = Some(Instant::now());
        let budget = &self.handle.shared.history.budget;
        let wanted = DiskBudget::needed_for(Share::History, need.saturating_add(need / 8));
        let disk =
            if room < budget.share(Share::History) { " on a disk with that much room" } else { "" };
        let [need, most, capacity] = [need, *most, capacity].map(HumanBytes);
        let message = format!(
            "at the present rate `retain` will need {need}, of which `{stream}` {most}, and there \
             is room for {capacity}. Set --disk-budget to {}MiB{disk}, or shorten `retain`; \
             otherwise the oldest rows will go early",
            wanted.div_ceil(1 << 20)
        );
        self.handle.report("history", message).await
    }

    /// Takes from the engine the files that have expired or have no room. Says whether there were any.
    async fn retire(&mut self, archives: &[ArchiveStatus]) -> Result<bool, Failure> {
        let mut files: Vec<_> = archives.iter().flat_map(|it| it.expired.clone()).collect();
        let (budget, used) = (&self.handle.shared.history.budget, policy::used_bytes(archives));
        // A disk that others have filled stops history from growing, but does not empty it.
        self.ceiling =
            self.ceiling.or(Some(used.max(MIN_CAPACITY))).filter(|_| budget.spare() == 0);
        let capacity =
            policy::capacity(budget.share(Share::History)).min(self.ceiling.unwrap_or(u64::MAX));
        let evicted =
            if files.is_empty() { policy::evictions(archives, capacity) } else { Vec::new() };
        for (stream, segment) in evicted {
            let (rows, last, capacity) =
                (segment.file.rows, segment.file.last, HumanBytes(capacity));
            let message = format!(
                "{rows} rows of `{stream}`, up to {last}, are deleted before their time, since \
                 there is room for only {capacity} of history"
            );
            self.handle.report("history", message).await?;
            files.push(segment.file.name.clone());
        }
        Ok(!files.is_empty() && self.handle.change_archive(ArchiveChange::Delete { files }).await?)
    }

    /// Makes the folder match `archives`, and says whether nothing is left to delete.
    async fn sweep(&mut self, archives: Vec<ArchiveStatus>) -> Result<bool, Failure> {
        let look = move |folder: &SegmentFolder, _: &dyn Fn() -> bool| {
            Ok((folder.unused(&archives)?, folder.link(&archives).err()))
        };
        let (is_swept, failure) = match self.handle.with_folder(look).await {
            Ok(((unused, has_more), unlinked)) => match self.delete(unused).await? {
                Ok(is_done) => (
                    is_done && !has_more,
                    unlinked.map(|why| format!("cannot link files in `history`: {why}")),
                ),
                Err(why) => (false, Some(format!("cannot delete files: {why}"))),
            },
            Err(why) => (false, Some(format!("cannot list the files: {why}"))),
        };
        self.handle.report_new(&mut self.failure, failure).await?;
        Ok(is_swept)
    }

    /// Says whether they are gone.
    async fn delete(&mut self, unused: Vec<String>) -> Result<Result<bool, String>, Failure> {
        if unused.is_empty() {
            return Ok(Ok(true));
        }
        // Until a checkpoint replaces it, a replay of the journal may read them.
        let save = |driver: &mut Driver| {
            let written = driver.journal.store().next_checkpoint(CHECKPOINT_TIMEOUT);
            driver.instant(|driver| driver.journal.checkpoint_soon());
            written
        };
        if unused != self.released && !self.handle.ask(save).await?.await {
            return Ok(Ok(false));
        }
        self.released.clone_from(&unused);
        Ok(self.handle.with_folder(move |folder, _| Ok(folder.delete(&unused)?)).await)
    }
}
