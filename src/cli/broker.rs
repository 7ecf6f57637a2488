//! From the `--mqtt…` settings to the broker that the gateway uses.

use std::path::Path;

use url::Url;

use super::Usage;
use super::config::Config;
use crate::format::text;
use crate::gateway::BrokerChoice;

pub fn choose(config: &Config) -> Result<BrokerChoice, Usage> {
    let url = url(config.mqtt.as_deref(), config.mqtt_ca.as_deref(), ["--mqtt", "--mqtt-ca"])?;
    match (config.mqtt.as_deref(), url) {
        (None, _) => embedded(config),
        (Some("mdns"), _) if config.mdns == Some(transom_mdns::Interfaces::Off) => {
            Err(Usage("--mqtt mdns cannot find a broker with --mdns off".into()))
        }
        (Some("mdns"), _) => Ok(BrokerChoice::Announced),
        (_, Some(url)) => Ok(BrokerChoice::Url(url)),
        _ => Err(Usage("--mqtt takes `mdns`, or a URL such as mqtt://10.0.0.5:1883".into())),
    }
}

pub fn for_bridges(config: &Config) -> Result<Option<String>, Usage> {
    let given = config.bridge_broker.as_deref();
    match url(given, config.bridge_ca.as_deref(), ["--bridge-broker", "--bridge-ca"])? {
        None if given.is_some() => {
            Err(Usage("--bridge-broker takes a URL such as mqtt://10.0.0.5:1883".into()))
        }
        url => Ok(url),
    }
}

/// `given` with its authorities, if it is a broker's URL. It is never shown back, since it may hold
/// a password.
fn url(
    given: Option<&str>,
    ca: Option<&Path>,
    [flag, ca_flag]: [&str; 2],
) -> Result<Option<String>, Usage> {
    let is_broker =
        |url: &Url| matches!(url.scheme(), "mqtt" | "mqtts" | "tcp" | "ssl") && url.has_host();
    let mut url = given.and_then(|url| Url::parse(url).ok()).filter(is_broker);
    if let Some(path) = ca {
        let secure = url.as_mut().filter(|it| matches!(it.scheme(), "mqtts" | "ssl"));
        let secure = secure
            .ok_or_else(|| Usage(format!("{ca_flag} needs a {flag} that starts with mqtts://")))?;
        secure.query_pairs_mut().append_pair("ca", &read(path)?);
    }
    Ok(url.map(String::from))
}

#[cfg(feature = "broker")]
fn embedded(config: &Config) -> Result<BrokerChoice, Usage> {
    let parse = |path: &Path| {
        read(path)?.parse().map_err(|why| Usage(format!("{}: {why}", path.display())))
    };
    let passwords = config.mqtt_passwords.as_deref().map(parse).transpose()?;
    let address = config.mqtt_listen.unwrap_or(super::config::DEFAULT_MQTT_LISTEN);
    let addresses = [Some(address), config.mqtt_tls_listen];
    let open = addresses.into_iter().flatten().find(|it| !it.ip().to_canonical().is_loopback());
    if let (Some(address), None) = (open, &passwords) {
        return Err(Usage(format!(
            "{address} is not a loopback address, so the broker needs passwords: name a file of \
             USER:PASSWORD lines with --mqtt-passwords"
        )));
    }
    let mut broker = transom_mqtt::BrokerConfig::new(address, passwords);
    match (config.mqtt_tls_listen, &config.mqtt_tls_cert, &config.mqtt_tls_key) {
        (None, None, None) => {}
        (Some(address), Some(cert), Some(key)) => {
            let (cert, key) = (read(cert)?, read(key)?);
            broker = broker.and_then(|broker| broker.with_tls(address, &cert, &key));
        }
        _ => {
            let why = "--mqtt-tls-listen, --mqtt-tls-cert and --mqtt-tls-key go together";
            return Err(Usage(why.into()));
        }
    }
    broker
        .map(BrokerChoice::Embedded)
        .map_err(|why| Usage(format!("--mqtt-tls-cert and --mqtt-tls-key: {why}")))
}

#[cfg(not(feature = "broker"))]
fn embedded(_: &Config) -> Result<BrokerChoice, Usage> {
    Ok(BrokerChoice::Missing)
}

fn read(path: &Path) -> Result<String, Usage> {
    let text = std::fs::File::open(path).and_then(text::read_all);
    text.map_err(|why| Usage(format!("cannot read `{}`: {why}", path.display())))
}
