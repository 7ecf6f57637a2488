//! Mail, through a relay.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Attachment, Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{
    AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters,
};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::ClientId;
use reqwest::Url;
use tokio::net::lookup_host;
use tokio::time::timeout;
use transom_sdk::{Call, CallError, Error, Host, OptionError, Options, Service, Template};
use transom_sdk::{Text, Value, excerpt};

use crate::message::{self, Message};

/// Within an action's timeout, so that a mail that never left is known not to have.
const GREETING_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    /// From the first byte.
    Always,
    /// By STARTTLS.
    Upgrade,
    Off,
}

pub struct Sender {
    host: String,
    port: u16,
    label: String,
    tls: Tls,
    ca: Option<Certificate>,
    login: Option<(Text, Text)>,
    hostname: Option<String>,
    from: Mailbox,
    to: Option<Template>,
    subject: Option<Text>,
    largest_photo: usize,
}

impl Sender {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let (host, port, usual) = options.required_with("url", "smtp://mail.example:587", relay)?;
        let is_off = options.boolean("tls")? == Some(false);
        let login = match (options.text("user")?, options.text("password")?) {
            (Some(_), None) => return Err(options.missing("password", "…")),
            (None, Some(_)) => return Err(options.missing("user", "…")),
            (user, password) => user.zip(password),
        };
        if is_off && (login.is_some() || usual == Tls::Always) {
            return Err(OptionError::invalid("tls", "a password, or smtps://, needs it"));
        }
        Ok(Self {
            label: if options.is_secret("url") {
                "the mail relay".into()
            } else {
                format!("{host}:{port}")
            },
            host,
            port,
            tls: if is_off { Tls::Off } else { usual },
            ca: options.parsed_with("ca", |pem| Certificate::from_pem(pem.as_bytes()))?,
            login,
            hostname: options.parsed_with("hostname", hostname)?,
            from: options.required("from", "alarms@example.org")?,
            to: options.parsed_with("to", |text| Template::parse(text, &["number", "digits"]))?,
            subject: options.text("subject")?,
            largest_photo: message::largest_photo(options, 280_000)?,
        })
    }

    fn mail(&self, message: &Message, id: &str) -> Result<lettre::Message, Error> {
        let digits: String = message.number.chars().filter(char::is_ascii_digit).collect();
        let values = [message.number.as_str().into(), digits.into()];
        let to = self
            .to
            .as_ref()
            .map_or(message.number.clone(), |to| to.render(&values, String::push_str));
        let to = to.parse().map_err(|_| {
            let hint = if self.to.is_none() {
                "; for phone numbers add to = '{digits}@GATEWAY'"
            } else {
                ""
            };
            Error::new(format!("`{}` makes no mail address{hint}", excerpt(&message.number)))
        })?;
        let body = message.body.clone().unwrap_or_default();
        let first_line = body.chars().take_while(|c| !c.is_control()).take(70).collect();
        let head = lettre::Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, to))
            .subject(self.subject.as_ref().map_or(first_line, Text::to_string))
            .message_id(Some(id.to_owned()));
        let text = SinglePart::plain(body);
        let Some(photo) = &message.photo else { return head.singlepart(text).map_err(Error::new) };
        let kind = ContentType::parse(photo.media_type()).map_err(Error::new)?;
        let content = photo.content().map(|content| content.to_vec()).unwrap_or_default();
        let attachment = Attachment::new(message.file_name().to_owned()).body(content, kind);
        head.multipart(MultiPart::mixed().singlepart(text).singlepart(attachment))
            .map_err(Error::new)
    }

    fn tls_parameters(&self) -> Result<TlsParameters, smtp::Error> {
        let builder = TlsParameters::builder(self.host.clone());
        match self.ca.clone() {
            Some(ca) => builder
                .certificate_store(CertificateStore::None)
                .add_root_certificate(ca)
                .build_rustls(),
            None => builder.build_rustls(),
        }
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, CallError> {
        let unreachable = |why: &dyn Display| {
            CallError::Unreachable(Error::new(format!("{}: {why}", self.label)))
        };
        let try_each = async {
            let addresses = lookup_host((self.host.as_str(), self.port)).await;
            let mut outcome = Err(unreachable(&"it has no address"));
            for address in addresses.map_err(|why| unreachable(&why))? {
                outcome = match self.name_towards(address) {
                    Ok(name) => (self.greet(address, &name).await)
                        .map_err(|why| self.failure(&why, CallError::Unreachable)),
                    Err(why) => Err(unreachable(&why)),
                };
                if !matches!(outcome, Err(CallError::Unreachable(_))) {
                    break;
                }
            }
            outcome
        };
        timeout(GREETING_TIMEOUT, try_each).await.map_err(|_| unreachable(&"it did not answer"))?
    }

    /// What to greet a relay as: the option `hostname`, or our address on the way to it (RFC 5321,
    /// section 4.1.4). Relays turn away a client from elsewhere that calls itself localhost.
    fn name_towards(&self, relay: SocketAddr) -> io::Result<ClientId> {
        if let Some(name) = &self.hostname {
            return Ok(ClientId::Domain(name.clone()));
        }
        // Connecting a UDP socket picks the route, and sends nothing.
        let any: IpAddr = if relay.is_ipv4() { [0; 4].into() } else { [0_u8; 16].into() };
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(relay)?;
        Ok(match socket.local_addr()?.ip() {
            IpAddr::V4(own) => ClientId::Ipv4(own),
            IpAddr::V6(own) => ClientId::Ipv6(own),
        })
    }

    async fn greet(
        &self,
        address: SocketAddr,
        name: &ClientId,
    ) -> Result<AsyncSmtpConnection, smtp::Error> {
        let tls = (self.tls == Tls::Always).then(|| self.tls_parameters()).transpose()?;
        let mut relay = AsyncSmtpConnection::connect_tokio1(address, None, name, tls, None).await?;
        if self.tls == Tls::Upgrade {
            relay.starttls(self.tls_parameters()?, name).await?;
        }
        Ok(relay)
    }

    /// Goes as far as it can without sending the mail.
    async fn prepare(
        &self,
        relay: &mut AsyncSmtpConnection,
        mail: &lettre::Message,
    ) -> Result<(), smtp::Error> {
        if let Some((user, password)) = &self.login {
            relay
                .auth(DEFAULT_MECHANISMS, &Credentials::new(user.to_string(), password.to_string()))
                .await?;
        }
        relay.command(Mail::new(mail.envelope().from().cloned(), Vec::new())).await?;
        for recipient in mail.envelope().to() {
            relay.command(Rcpt::new(recipient.clone(), Vec::new())).await?;
        }
        relay.command(Data).await.map(drop)
    }

    /// Any 4xx or 5xx means that the mail was not taken. The relay's words may quote the login.
    fn failure(&self, error: &smtp::Error, otherwise: fn(Error) -> CallError) -> CallError {
        let mut words = error.to_string();
        for secret in self
            .login
            .iter()
            .flat_map(|(user, password)| [user, password])
            .filter(|it| !it.is_empty())
        {
            words = words.replace(secret.as_str(), "…");
        }
        let words: String = words.chars().filter(|c| !c.is_control()).take(240).collect();
        let outcome = if error.status().is_some() { CallError::Refused } else { otherwise };
        outcome(Error::new(format!("{}: {words}", self.label)))
    }
}

