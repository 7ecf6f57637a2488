//! `transom sim onvif`

use std::net::SocketAddr;

use anyhow::Result;
use transom_devices::{OnvifCamera, OnvifConfig};

use super::fault::FaultArg;
use super::gimbal::{GimbalArgs, LoginArgs};
use crate::cli::values::parse_address;

#[derive(clap::Args)]
pub struct Args {
    /// Where it listens, and so the interface on which it answers WS-Discovery
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_address)]
    listen: SocketAddr,
    /// Answer no WS-Discovery
    #[arg(long)]
    hidden: bool,
    /// Ask for the account by HTTP Digest, in place of a WS-Security token
    #[arg(long, requires = "user")]
    digest: bool,
    #[command(flatten)]
    login: LoginArgs,
    #[command(flatten)]
    gimbal: GimbalArgs,
    #[command(flatten)]
    fault: FaultArg,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = OnvifConfig::new(args.gimbal.mount()?);
    config.listen = args.listen;
    config.is_discoverable = !args.hidden;
    config.login = args.login.login();
    config.wants_digest = args.digest;
    let camera = OnvifCamera::start(config).await?;
    tracing::info!("{} is listening on {}", camera.name(), camera.url());
    match args.fault.apply(camera.faults()).await {}
}
