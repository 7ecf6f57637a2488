//! `transom sim visca`, `pelco-d`, `vc0706`, `ld2410` and `serial`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use transom_devices::{
    Announce, Occupant, Plug, Printer, Rhythm, Room, SerialDevice, SerialLine, Snapshots,
    ViscaQuirk,
};

use super::fault::FaultArg;
use super::gimbal::{GimbalArgs, LoginArgs, quirk_parser};
use crate::cli::Usage;
use crate::cli::values::{parse_address, parse_period};

#[derive(clap::Args)]
pub struct LineArgs {
    /// A path, which becomes a link to a pty; or tcp://ADDR for a bridge; or udp://ADDR
    #[arg(long, value_parser = parse_plug)]
    port: Plug,
    /// Announce a bridge by mDNS under this name: on loopback if it listens there, else everywhere
    #[arg(long, value_name = "NAME")]
    announce: Option<String>,
    #[command(flatten)]
    fault: FaultArg,
}

#[derive(clap::Args)]
pub struct HeadArgs {
    /// Its address on the line
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    address: u8,
    /// Serve its picture at http://ADDR/snapshot.jpg
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    snapshots: Option<SocketAddr>,
    /// Put a VC0706 on it, at this port
    #[arg(long, value_name = "PORT", value_parser = parse_plug)]
    vc0706: Option<Plug>,
    #[command(flatten)]
    login: LoginArgs,
    #[command(flatten)]
    camera: CameraArgs,
}

#[derive(clap::Args)]
pub struct ViscaArgs {
    /// On udp://, stray from the standard, as real cameras do
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(ViscaQuirk::ALL))]
    quirks: Vec<ViscaQuirk>,
    #[command(flatten)]
    head: HeadArgs,
}

#[derive(clap::Args)]
pub struct CameraArgs {
    #[command(flatten)]
    line: LineArgs,
    #[command(flatten)]
    gimbal: GimbalArgs,
}

#[derive(clap::Args)]
pub struct SensorArgs {
    /// The mean time between changes
    #[arg(long, value_name = "DURATION", default_value = "5 seconds", value_parser = parse_period)]
    every: Duration,
    #[command(flatten)]
    line: LineArgs,
}

#[derive(clap::Args)]
pub struct PrinterArgs {
    /// How it prints `accel_x` and `location`
    #[arg(long, default_value = "json", value_parser = ["json", "csv"])]
    format: String,
    /// The place that it watches
    #[arg(long, default_value = "hall")]
    location: String,
    #[command(flatten)]
    sensor: SensorArgs,
}

fn parse_plug(text: &str) -> Result<Plug, String> {
    match text.split_once("://") {
        None => Ok(Plug::Pty(PathBuf::from(text))),
        Some(("tcp", address)) => parse_address(address).map(Plug::Tcp),
        Some(("udp", address)) => parse_address(address).map(Plug::Udp),
        Some(_) => Err("expected a path, tcp://ADDR or udp://ADDR".into()),
    }
}

impl LineArgs {
    async fn open(&self, kind: &str, device: SerialDevice) -> Result<SerialLine> {
        let mut line = SerialLine::start(self.port.clone(), vec![device]).await?;
        if let Some(name) = &self.announce {
            let is_local = matches!(self.port, Plug::Tcp(address) if address.ip().is_loopback());
            let on = if is_local { Announce::Loopback } else { Announce::All };
            line.announce(&on, name, &[("kind", kind)])?;
        }
        Ok(line)
    }

    async fn serve(self, line: &SerialLine) -> Result<()> {
        tracing::info!("the device is listening on {}", line.port());
        match self.fault.apply(line.faults()).await {}
    }
}

pub async fn visca(ViscaArgs { quirks, head: args }: ViscaArgs) -> Result<()> {
    if args.address > 7 {
        return Err(Usage("--address: a VISCA address is from 1 to 7".into()).into());
    }
    let gimbal = args.camera.gimbal.mount()?;
    let device = match args.camera.line.port {
        Plug::Udp(_) => SerialDevice::QuirkyViscaOverIp(gimbal.clone(), quirks),
        _ if !quirks.is_empty() => return Err(Usage("--quirks needs a udp:// port".into()).into()),
        _ => SerialDevice::Visca(args.address, gimbal.clone()),
    };
    head(args, "visca", device, gimbal).await
}

pub async fn pelco_d(args: HeadArgs) -> Result<()> {
    let gimbal = args.camera.gimbal.mount()?;
    let device = SerialDevice::PelcoD(args.address, gimbal.clone());
    head(args, "pelco_d", device, gimbal).await
}

async fn head(
    args: HeadArgs,
    kind: &str,
    device: SerialDevice,
    gimbal: transom_devices::Gimbal,
) -> Result<()> {
    let line = args.camera.line.open(kind, device).await?;
    let (mut _snapshots, mut _vc0706) = (None, None);
    if let Some(listen) = args.snapshots {
        let (login, faults) = (args.login.login(), line.faults().clone());
        let server = Snapshots::start(gimbal.clone(), listen, login, faults).await?;
        tracing::info!("its picture is at {}", _snapshots.insert(server).url());
    }
    if let Some(plug) = args.vc0706 {
        let module = SerialLine::start(plug, vec![SerialDevice::Vc0706(gimbal)]).await?;
        tracing::info!("its VC0706 is at {}", _vc0706.insert(module).port());
    }
    args.camera.line.serve(&line).await
}

pub async fn vc0706(args: CameraArgs) -> Result<()> {
    let line = args.line.open("vc0706", SerialDevice::Vc0706(args.gimbal.mount()?)).await?;
    args.line.serve(&line).await
}

pub async fn ld2410(args: SensorArgs) -> Result<()> {
    let room = Room::default();
    sensor(args, "ld2410", SerialDevice::Ld2410(room.clone()), |level| {
        room.set(match level as u16 {
            ..150 => Occupant::Nobody,
            level @ ..500 => Occupant::Still(level),
            level => Occupant::Moving(level / 2),
        });
    })
    .await
}

pub async fn printer(args: PrinterArgs) -> Result<()> {
    let (printer, location) = (Printer::default(), args.location);
    sensor(args.sensor, "serial", SerialDevice::Lines(printer.clone()), |accel_x| {
        printer.print(match args.format.as_str() {
            "csv" => format!("{accel_x},\"{}\"", location.replace('"', "\"\"")),
            _ => json!({ "accel_x": accel_x, "location": location }).to_string(),
        });
    })
    .await
}

async fn sensor(
    args: SensorArgs,
    kind: &str,
    device: SerialDevice,
    sense: impl Fn(f64),
) -> Result<()> {
    let line = args.line.open(kind, device).await?;
    let live = async {
        for (wait, level) in Rhythm::new(args.every, 1) {
            tokio::time::sleep(wait).await;
            sense(level);
        }
    };
    tokio::select! {
        () = live => Ok(()),
        ended = args.line.serve(&line) => ended,
    }
}
