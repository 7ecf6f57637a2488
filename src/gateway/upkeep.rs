//! Looks after the data folder and the other nodes while the gateway runs.

use std::time::{Duration, Instant};

use super::driver::Driver;
use super::{Failure, Handle, campus};

/// The least time between two searches for unused blobs, each of which reads all of the state.
const PAUSE: Duration = Duration::from_secs(5);

pub async fn run(handle: Handle) {
    _ = tokio::join!(report_failures(&handle), collect_blobs(&handle), campus::run(&handle));
}

async fn report_failures(handle: &Handle) -> Result<(), Failure> {
    let mut failures = handle.facilities.store.failures();
    failures.mark_changed();
    let mut has_failed = false;
    while failures.changed().await.is_ok() {
        let failure = failures.borrow_and_update().clone();
        let had_failed = std::mem::replace(&mut has_failed, failure.is_some());
        let message = match failure {
            Some(why) => {
                format!("{why}; until it can, nothing is acknowledged and no action is sent")
            }
            None if had_failed => "the disk takes writes again, and all is stored".to_owned(),
            None => continue,
        };
        handle.report("store", message).await?;
    }
    Ok(())
}

async fn collect_blobs(handle: &Handle) -> Result<(), Failure> {
    let blobs = &handle.facilities.blobs;
    loop {
        blobs.collection_due().await;
        let began = Instant::now();
        let search = |driver: &mut Driver| {
            driver.instant(|_| ());
            (driver.journal.blobs_in_use(&mut driver.engine), driver.journal.store().barrier())
        };
        let (in_use, barrier) = handle.ask(search).await?;
        // On a full disk the rows' leaving cannot be stored until something makes room.
        _ = barrier.wait().await;
        blobs.collect(in_use, began).await;
        tokio::time::sleep(PAUSE).await;
    }
}
