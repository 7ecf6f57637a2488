//! The parts of `benches/run` that must be quick themselves. They all speak on loopback only.

mod cameras;
mod coap;
mod crowd;
mod floor;
mod load;
mod mqtt;

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Publish the lines of standard input, and print when each left and what came back
    Load(load::Args),
    /// Do a job with one blocking socket and no framework
    Floor(floor::Args),
    /// Be cameras that answer at once, by CoAP and HTTP, and print each photo that is asked for
    Cameras,
    /// Be announced devices that answer only once all their calls are in flight
    Crowd(crowd::Args),
}

fn main() -> Result<()> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Command::parse() {
        Command::Load(args) => load::run(&args),
        Command::Floor(args) => floor::run(&args),
        Command::Cameras => runtime()?.block_on(cameras::run()),
        Command::Crowd(args) => runtime()?.block_on(crowd::run(args)),
    }
}

/// Nanoseconds on a clock that all processes share.
fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
