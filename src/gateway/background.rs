//! The gateway's background tasks: the care of the disk, the upkeep of history, and the campus.

use super::{Handle, disk, history};
use crate::campus::bridge::transport;
use crate::campus::manager;

pub async fn run(handle: Handle) {
    tokio::join!(disk::run(&handle), history::run(&handle), run_campus(&handle));
}

async fn run_campus(handle: &Handle) {
    if cfg!(feature = "campus") {
        _ = tokio::join!(transport::run(handle), manager::run(handle));
    }
}
