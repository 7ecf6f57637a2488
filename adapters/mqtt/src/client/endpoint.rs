//! Which broker is meant, and how to log in to it.

use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use transom_sdk::{Blob, Error, Host, OptionError, Options, Text};
use url::Url;

use super::local::LocalBroker;
use super::wire::Version;
use super::{Connection, Pool, Purpose};

/// The broker that a statement names, or else the gateway's.
#[derive(Clone)]
pub struct Target {
    pool: Pool,
    endpoint: Option<Endpoint>,
    login: Login,
}

impl Target {
    pub fn new(pool: Pool, options: &mut Options) -> Result<Self, OptionError> {
        let is_secret = options.is_secret("url");
        let endpoint = options.parsed("url")?.map(|endpoint| Endpoint { is_secret, ..endpoint });
        let is_plain = endpoint.as_ref().is_some_and(|endpoint| !endpoint.is_tls);
        if let Some(name) = ["ca", "cert"].into_iter().find(|name| is_plain && options.has(name)) {
            return Err(OptionError::invalid(name, "it needs a URL that starts with mqtts://"));
        }
        let login = Login {
            user: options.text("user")?,
            password: options.text("password")?,
            ca: pem(options, "ca", "CERTIFICATE")?,
            cert: pem(options, "cert", "CERTIFICATE")?,
            key: pem(options, "key", "PRIVATE KEY")?,
            client_id: options.text("client_id")?,
            version: options.choice("version", Version::CHOICES)?,
        };
        let url_has_user = is_secret || endpoint.as_ref().is_some_and(|it| it.login.user.is_some());
        for (given, needed) in [("password", "user"), ("cert", "key"), ("key", "cert")] {
            if options.has(given) && !options.has(needed) && !(needed == "user" && url_has_user) {
                return Err(options.missing(needed, "…"));
            }
        }
        Ok(Self { pool, endpoint, login })
    }

    /// Starts the broker, if it is the one in this process.
    pub fn start_local(&self) -> Result<(), Error> {
        let local = self.pool.local.as_ref().filter(|_| self.endpoint.is_none());
        local.map_or(Ok(()), |local| local.url().map(drop))
    }

    pub async fn connection(
        &self,
        host: &dyn Host,
        purpose: Purpose,
    ) -> Result<Arc<Connection>, Error> {
        let endpoint = match (&self.endpoint, &self.pool.local) {
            (Some(endpoint), _) => endpoint.clone(),
            (None, Some(local)) => Endpoint { local: Some(local.clone()), ..local.url()?.parse()? },
            (None, None) => host.broker().await?.parse()?,
        };
        let login = self.login.clone().or(endpoint.login);
        Ok(self.pool.connection(Endpoint { login, ..endpoint }, purpose, host))
    }
}

fn pem(options: &mut Options, name: &str, kind: &str) -> Result<Option<Text>, OptionError> {
    options.parsed_with(name, |pem| match pem.contains(&format!("{kind}-----")) {
        true => Ok(Text::from(pem)),
        false => Err(format!("expected a {kind} in PEM form, as file('{name}.pem') gives")),
    })
}

/// All that it takes to connect. It has no `Debug`, because it holds a password.
#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    pub login: Login,
    /// What is used in place of a socket.
    pub local: Option<Arc<dyn LocalBroker>>,
    is_secret: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub user: Option<Text>,
    pub password: Option<Text>,
    pub ca: Option<Text>,
    pub cert: Option<Text>,
    pub key: Option<Text>,
    pub client_id: Option<Text>,
    pub version: Option<Version>,
}

impl Login {
    fn or(self, other: Self) -> Self {
        Self {
            user: self.user.or(other.user),
            password: self.password.or(other.password),
            ca: self.ca.or(other.ca),
            cert: self.cert.or(other.cert),
            key: self.key.or(other.key),
            client_id: self.client_id.or(other.client_id),
            version: self.version.or(other.version),
        }
    }

    /// Takes a parameter of the URL, which is how the gateway's own broker gets any.
    fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        match (name, Version::CHOICES.iter().find(|(word, _)| *word == value)) {
            ("ca", _) => self.ca = Some(value.into()),
            ("client_id", _) => self.client_id = Some(value.into()),
            ("version", Some(&(_, version))) => self.version = Some(version),
            _ => {
                return Err(Error::new("a broker's URL may end in ?version=3.1.1 or ?client_id=…"));
            }
        }
        Ok(())
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed =
            || Error::new("a broker's URL is mqtt://HOST[:PORT] or mqtts://HOST[:PORT]");
        let url = Url::parse(text.trim()).map_err(|_| malformed())?;
        let (is_tls, usual_port) = match (url.scheme(), url.path()) {
            ("mqtt" | "tcp", "" | "/") => (false, 1883),
            ("mqtts" | "ssl", "" | "/") => (true, 8883),
            _ => return Err(malformed()),
        };
        let unescaped = |text| Text::from(&*percent_decode_str(text).decode_utf8_lossy());
        let mut login = Login {
            user: Some(url.username()).filter(|user| !user.is_empty()).map(unescaped),
            password: url.password().map(unescaped),
            ..Login::default()
        };
        url.query_pairs().try_for_each(|(name, value)| login.set(&name, &value))?;
        let host = url.host_str().ok_or_else(malformed)?.to_lowercase();
        let port = url.port().unwrap_or(usual_port);
        Ok(Self { host, port, is_tls, login, local: None, is_secret: false })
    }
}

impl Endpoint {
    /// What messages call the broker.
    pub fn label(&self) -> String {
        match self.is_secret {
            true => "the MQTT broker".to_owned(),
            false => format!("the MQTT broker at {}:{}", self.host, self.port),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.host, self.port, self.is_tls, &self.login, self.local.is_some())
            == (&other.host, other.port, other.is_tls, &other.login, other.local.is_some())
    }

    /// Sixteen digits that are the same at each run of a gateway, and outlast a new password.
    ///
    /// All else counts, since two connections with one client id would evict each other for ever.
    pub fn fingerprint(&self, gateway: &str) -> String {
        let Login { user, ca, cert, client_id, version, .. } = &self.login;
        let texts = [user, ca, cert, client_id].map(|text| text.as_deref().unwrap_or_default());
        let version = version.map_or(0, |version| 4 + version as u8);
        let all =
            format!("{gateway}\0{}\0{}\0{version}\0{}", self.host, self.port, texts.join("\0"));
        Blob::new(all).digest().to_string().chars().take(16).collect()
    }
}
