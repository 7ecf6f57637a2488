//! `transom sim mqtt`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use transom_devices::{Gadget, GadgetQuirk};

use super::fault::FaultArg;
use super::gimbal::quirk_parser;
use crate::cli::Usage;
use crate::cli::values::parse_period;

#[derive(clap::Args)]
pub struct Args {
    /// Whose topics and payloads it has
    #[arg(value_parser = ["zigbee2mqtt", "tasmota", "shelly", "esphome"])]
    make: String,
    /// The name in its topics
    #[arg(long, default_value = "hall")]
    name: String,
    /// The broker
    #[arg(long, value_name = "URL", default_value = "mqtt://127.0.0.1:1883")]
    mqtt: String,
    /// How long motion lasts, and how long its absence
    #[arg(long, value_name = "DURATION", default_value = "5 seconds", value_parser = parse_period)]
    every: Duration,
    /// Behave as real devices are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(GadgetQuirk::ALL))]
    quirks: Vec<GadgetQuirk>,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let gadget = Gadget::with_quirks(args.make.parse()?, &args.name, &args.mqtt, &args.quirks);
    let gadget = gadget.map_err(|why| Usage(why.to_string()))?;
    let sense = async {
        for has_motion in [true, false].into_iter().cycle() {
            tokio::time::sleep(args.every).await;
            gadget.sense(has_motion);
            gadget.report(if has_motion { 22.0 } else { 21.5 });
        }
    };
    let print = async {
        for is_on in [true, false].into_iter().cycle() {
            gadget.switched(is_on).await;
            writeln!(io::stdout(), "{}", json!({ "relay": is_on }))?;
        }
        Ok(())
    };
    tokio::select! {
        () = sense => Ok(()),
        printed = print => printed,
        never = args.fault.apply(gadget.faults()) => match never {},
    }
}
