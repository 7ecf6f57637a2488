//! Which broker is meant, and how to log in to it.

use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rumqttc::{MqttOptions, Transport};
use transom_sdk::{Error, Host, OptionError, Options, Text};
use url::Url;

use crate::connection::{Connection, Pool};

/// The broker that a statement names, or else the gateway's.
pub struct Target {
    pool: Pool,
    endpoint: Option<Endpoint>,
    user: Option<Text>,
    password: Option<Text>,
    ca: Option<Text>,
}

impl Target {
    pub fn new(pool: Pool, options: &mut Options) -> Result<Self, OptionError> {
        let is_secret = options.is_secret("url");
        let endpoint = options.parsed("url")?.map(|endpoint| Endpoint { is_secret, ..endpoint });
        if options.has("ca") && endpoint.as_ref().is_some_and(|endpoint| !endpoint.is_tls) {
            return Err(OptionError::invalid("ca", "it needs a URL that starts with mqtts://"));
        }
        let ca = options.parsed_with("ca", |pem| match pem.contains("-----BEGIN CERTIFICATE") {
            true => Ok(Text::from(pem)),
            false => Err("expected a PEM certificate, as file('ca.pem') gives"),
        })?;
        let (user, password) = (options.text("user")?, options.text("password")?);
        let url_has_user = is_secret || endpoint.as_ref().is_some_and(|url| url.user.is_some());
        if password.is_some() && user.is_none() && !url_has_user {
            return Err(options.missing("user", "…"));
        }
        Ok(Self { pool, endpoint, user, password, ca })
    }

    pub async fn connection(&self, host: &dyn Host) -> Result<Arc<Connection>, Error> {
        let endpoint = match &self.endpoint {
            Some(endpoint) => endpoint.clone(),
            None => host.broker().await?.parse()?,
        };
        Ok(self.pool.connection(Endpoint {
            user: self.user.clone().or(endpoint.user),
            password: self.password.clone().or(endpoint.password),
            ca: self.ca.clone(),
            ..endpoint
        }))
    }
}

/// All that it takes to connect. It has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    host: String,
    port: u16,
    is_tls: bool,
    is_secret: bool,
    user: Option<Text>,
    password: Option<Text>,
    ca: Option<Text>,
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed =
            || Error::new("a broker's URL is mqtt://HOST[:PORT] or mqtts://HOST[:PORT]");
        let url = Url::parse(text.trim()).map_err(|_| malformed())?;
        let (is_tls, usual_port) = match (url.scheme(), url.path(), url.query()) {
            ("mqtt" | "tcp", "" | "/", None) => (false, 1883),
            ("mqtts" | "ssl", "" | "/", None) => (true, 8883),
            _ => return Err(malformed()),
        };
        let unescaped = |text| Text::from(&*percent_decode_str(text).decode_utf8_lossy());
        Ok(Self {
            host: url.host_str().ok_or_else(malformed)?.to_lowercase(),
            port: url.port().unwrap_or(usual_port),
            is_tls,
            is_secret: false,
            user: Some(url.username()).filter(|user| !user.is_empty()).map(unescaped),
            password: url.password().map(unescaped),
            ca: None,
        })
    }
}

impl Endpoint {
    /// What messages call it.
    pub fn label(&self) -> String {
        match self.is_secret {
            true => "the MQTT broker".to_owned(),
            false => format!("the MQTT broker at {}:{}", self.host, self.port),
        }
    }

    pub fn client_options(&self, client_id: &str) -> Result<MqttOptions, Error> {
        // A packet over the client's limit ends the connection, and a retained one would do so for
        // ever. So the limit is the protocol's, and oversized messages are refused further on.
        const LARGEST_PACKET: usize = 256 << 20;
        let host = self.host.trim_matches(['[', ']']);
        let mut options = MqttOptions::new(client_id, (host, self.port));
        options
            .set_transport(self.transport()?)
            .set_keep_alive(10)
            .set_max_packet_size(LARGEST_PACKET, LARGEST_PACKET)
            .set_max_request_batch(128);
        match (self.user.as_deref(), &self.password) {
            (Some(user), Some(password)) => options.set_credentials(user, password.to_string()),
            (Some(user), None) => options.set_username(user),
            (None, _) => options.clear_auth(),
        };
        Ok(options)
    }

    fn transport(&self) -> Result<Transport, Error> {
        match (self.is_tls, &self.ca) {
            (false, None) => Ok(Transport::tcp()),
            (false, Some(_)) => Err(Error::new("`ca` is given, but the URL is not mqtts://")),
            (true, Some(ca)) => Ok(Transport::tls(ca.as_bytes().to_vec(), None, None)),
            (true, None) => Transport::try_tls_with_default_config().map_err(Error::new),
        }
    }
}
