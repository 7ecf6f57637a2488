//! `transom sim camera`

use anyhow::Result;
use transom_devices::{Camera, CameraConfig, PLACES, Protocol};

use super::fault::FaultArg;
use super::network::{NetworkArgs, protocols, scheme};

#[derive(clap::Args)]
pub struct Args {
    /// Its TXT `id`, which also decides where it hangs
    #[arg(long, default_value = "1")]
    id: u32,
    /// Its name as a service [default: camera-ID]
    #[arg(long)]
    name: Option<String>,
    /// The places that it covers. It starts out pointing at the first
    #[arg(long, value_name = "PLACE,…", value_delimiter = ',', default_values = PLACES)]
    places: Vec<String>,
    /// How fast its head turns, in degrees a second
    #[arg(long, default_value = "240")]
    speed: f64,
    /// What it is called by
    #[arg(long, default_value = "coap", value_parser = protocols())]
    protocol: Protocol,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = CameraConfig::new(args.id, args.places);
    config.name = args.name.unwrap_or(config.name);
    config.speed = args.speed;
    config.protocol = args.protocol;
    config.listen = args.network.listen;
    config.announce = args.network.announce();
    let camera = Camera::start(config).await?;
    let scheme = scheme(args.protocol);
    tracing::info!("{} is listening on {scheme}://{}", camera.name(), camera.address());
    match args.fault.apply(camera.faults()).await {}
}
