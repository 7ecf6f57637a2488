//! Where the server is, how it is reached, and what its errors mean.

use std::error::Error as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{Error, OptionError, Options, SinkError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a link may be silent before it counts as cut.
const LINK_TIMEOUT: Duration = Duration::from_secs(10);
/// The classes of SQLSTATE that a row brings about: its values, a constraint, a view's check, a
/// limit such as that of an index, and an exception in a trigger.
const FAULTS_OF_ROWS: [&str; 5] = ["22", "23", "44", "54", "P0"];

pub struct Server {
    config: Config,
    /// With none, the system's are trusted.
    authorities: Option<Vec<CertificateDer<'static>>>,
    /// Whether its answer to a login, which may name the user and the database, can be shown.
    may_quote: bool,
}

/// Dropping this closes its socket, and the server rolls back what was not committed.
pub struct Connection {
    pub client: Client,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Reads the options `url`, `user`, `password` and `ca`.
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let authorities = options.parsed_with("ca", |pem| {
            let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
            let all = all.ok().filter(|all| !all.is_empty());
            all.ok_or("expected a PEM certificate, as file('ca.pem') gives")
        })?;
        let (user, password) = (options.text("user")?, options.text("password")?);
        let is_secret = options.is_secret("url");
        let example = "postgres://transom@db.example.org/building";
        let mut config = options.required_with("url", example, |url| parse(url, is_secret))?;
        if let Some(user) = user {
            config.user(user.as_str());
        }
        if let Some(password) = password {
            config.password(password.as_str());
        }
        let mode = match config.get_ssl_mode() {
            SslMode::Disable if options.has("ca") => {
                return Err(OptionError::invalid("ca", "the URL turns TLS off"));
            }
            _ if options.has("ca") => SslMode::Require,
            // A server's own default certificate names no address, and nobody can listen in there.
            SslMode::Prefer if is_local(&config) => SslMode::Disable,
            mode => mode,
        };
        config.ssl_mode(mode).tcp_user_timeout(LINK_TIMEOUT);
        config.keepalives_idle(LINK_TIMEOUT).keepalives_interval(LINK_TIMEOUT);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("transom");
        }
        Ok(Self { config, authorities, may_quote: !is_secret && !options.is_secret("user") })
    }

    pub async fn connect(&self) -> Result<Connection, Error> {
        let connected = self.config.connect(self.tls().await?).await;
        let (client, socket) = connected.map_err(|why| {
            Error::new(format!("cannot connect to PostgreSQL: {}", self.why_not(&why)))
        })?;
        // Whatever ends the task also fails the client's requests.
        let task = tokio::spawn(async move { _ = socket.await });
        Ok(Connection { client, _task: AbortOnDropHandle::new(task) })
    }

    async fn tls(&self) -> Result<MakeRustlsConnect, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(authorities) => authorities.clone(),
            None if self.config.get_ssl_mode() == SslMode::Disable => Vec::new(),
            None => {
                let loading = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs);
                loading.await.map_err(Error::new)?.certs
            }
        });
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().map_err(Error::new)?;
        Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
    }

    fn why_not(&self, error: &tokio_postgres::Error) -> String {
        let words = describe(error);
        match error.code() {
            None if words.contains("certificate") => {
                let words = if self.may_quote {
                    &words
                } else {
                    "its certificate is not trusted for this host"
                };
                format!("{words}; give its authority as `ca`, or end the URL with ?sslmode=disable")
            }
            Some(code) if !self.may_quote => match *code {
                SqlState::INVALID_PASSWORD => "the user or the password is wrong".into(),
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
                    "there is no such user, or pg_hba.conf does not let it in from here".into()
                }
                SqlState::INVALID_CATALOG_NAME => "there is no such database".into(),
                SqlState::CANNOT_CONNECT_NOW => "it is starting or stopping".into(),
                SqlState::TOO_MANY_CONNECTIONS => "it has too many connections".into(),
                _ => format!("it answered with the SQLSTATE {}", code.code()),
            },
            _ => words,
        }
    }
}

fn parse(url: &str, is_secret: bool) -> Result<Config, String> {
    // Every certificate is verified in full, so these modes are one.
    let url = ["sslmode=verify-full", "sslmode=verify-ca"]
        .iter()
        .fold(url.trim().to_owned(), |url, mode| url.replace(mode, "sslmode=require"));
    let expected = "expected a URL such as 'postgres://user@host:5432/database'";
    // Keywords allow spellings in which a password that is typed would not be known for one.
    if !is_secret && !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(expected.into());
    }
    let config: Config = url.parse().map_err(|why| describe(&why))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(expected.into());
    }
    // A socket logs in as the gateway's own user, and only a rules file can use env() or file().
    if !is_secret && config.get_hosts().iter().any(|host| !matches!(host, Host::Tcp(_))) {
        return Err("a URL that names a Unix socket must come from env() or file()".into());
    }
    Ok(config)
}

fn is_local(config: &Config) -> bool {
    let is_here = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        _ => true,
    };
    config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// The server's own words, or else what went wrong on the way to it.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(answer), _) => answer.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// What an error in writing rows means for them. A full disk, a lock or a missing right can pass.
pub fn verdict(error: &tokio_postgres::Error) -> SinkError {
    let why = Error::new(format!("PostgreSQL: {}", describe(error)));
    let is_of_row = |code: &SqlState| FAULTS_OF_ROWS.iter().any(|it| code.code().starts_with(it));
    if error.code().is_some_and(is_of_row) { SinkError::Refused(why) } else { SinkError::Away(why) }
}
