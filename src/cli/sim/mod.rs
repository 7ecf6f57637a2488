//! `transom sim`

mod bacnet;
mod camera;
mod coap_motion;
mod fault;
mod gadget;
mod gimbal;
mod knx;
mod lamp;
mod meter;
mod network;
mod onvif;
mod serial;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use transom_devices::{Carrier, CarrierConfig, CarrierQuirk, Media, Rhythm, Sensor, place_shown};

use super::Usage;
use super::terminal::Interrupts;
use super::values::{parse_address, parse_period};

#[derive(clap::Subcommand)]
pub enum Device {
    /// A pan/tilt camera that announces itself by mDNS
    Camera(camera::Args),
    /// A motion sensor that is observed over CoAP, and announces itself by mDNS
    CoapMotion(coap_motion::Args),
    /// A VISCA pan/tilt head, on a serial line or over IP
    Visca(serial::ViscaArgs),
    /// A Pelco-D pan/tilt head
    PelcoD(serial::HeadArgs),
    /// An ONVIF pan/tilt camera that answers WS-Discovery
    Onvif(onvif::Args),
    /// A VC0706 serial JPEG camera
    Vc0706(serial::CameraArgs),
    /// An LD2410 presence radar
    Ld2410(serial::SensorArgs),
    /// A motion sensor that prints lines of JSON or CSV on a serial line
    Serial(serial::PrinterArgs),
    /// A lamp that announces a Web of Things description
    Lamp(lamp::Args),
    /// A motion sensor that publishes to sensors/ID over MQTT
    Motion(MotionArgs),
    /// An off-the-shelf MQTT device with a motion sensor and a relay, which prints each switching
    Mqtt(gadget::Args),
    /// A room controller with a damper and a fan, which speaks BACnet/IP
    Bacnet(bacnet::Args),
    /// An electricity meter with relays, which speaks Modbus
    Modbus(meter::Args),
    /// A KNX IP router with a lamp, a dimmer, a push button and sensors
    Knx(knx::Args),
    /// An MMS carrier with Twilio's API, an MMSC and SMTP, which prints what it delivers
    Carrier(CarrierArgs),
}

#[derive(clap::Args)]
pub struct MotionArgs {
    /// The last level of its topic
    #[arg(long, default_value = "1")]
    id: u32,
    /// The place that it watches
    #[arg(long, default_value = "hall")]
    location: String,
    /// The broker
    #[arg(long, value_name = "URL", default_value = "mqtt://127.0.0.1:1883")]
    mqtt: String,
    /// The mean time between readings
    #[arg(long, value_name = "DURATION", default_value = "5 seconds", value_parser = parse_period)]
    every: Duration,
    /// Report this one reading, and end. Above 500 is someone moving
    #[arg(long, value_name = "ACCEL_X", num_args = 0..=1, default_missing_value = "750")]
    once: Option<f64>,
    #[command(flatten)]
    fault: fault::FaultArg,
}

#[derive(clap::Args)]
pub struct CarrierArgs {
    /// Where it listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421", value_parser = parse_address)]
    listen: SocketAddr,
    /// Where it takes mail, with no TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_address)]
    smtp_listen: SocketAddr,
    #[command(flatten)]
    fault: fault::FaultArg,
    /// Behave as real carriers are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = gimbal::quirk_parser(CarrierQuirk::ALL))]
    quirks: Vec<CarrierQuirk>,
    /// The account's SID
    #[arg(long, default_value = "ACsimulated")]
    account: String,
    /// The account's password
    #[arg(long, default_value = "simulated")]
    token: String,
}

pub async fn run(device: Device) -> Result<()> {
    Interrupts::run_until_interrupted(async {
        match device {
            Device::Camera(args) => camera::run(args).await,
            Device::CoapMotion(args) => coap_motion::run(args).await,
            Device::Visca(args) => serial::visca(args).await,
            Device::PelcoD(args) => serial::pelco_d(args).await,
            Device::Onvif(args) => onvif::run(args).await,
            Device::Vc0706(args) => serial::vc0706(args).await,
            Device::Ld2410(args) => serial::ld2410(args).await,
            Device::Serial(args) => serial::printer(args).await,
            Device::Lamp(args) => lamp::run(args).await,
            Device::Motion(args) => motion(args).await,
            Device::Mqtt(args) => gadget::run(args).await,
            Device::Bacnet(args) => bacnet::run(args).await,
            Device::Modbus(args) => meter::run(args).await,
            Device::Knx(args) => knx::run(args).await,
            Device::Carrier(args) => carrier(args).await,
        }
    })
    .await
}

async fn motion(args: MotionArgs) -> Result<()> {
    let sensor = Sensor::new(&args.mqtt, args.id, args.location);
    let sensor = sensor.map_err(|why| Usage(format!("--mqtt: {why}")))?;
    let sense = async {
        if let Some(accel_x) = args.once {
            return Ok(sensor.report(accel_x).await?);
        }
        for (wait, accel_x) in Rhythm::new(args.every, args.id.into()) {
            match sensor.report(accel_x).await {
                Ok(()) => tracing::info!("reported {accel_x} in the {}", sensor.location()),
                Err(why) => tracing::warn!("{why}"),
            }
            tokio::time::sleep(wait).await;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        never = args.fault.apply(sensor.faults()) => match never {},
        sensed = sense => sensed,
    }
}

async fn carrier(args: CarrierArgs) -> Result<()> {
    let mut config = CarrierConfig::new(args.account, args.token);
    (config.listen, config.smtp_listen) = (args.listen, args.smtp_listen);
    config.quirks = args.quirks;
    let carrier = Carrier::start(config).await?;
    tracing::info!("the carrier takes mail on smtp://{}", carrier.smtp_address());
    tracing::info!("the carrier is listening on {}", carrier.url());
    tokio::select! {
        never = args.fault.apply(carrier.faults()) => match never {},
        printed = print_deliveries(&carrier) => printed,
    }
}

async fn print_deliveries(carrier: &Carrier) -> Result<()> {
    let mut delivered = 0;
    loop {
        let message = carrier.delivery_after(delivered).await;
        delivered = message.number;
        let media: Vec<_> = message.media.iter().map(described).collect();
        let line = json!({ "to": message.to, "body": message.body, "media": media });
        writeln!(io::stdout(), "{line}")?;
    }
}

fn described(Media { content_type, content, .. }: &Media) -> serde_json::Value {
    json!({ "type": content_type, "bytes": content.len(), "shows": place_shown(content) })
}
