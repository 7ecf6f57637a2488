//! The rules and the zone, for the commands that read rules without running a gateway.

use std::path::PathBuf;

use transom_sdk::Zone;

use super::Usage;
use super::config::{Config, ConfigFile};
use super::values::parse_zone;

#[derive(clap::Args)]
pub struct RulesArgs {
    /// Rules files, or folders of .sql files
    #[arg(env = "TRANSOM_RULES")]
    rules: Vec<PathBuf>,
    /// The time zone, such as Europe/Paris [default: UTC, or with --config the system's]
    #[arg(long, env = "TRANSOM_ZONE", value_parser = parse_zone)]
    zone: Option<Zone>,
    #[command(flatten)]
    file: ConfigFile,
}

impl RulesArgs {
    pub fn rules_and_zone(&self, command: &str) -> Result<(Vec<PathBuf>, Zone), Usage> {
        let (rules, zone) = self.rules_and_named_zone(command)?;
        Ok((rules, zone.unwrap_or_else(|| self.usual_zone())))
    }

    /// The zone is the one that a flag, a variable or the settings name, if any does.
    pub fn rules_and_named_zone(
        &self,
        command: &str,
    ) -> Result<(Vec<PathBuf>, Option<Zone>), Usage> {
        let (rules, zone) = (self.rules.clone(), self.zone.clone());
        let config = self.file.complete(Config { rules, zone, ..Config::default() })?;
        let rules = config.rules_for(command)?.to_vec();
        Ok((rules, config.zone))
    }

    /// A gateway's settings ask for what it would do. Without them, all machines should agree.
    pub fn usual_zone(&self) -> Zone {
        if self.file.is_named() { Zone::system() } else { Zone::UTC }
    }
}
