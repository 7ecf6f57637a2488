//! `transom sim lamp`

use std::time::Duration;

use anyhow::Result;
use transom_devices::{Lamp, LampConfig, LampQuirk, Protocol};

use super::fault::FaultArg;
use super::gimbal::quirk_parser;
use super::network::{NetworkArgs, protocols, scheme};
use crate::cli::values::parse_period;

#[derive(clap::Args)]
pub struct Args {
    /// Its name as a service
    #[arg(long, default_value = "lamp")]
    name: String,
    /// What it is called by
    #[arg(long, default_value = "http", value_parser = protocols())]
    protocol: Protocol,
    /// How often its button is pressed: once, twice, three times, and so on round
    #[arg(long, value_name = "DURATION", default_value = "5 seconds", value_parser = parse_period)]
    every: Duration,
    /// Behave as real Things on HTTP are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(LampQuirk::ALL))]
    quirks: Vec<LampQuirk>,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = LampConfig::new(&args.name);
    config.protocol = args.protocol;
    config.quirks = args.quirks;
    config.listen = args.network.listen;
    config.announce = args.network.announce();
    let lamp = Lamp::start(config).await?;
    let scheme = scheme(args.protocol);
    tracing::info!("{} is listening on {scheme}://{}/td", args.name, lamp.address());
    let press = async {
        for times in (1..=3).cycle() {
            tokio::time::sleep(args.every).await;
            lamp.press(times);
        }
    };
    tokio::select! {
        () = press => Ok(()),
        never = args.fault.apply(lamp.faults()) => match never {},
    }
}
