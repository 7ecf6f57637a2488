//! `transom sim onvif`

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use transom_devices::{OnvifCamera, OnvifConfig, OnvifQuirk};

use super::fault::FaultArg;
use super::gimbal::{GimbalArgs, LoginArgs, quirk_parser};
use crate::cli::values::{parse_address, parse_period};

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
    /// Stray from the standard, as real cameras do
    #[arg(long, value_name = "QUIRK,…", value_delimiter = ',')]
    #[arg(value_parser = quirk_parser(OnvifQuirk::ALL))]
    quirks: Vec<OnvifQuirk>,
    /// Give this RTSP URL as its stream, which another program serves
    #[arg(long, value_name = "URL")]
    stream: Option<String>,
    /// See motion this often, for half of the time
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    motion_every: Option<Duration>,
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
    (config.quirks, config.stream) = (args.quirks, args.stream);
    let camera = OnvifCamera::start(config).await?;
    tracing::info!("{} is listening on {}", camera.name(), camera.url());
    let motion = async {
        let Some(period) = args.motion_every else { return };
        for sees_motion in [true, false].into_iter().cycle() {
            tokio::time::sleep(period / 2).await;
            camera.set_motion(sees_motion);
        }
    };
    match tokio::join!(args.fault.apply(camera.faults()), motion).0 {}
}
