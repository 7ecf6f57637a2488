//! `transom sim knx`

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use transom_devices::{KnxQuirk, KnxRouter};

use super::fault::FaultArg;
use super::gimbal::quirk_parser;
use crate::cli::values::{parse_address, parse_period};

#[derive(clap::Args)]
pub struct Args {
    /// Where it listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3671", value_parser = parse_address)]
    listen: SocketAddr,
    /// The time between presses of its push button
    #[arg(long, value_name = "DURATION", default_value = "10 seconds", value_parser = parse_period)]
    every: Duration,
    /// Behave as real interfaces and installations are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(KnxQuirk::ALL))]
    quirks: Vec<KnxQuirk>,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let router = KnxRouter::start(args.listen, true)?;
    router.set_quirks(&args.quirks);
    tracing::info!("the router is listening on knx://{}", router.address());
    let press = async {
        loop {
            tokio::time::sleep(args.every).await;
            router.press().await;
            // Tunnels that have opened since get their quirk too.
            router.set_quirks(&args.quirks);
        }
    };
    tokio::select! {
        never = args.fault.apply(router.faults()) => match never {},
        never = press => never,
    }
}
