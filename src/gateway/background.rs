//! The gateway's background tasks: reports of the disk's failures, blob collection, and the campus.

use std::time::{Duration, Instant};

use super::driver::Driver;
use super::{Failure, Handle};
use crate::campus::bridge::transport;
use crate::campus::manager;

/// The least time between two searches for unused blobs, each of which reads all of the state.
const COLLECTION_PAUSE: Duration = Duration::from_secs(5);

pub async fn run(handle: Handle) {
    _ = tokio::join!(report_failures(&handle), collect_blobs(&handle), run_campus(&handle));
}

async fn run_campus(handle: &Handle) {
    if cfg!(feature = "campus") {
        _ = tokio::join!(transport::run(handle), manager::run(handle));
    }
}

async fn report_failures(handle: &Handle) -> Result<(), Failure> {
    let mut failures = handle.shared.store.failures();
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
    let blobs = &handle.shared.blobs;
    loop {
        blobs.collection_due().await;
        let began = Instant::now();
        let search = |driver: &mut Driver| {
            driver.instant(|_| ());
            (
                driver.journal.blobs_in_use(&mut driver.instance.engine),
                driver.journal.store().barrier(),
            )
        };
        let (in_use, barrier) = handle.ask(search).await?;
        // On a full disk the rows' leaving cannot be stored until something makes room.
        _ = barrier.wait().await;
        blobs.collect(in_use, began).await;
        tokio::time::sleep(COLLECTION_PAUSE).await;
    }
}
