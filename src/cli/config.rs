//! The settings of `transom run`. A flag wins over the environment, and that over the TOML file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use toml::Spanned;
use transom_mdns::Interfaces;
use transom_sdk::Zone;

use super::Usage;
use super::values::{parse_address, parse_public_url, parse_zone};
use crate::format::{text, unknown};

const KEYS: [&str; 9] =
    ["rules", "listen", "data", "zone", "mdns", "mqtt", "mqtt-listen", "public-url", "token"];

#[derive(clap::Args, Default)]
pub struct Config {
    /// Rules files, or folders of .sql files
    #[arg(env = "TRANSOM_RULES")]
    pub rules: Vec<PathBuf>,
    /// The address of the HTTP API; port 0 is any free one [default: 127.0.0.1:7420]
    #[arg(long, env = "TRANSOM_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// The folder for photos [default: a temporary one]
    #[arg(long, env = "TRANSOM_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The time zone, such as Europe/Paris [default: the system's]
    #[arg(long, env = "TRANSOM_ZONE", value_parser = parse_zone)]
    pub zone: Option<Zone>,
    /// Where mDNS is spoken [default: all]
    #[arg(long, env = "TRANSOM_MDNS", value_name = "off|loopback|all|IFACE,…")]
    pub mdns: Option<Interfaces>,
    /// The MQTT broker's URL, or `mdns` to find one [default: start one if a rule needs it]
    #[arg(long, env = "TRANSOM_MQTT", value_name = "URL", hide_env_values = true)]
    pub mqtt: Option<String>,
    /// The address of the gateway's own MQTT broker [default: 127.0.0.1:1883]
    #[arg(long, env = "TRANSOM_MQTT_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    pub mqtt_listen: Option<SocketAddr>,
    /// Where an outside provider reaches this gateway, to fetch photos [default: --listen]
    #[arg(long, env = "TRANSOM_PUBLIC_URL", value_name = "URL", value_parser = parse_public_url)]
    pub public_url: Option<String>,
    /// The bearer token that the API asks for; needed off loopback
    #[arg(long, env = "TRANSOM_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
}

impl Config {
    /// Takes what is not set yet from this file. Paths in it are relative to it.
    pub fn fill_from(&mut self, path: &Path) -> Result<(), Usage> {
        let source = std::fs::File::open(path).and_then(text::read_all);
        let source =
            source.map_err(|why| Usage(format!("cannot read `{}`: {why}", path.display())))?;
        // No line is quoted, since it may hold the token.
        let fault = |offset: usize, why: &str| {
            let line = 1 + source.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            Usage(format!("{}:{line}: {why}", path.display()))
        };
        let table: BTreeMap<Spanned<String>, toml::Value> = toml::from_str(&source)
            .map_err(|error| fault(error.span().unwrap_or_default().start, error.message()))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        for (key, value) in &table {
            self.fill(key.get_ref(), value, folder).map_err(|why| fault(key.span().start, &why))?;
        }
        Ok(())
    }

    fn fill(&mut self, key: &str, value: &toml::Value, folder: &Path) -> Result<(), String> {
        let as_is = |text: &str| Ok::<_, String>(text.to_owned());
        let filled = match key.replace('_', "-").as_str() {
            "rules" => strings(value).map(|paths| {
                if self.rules.is_empty() {
                    self.rules.extend(paths.iter().map(|path| folder.join(path)));
                }
            }),
            "listen" => fill(&mut self.listen, value, parse_address),
            "data" => fill(&mut self.data, value, |path| as_is(path).map(|path| folder.join(path))),
            "zone" => fill(&mut self.zone, value, parse_zone),
            "mdns" => strings(value)
                .and_then(|names| fill(&mut self.mdns, &names.join(",").into(), str::parse)),
            "mqtt" => fill(&mut self.mqtt, value, as_is),
            "mqtt-listen" => fill(&mut self.mqtt_listen, value, parse_address),
            "public-url" => fill(&mut self.public_url, value, parse_public_url),
            "token" => fill(&mut self.token, value, as_is),
            _ => return Err(unknown("setting", key, KEYS)),
        };
        filled.map_err(|why| format!("`{key}`: {why}"))
    }
}

fn fill<T, E: Display>(
    setting: &mut Option<T>,
    value: &toml::Value,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<(), String> {
    setting.get_or_insert(parse(string(value)?).map_err(|why| why.to_string())?);
    Ok(())
}

fn string(value: &toml::Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| "expected text in quotes".to_owned())
}

/// One string, or a list of them.
fn strings(value: &toml::Value) -> Result<Vec<&str>, String> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(string).collect()
}
