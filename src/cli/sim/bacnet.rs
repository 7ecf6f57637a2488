//! `transom sim bacnet`

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use transom_devices::{BacnetConfig, BacnetControllers, BacnetQuirk};

use super::fault::FaultArg;
use super::gimbal::quirk_parser;
use crate::cli::values::parse_period;

#[derive(clap::Args)]
pub struct Args {
    /// Where it listens. Each further controller has the next address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.2:47808")]
    listen: SocketAddrV4,
    /// Its device number. Each further controller has the next
    #[arg(long, default_value = "1001", value_parser = value_parser!(u32).range(..=4_194_000))]
    device: u32,
    /// How many controllers there are
    #[arg(long, default_value = "1", value_parser = value_parser!(u8).range(1..=254))]
    count: u8,
    /// Put them on the MS/TP network of this number, behind one router
    #[arg(long, value_name = "NUMBER", value_parser = value_parser!(u16).range(1..65535))]
    network: Option<u16>,
    /// How many more inputs each has, which show the second of the day
    #[arg(long, default_value = "0", value_parser = value_parser!(u16).range(..=10_000))]
    clocks: u16,
    /// How often those change
    #[arg(long, value_name = "DURATION", default_value = "10 seconds", value_parser = parse_period)]
    tick: Duration,
    /// Behave as real controllers are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(BacnetQuirk::ALL))]
    quirks: Vec<BacnetQuirk>,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = BacnetConfig::default();
    (config.listen, config.device, config.count) = (args.listen, args.device, args.count);
    (config.network, config.clocks, config.quirks) = (args.network, args.clocks, args.quirks);
    config.tick = args.tick;
    let controllers = BacnetControllers::start(&config)?;
    tracing::info!("device {} is listening on {}", args.device, args.listen);
    match args.fault.apply(controllers.faults()).await {}
}
