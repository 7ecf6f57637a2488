//! `transom sim modbus`

use std::net::SocketAddr;

use anyhow::Result;
use transom_devices::{Framing, Meter, MeterQuirk};

use super::fault::FaultArg;
use super::gimbal::quirk_parser;
use crate::cli::values::parse_address;

#[derive(clap::Args)]
pub struct Args {
    /// Where it listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5020", value_parser = parse_address)]
    listen: SocketAddr,
    /// Its unit id
    #[arg(long, default_value = "1")]
    unit: u8,
    /// Speak RTU on the connection, as a meter behind a serial bridge does
    #[arg(long)]
    rtu: bool,
    /// Behave as real meters are reported to
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(MeterQuirk::ALL))]
    quirks: Vec<MeterQuirk>,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let (framing, scheme) =
        if args.rtu { (Framing::Rtu, "rtu+tcp") } else { (Framing::Tcp, "tcp") };
    let meter = Meter::start(args.listen, framing, args.unit).await?;
    meter.set_quirks(&args.quirks);
    tracing::info!("the meter is listening on {scheme}://{}", meter.address());
    match args.fault.apply(meter.faults()).await {}
}
