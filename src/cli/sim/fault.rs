//! The `--fault` of every simulated device.

use std::convert::Infallible;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use transom_devices::Faults;

const TIME_BETWEEN_REBOOTS: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct FaultArg {
    /// Misbehave. `reboot` does so every 20 seconds; `-` takes these words from standard input
    #[arg(
        long,
        default_value = "none",
        value_parser = ["none", "slow", "hung", "garbage", "off", "reboot", "-"]
    )]
    fault: String,
}

impl FaultArg {
    /// Works the device's switch for as long as it runs.
    pub async fn apply(self, faults: &Faults) -> Infallible {
        match self.fault.as_str() {
            "-" => {
                let mut lines = BufReader::new(tokio::io::stdin()).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    switch(faults, line.trim()).await;
                }
            }
            "reboot" => loop {
                tokio::time::sleep(TIME_BETWEEN_REBOOTS).await;
                switch(faults, "reboot").await;
            },
            "none" => {}
            fault => switch(faults, fault).await,
        }
        std::future::pending().await
    }
}

async fn switch(faults: &Faults, word: &str) {
    match word.parse() {
        Ok(fault) => faults.set(fault),
        Err(_) if word == "reboot" => faults.reboot().await,
        Err(why) => return tracing::warn!("{why}: say none, slow, hung, garbage, off or reboot"),
    }
    tracing::info!("fault: {word}");
}
