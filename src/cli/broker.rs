//! From the `--mqtt…` settings to the broker that the gateway uses.

use std::path::Path;

use url::Url;

use super::Usage;
use super::config::Config;
use crate::format::text;
use crate::gateway::BrokerChoice;

/// The URL is never shown back, since it may hold a password.
pub fn choose(config: &Config) -> Result<BrokerChoice, Usage> {
    let is_broker =
        |url: &Url| matches!(url.scheme(), "mqtt" | "mqtts" | "tcp" | "ssl") && url.has_host();
    let url = config.mqtt.as_deref().and_then(|url| Url::parse(url).ok()).filter(is_broker);
    if config.mqtt_ca.is_some()
        && !url.as_ref().is_some_and(|it| matches!(it.scheme(), "mqtts" | "ssl"))
    {
        return Err(Usage("--mqtt-ca needs a --mqtt that starts with mqtts://".into()));
    }
    match (config.mqtt.as_deref(), url) {
        (None, _) => embedded(config),
        (Some("mdns"), _) if config.mdns == Some(transom_mdns::Interfaces::Off) => {
            Err(Usage("--mqtt mdns cannot find a broker with --mdns off".into()))
        }
        (Some("mdns"), _) => Ok(BrokerChoice::Announced),
        (_, Some(mut url)) => {
            if let Some(path) = &config.mqtt_ca {
                url.query_pairs_mut().append_pair("ca", &read(path)?);
            }
            Ok(BrokerChoice::Url(url.into()))
        }
        _ => Err(Usage("--mqtt takes `mdns`, or a URL such as mqtt://10.0.0.5:1883".into())),
    }
}

#[cfg(feature = "broker")]
fn embedded(config: &Config) -> Result<BrokerChoice, Usage> {
    let parse = |path: &Path| {
        read(path)?.parse().map_err(|why| Usage(format!("{}: {why}", path.display())))
    };
    let passwords = config.mqtt_passwords.as_deref().map(parse).transpose()?;
    let address = config.mqtt_listen.unwrap_or(super::run::DEFAULT_MQTT_LISTEN);
    let addresses = [Some(address), config.mqtt_tls_listen];
    let open = addresses.into_iter().flatten().find(|it| !it.ip().to_canonical().is_loopback());
    if let (Some(address), None) = (open, &passwords) {
        return Err(Usage(format!(
            "{address} is not a loopback address, so the broker needs passwords: name a file of \
             USER:PASSWORD lines with --mqtt-passwords"
        )));
    }
    let mut broker = transom_mqtt::BrokerConfig::new(address, passwords);
    match (config.mqtt_tls_listen, &config.mqtt_cert, &config.mqtt_key) {
        (None, None, None) => {}
        (Some(address), Some(cert), Some(key)) => {
            let (cert, key) = (read(cert)?, read(key)?);
            broker = broker.and_then(|broker| broker.with_tls(address, &cert, &key));
        }
        _ => return Err(Usage("--mqtt-tls-listen, --mqtt-cert and --mqtt-key go together".into())),
    }
    broker
        .map(BrokerChoice::Embedded)
        .map_err(|why| Usage(format!("--mqtt-cert and --mqtt-key: {why}")))
}

#[cfg(not(feature = "broker"))]
fn embedded(_: &Config) -> Result<BrokerChoice, Usage> {
    Ok(BrokerChoice::Missing)
}

fn read(path: &Path) -> Result<String, Usage> {
    let text = std::fs::File::open(path).and_then(text::read_all);
    text.map_err(|why| Usage(format!("cannot read `{}`: {why}", path.display())))
}
