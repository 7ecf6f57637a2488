//! The care of the disk: it reports trouble, makes room for the state, and collects blobs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use transom_sdk::{Digest, Type};

use super::blobs::InUse;
use super::driver::Driver;
use super::{Failure, Handle, worker};
use crate::catalog::system::DEAD_LETTERS;
use crate::ddl::{DeadLetter, Instance};
use crate::engine::Input;
use crate::engine::saved::Blobs;
use crate::store::{Health, Shortage};

const SOURCE: &str = "store";
/// The least time between two searches for unused blobs, each of which reads all of the state.
const COLLECTION_PAUSE: Duration = Duration::from_secs(5);
/// How often a state that is over its budget is stored anew, in case it has shrunk.
const REVIEW_PERIOD: Duration = Duration::from_secs(600);

pub async fn run(handle: &Handle) {
    _ = tokio::join!(
        report_health(handle),
        report_problems(handle),
        make_room(handle),
        collect_blobs(handle)
    );
}

async fn report_health(handle: &Handle) -> Result<(), Failure> {
    let (mut health, mut last) = (handle.shared.store.health(), Health::default());
    loop {
        let changed = health.wait_for(|health| *health != last).await.map(|it| it.clone());
        last = changed.map_err(|_| Failure::Stopped)?;
        let message = match &last {
            Health { failure: Some(why), .. } => format!(
                "{why}; until it can, nothing is acknowledged, and only actions that are \
                 AT LEAST ONCE are sent"
            ),
            Health { shortage: Some(shortage), .. } => {
                format!("{shortage}; events and actions go on, on the reserve")
            }
            _ => "the disk takes writes again, and all is stored".to_owned(),
        };
        handle.report(SOURCE, message).await?;
    }
}

async fn report_problems(handle: &Handle) -> Result<(), Failure> {
    loop {
        for problem in handle.shared.store.problems().await {
            handle.report(SOURCE, problem).await?;
        }
    }
}

/// While the state is short of room, deletes what edits have set aside.
async fn make_room(handle: &Handle) -> Result<(), Failure> {
    let store = &handle.shared.store;
    let mut health = store.health();
    loop {
        let shortage = health.wait_for(|it| it.shortage.is_some()).await.map(|it| it.shortage);
        let Ok(Some(shortage)) = shortage else { return Ok(()) };
        if handle.ask(move |driver| driver.discard_set_aside(shortage)).await? {
            _ = store.barrier().wait().await;
        } else if timeout(REVIEW_PERIOD, health.changed()).await.is_err()
            && shortage == Shortage::Budget
        {
            handle.ask(|driver| driver.instant(|driver| driver.journal.checkpoint())).await?;
        }
    }
}

async fn collect_blobs(handle: &Handle) -> Result<(), Failure> {
    let blobs = &handle.shared.blobs;
    loop {
        blobs.collection_due().await;
        let began = Instant::now();
        _ = handle.await_catch_up(None).await;
        let copy = |driver: &mut Driver| {
            driver.instant(|_| ());
            while driver.instance.engine.is_lagging() {
                driver.instant(Driver::settle);
            }
            driver.instance.engine.forget_expired();
            let journal = &driver.journal;
            (driver.instance.clone(), journal.blobs_in_backlogs(), journal.store().barrier())
        };
        let (instance, in_backlogs, barrier) = handle.ask(copy).await?;
        let in_use = match worker::spawn(|_| blobs_in_use(instance, in_backlogs)).await {
            Ok(in_use) => in_use,
            Err(why) => {
                handle.report(SOURCE, format!("cannot look for unused photos: {why}")).await?;
                sleep(COLLECTION_PAUSE).await;
                continue;
            }
        };
        // On a full disk the rows' leaving cannot be stored until something makes room.
        _ = barrier.wait().await;
        for problem in blobs.collect(in_use, began).await {
            handle.report(SOURCE, problem).await?;
        }
        sleep(COLLECTION_PAUSE).await;
    }
}

impl Driver {
    /// Deletes the oldest of the rows that are set aside, and says whether there were any.
    /// Backlogs have a share of their own, so they give way only on a full disk.
    fn discard_set_aside(&mut self, shortage: Shortage) -> bool {
        self.instant(|driver| {
            let what = if shortage == Shortage::Disk && driver.router.discard_all_set_aside() {
                "the backlogs of removed sinks are deleted".to_owned()
            } else if let Some((table, count)) = driver.instance.engine.discard_set_aside() {
                format!("rows that an edit of `{table}` had set aside are deleted: {count}")
            } else {
                return false;
            };
            let message = format!("{shortage}, so {what}");
            _ = driver.admit(Input::Problem { source: SOURCE.into(), message });
            driver.journal.checkpoint();
            true
        })
    }
}

/// The blobs that backlogs, or a table, a query or a call of `instance`, refer to.
fn blobs_in_use(mut instance: Instance, in_backlogs: HashSet<Digest>) -> InUse {
    let (mut anywhere, mut in_tables) = (Blobs(in_backlogs), Blobs::default());
    anywhere.add_engine(&instance.engine.save());
    let relations = instance.catalog().entries().filter_map(|entry| entry.relation());
    let tables = relations.map(|relation| relation.schema.clone()).filter(|schema| {
        !schema.is_stream && schema.columns.iter().any(|column| column.ty == Type::Blob)
    });
    let tables: Vec<_> = tables.collect();
    let mut rows = |table: &str| instance.engine.rows(table).map(|it| it.rows).unwrap_or_default();
    anywhere.0.extend(rows(DEAD_LETTERS).iter().flat_map(DeadLetter::blobs));
    for table in tables {
        in_tables.add(rows(&table.name).iter().flat_map(|row| row.iter()));
    }
    InUse { anywhere: anywhere.0, in_tables: in_tables.0 }
}
