//! The adapters that do the talking, and the options that are passed on to them.

use std::sync::Arc;

use transom_sdk::{Adapter, Error, Interface, OptionError, Options, Service, Setting, Text};
use transom_sdk::{Value, Zone};
use url::{Position, form_urlencoded};

use crate::description::Form;
use crate::home::Home;
use crate::security::{Account, Login, Means, TokenPlace};

const ACCOUNT: &[&str] = &["user", "password"];
const TOKEN: &[&str] = &["token"];
const TLS: &[&str] = &["ca"];
const DTLS: &[&str] = &["psk_identity", "psk", "psk_hex"];

pub struct Protocols {
    pub http: Box<dyn Adapter>,
    pub coap: Box<dyn Adapter>,
}

/// What one of a transport's services is made for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// The scheme, host and port.
    pub origin: String,
    login: Login,
    headers: Vec<(String, String)>,
    sends_cbor: bool,
}

impl Endpoint {
    fn new(origin: String, login: Login) -> Self {
        Self { origin, login, headers: Vec::new(), sends_cbor: false }
    }

    pub fn is_coap(&self) -> bool {
        self.origin.starts_with("coap")
    }

    pub fn is_dtls(&self) -> bool {
        self.origin.starts_with("coaps:")
    }
}

/// The options of one statement, by name.
pub type Given = Vec<(Text, Setting)>;

pub fn plain(name: impl Into<Text>, value: &str) -> (Text, Setting) {
    (name.into(), Setting::Plain(value.into()))
}

pub struct Transports {
    protocols: Arc<Protocols>,
    credentials: Given,
    zone: Zone,
}

impl Transports {
    pub fn without_options(protocols: Arc<Protocols>) -> Self {
        Self { protocols, credentials: Vec::new(), zone: Zone::UTC }
    }

    /// Reads the credentials, and has the transports check them.
    pub fn new(protocols: Arc<Protocols>, options: &mut Options) -> Result<Self, OptionError> {
        let mut credentials = Vec::new();
        for &name in [ACCOUNT, TOKEN, TLS, DTLS].concat().iter() {
            let setting = options.text(name)?.map(|text| match options.is_secret(name) {
                true if text.is_empty() => Setting::Unread,
                true => Setting::Secret(text),
                false => Setting::Plain(text.into()),
            });
            credentials.extend(setting.map(|setting| (name.into(), setting)));
        }
        let transports = Self { protocols, credentials, zone: options.zone().clone() };
        let has_key = DTLS.iter().any(|name| transports.has(name));
        for (origin, account, token) in [
            ("https://thing", Some(Account::Basic), None),
            ("https://thing", None, Some(TokenPlace::Bearer)),
            (if has_key { "coaps://thing" } else { "coap://thing" }, None, None),
        ] {
            let endpoint = Endpoint::new(origin.into(), Login { account, token });
            let nothing = Interface::new("thing", Vec::new(), Vec::new());
            transports.service(&endpoint, false, &nothing, Vec::new())?;
        }
        Ok(transports)
    }

    /// Where a form leads, if its security and its media types can be met.
    pub fn endpoint(&self, origin: String, form: Form) -> Result<Endpoint, String> {
        let protocol = origin.split(':').next().unwrap_or_default();
        let (is_coap, sends_cbor) =
            (protocol.starts_with("coap"), form.request_type().ends_with("cbor"));
        let is_special = |media: &str| media.ends_with("cbor") || media.contains("/senml");
        if !is_coap && (sends_cbor || is_special(form.response_type())) {
            return Err("CBOR and SenML are spoken only over CoAP".into());
        }
        let login = Login::for_form(form, &Means { has: &|option| self.has(option), protocol })?;
        let headers = form.headers().map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Endpoint { origin, login, headers, sends_cbor })
    }

    /// A service that has [`Home::fetch`], and whose ping and presence are the Thing's.
    pub fn reader(&self, home: &Home) -> Result<Arc<dyn Service>, Error> {
        let origin = home.origin(&home.url).map_err(Error::new)?;
        let login = home.is_declared().then(|| Login::auto(&|option| self.has(option)));
        let endpoint = Endpoint::new(origin, login.unwrap_or_default());
        let given = vec![
            plain("td.method", "GET"),
            plain("td.path", &home.url[Position::BeforePath..Position::AfterQuery]),
            plain("td.td.path", "$"),
        ];
        let interface = Interface::new("thing", vec![Home::fetch()], Vec::new());
        self.service(&endpoint, home.is_secret, &interface, given).map_err(Error::new)
    }

    pub fn service(
        &self,
        endpoint: &Endpoint,
        is_secret: bool,
        interface: &Interface,
        mut given: Given,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let query = self.token_query(endpoint);
        let url = [&endpoint.origin, query.as_deref().unwrap_or_default()].concat();
        given.push(match is_secret || query.is_some() {
            true => ("url".into(), Setting::Secret(url.into())),
            false => plain("url", &url),
        });
        let adapter = if endpoint.is_coap() {
            // A Thing's URL is all that its form says, so no key is added to the query.
            given.push(plain("send_key", "false"));
            given.extend(endpoint.sends_cbor.then(|| plain("encoding", "cbor")));
            given.extend(self.passed(DTLS).filter(|_| endpoint.is_dtls()));
            &self.protocols.coap
        } else {
            given.extend(self.http_options(endpoint));
            &self.protocols.http
        };
        let mut options = Options::new(given, self.zone.clone());
        let service = adapter.service(interface, &mut options)?;
        options.finish().map(|()| service)
    }

    fn http_options(&self, Endpoint { login, headers, .. }: &Endpoint) -> Given {
        let header = |name: &str| Text::from(Options::key("header", name));
        let mut given: Given = headers.iter().map(|(name, it)| plain(header(name), it)).collect();
        given.extend(self.passed(TLS));
        given.extend(self.passed(ACCOUNT).filter(|_| login.account.is_some()));
        given
            .extend((login.account == Some(Account::Digest)).then(|| plain("preemptive", "false")));
        let secret = |name, value: String| (header(name), Setting::Secret(value.into()));
        match (&login.token, self.token()) {
            (Some(TokenPlace::Bearer), _) => given.extend(self.passed(TOKEN)),
            (Some(TokenPlace::Header(name)), Some(token)) => given.push(secret(name, token.into())),
            (Some(TokenPlace::Cookie(name)), Some(token)) => {
                given.push(secret("Cookie", format!("{name}={token}")));
            }
            _ => {}
        }
        given
    }

    /// What follows the origin of an endpoint that takes its token in the URL.
    fn token_query(&self, endpoint: &Endpoint) -> Option<String> {
        let Some(TokenPlace::Query(name)) = &endpoint.login.token else { return None };
        let mut query = form_urlencoded::Serializer::new(String::new());
        Some(format!("/?{}", query.append_pair(name, self.token()?).finish()))
    }

    fn token(&self) -> Option<&str> {
        match &self.credentials.iter().find(|(name, _)| name.as_str() == "token")?.1 {
            Setting::Secret(token) | Setting::Plain(Value::Text(token)) => Some(token.trim()),
            _ => None,
        }
    }

    /// Those of these options that were given.
    fn passed(&self, names: &[&str]) -> impl Iterator<Item = (Text, Setting)> {
        self.credentials.iter().filter(|(name, _)| names.contains(&name.as_str())).cloned()
    }

    fn has(&self, option: &str) -> bool {
        self.credentials.iter().any(|(name, _)| name.as_str() == option)
    }
}