#[transom_sdk::async_trait]
impl Service for Sender {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let message = Message::of(call, self.largest_photo).await.map_err(CallError::Refused)?;
        let id = format!("<{}@{}>", message::reference(call), self.from.email.domain());
        let mail = self.mail(&message, &id).map_err(CallError::Refused)?;
        let mut relay = self.connect().await?;
        self.prepare(&mut relay, &mail)
            .await
            .map_err(|why| self.failure(&why, CallError::Unreachable))?;
        relay
            .message(&mail.formatted())
            .await
            .map_err(|why| self.failure(&why, CallError::Lost))?;
        _ = timeout(Duration::from_millis(250), relay.quit()).await;
        Ok(message::accepted(call, Some(&id)))
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        _ = self.connect().await.map_err(Error::new)?.quit().await;
        Ok(())
    }

    fn address(&self) -> String {
        self.label.clone()
    }
}

fn relay(text: &str) -> Result<(String, u16, Tls), &'static str> {
    const EXPECTED: &str = "expected smtp://HOST[:PORT] or smtps://HOST[:PORT], with no login";
    let url = Url::parse(text.trim()).map_err(|_| EXPECTED)?;
    let (usual_port, tls) = match (url.scheme(), url.username()) {
        ("smtp", "") => (587, Tls::Upgrade),
        ("smtps", "") => (465, Tls::Always),
        _ => return Err(EXPECTED),
    };
    let host = url.host_str().ok_or(EXPECTED)?.trim_matches(['[', ']']).to_owned();
    Ok((host, url.port().unwrap_or(usual_port), tls))
}

fn hostname(text: &str) -> Result<String, &'static str> {
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    let name = (is_name && !text.is_empty()).then(|| text.into());
    name.ok_or("expected a host's name, such as 'gateway.example.org'")
}
