//! `transom sim coap-motion`

use std::time::Duration;

use anyhow::Result;
use transom_devices::{CoapSensor, CoapSensorConfig, CoapSensorQuirk, Encoding, Psk, Rhythm};

use super::fault::FaultArg;
use super::gimbal::quirk_parser;
use super::network::NetworkArgs;
use crate::cli::values::parse_period;

#[derive(clap::Args)]
pub struct Args {
    /// Its TXT `id`
    #[arg(long, default_value = "1")]
    id: u32,
    /// The place that it watches
    #[arg(long, default_value = "hall")]
    location: String,
    /// How it writes its readings
    #[arg(long, default_value = "json", value_parser = ["json", "cbor", "senml+json", "senml+cbor"])]
    encoding: String,
    /// Speak only DTLS, with this pre-shared key
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    psk: Option<String>,
    /// The identity that the key belongs to
    #[arg(long, value_name = "NAME", default_value = "gateway", requires = "psk")]
    psk_identity: String,
    /// The mean time between readings
    #[arg(long, value_name = "DURATION", default_value = "5 seconds", value_parser = parse_period)]
    every: Duration,
    /// Behave as real sensors are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(CoapSensorQuirk::ALL))]
    quirks: Vec<CoapSensorQuirk>,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let scheme = if args.psk.is_some() { "coaps" } else { "coap" };
    let mut config = CoapSensorConfig::new(args.id, args.location);
    config.encoding = match args.encoding.as_str() {
        "cbor" => Encoding::Cbor,
        "senml+json" => Encoding::SenmlJson,
        "senml+cbor" => Encoding::SenmlCbor,
        _ => Encoding::Json,
    };
    config.psk = args.psk.map(|key| Psk::new(args.psk_identity, key));
    config.quirks = args.quirks;
    config.listen = args.network.listen;
    config.announce = args.network.announce();
    let sensor = CoapSensor::start(config).await?;
    tracing::info!("motion-{} is listening on {scheme}://{}", args.id, sensor.address());
    let report = async {
        for (wait, accel_x) in Rhythm::new(args.every, args.id.into()) {
            tokio::time::sleep(wait).await;
            sensor.report(accel_x);
            tracing::info!("reported {accel_x}");
        }
    };
    tokio::select! {
        () = report => Ok(()),
        never = args.fault.apply(sensor.faults()) => match never {},
    }
}
