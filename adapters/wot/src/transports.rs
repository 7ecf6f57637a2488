//! The adapters that do the talking, and the options that are passed on to them.

use std::sync::Arc;

use transom_sdk::{Adapter, Error, Interface, OptionError, Options, Service, Setting, Text, Zone};
use url::Position;

use crate::description::Form;
use crate::home::Home;

const LOGIN: &[&str] = &["user", "password", "token"];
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
    logs_in: bool,
    sends_cbor: bool,
}

impl Endpoint {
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
        for &name in [LOGIN, TLS, DTLS].concat().iter() {
            let setting = options.text(name)?.map(|text| match options.is_secret(name) {
                true if text.is_empty() => Setting::Unread,
                true => Setting::Secret(text),
                false => Setting::Plain(text.into()),
            });
            credentials.extend(setting.map(|setting| (name.into(), setting)));
        }
        let transports = Self { protocols, credentials, zone: options.zone().clone() };
        let has_key = DTLS.iter().any(|name| transports.has(name));
        for origin in ["https://thing", if has_key { "coaps://thing" } else { "coap://thing" }] {
            let endpoint = Endpoint { origin: origin.into(), logs_in: true, sends_cbor: false };
            let nothing = Interface::new("thing", Vec::new(), Vec::new());
            transports.service(&endpoint, false, &nothing, Vec::new())?;
        }
        Ok(transports)
    }

    /// Where a form leads, if its security and its media types can be met.
    pub fn endpoint(&self, origin: String, form: Form) -> Result<Endpoint, String> {
        let sends_cbor = form.request_type().ends_with("cbor");
        let mut endpoint = Endpoint { origin, logs_in: false, sends_cbor };
        let is_special = |media: &str| media.ends_with("cbor") || media.contains("/senml");
        if !endpoint.is_coap() && (sends_cbor || is_special(form.response_type())) {
            return Err("CBOR and SenML are spoken only over CoAP".into());
        }
        for scheme in form.schemes().chain(endpoint.is_dtls().then_some("psk")) {
            let needed = match scheme {
                "nosec" => continue,
                "auto" => None,
                "basic" if !endpoint.is_coap() => Some("user"),
                "bearer" if !endpoint.is_coap() => Some("token"),
                "psk" if endpoint.is_dtls() => Some("psk_identity"),
                other => return Err(format!("the security scheme `{other}` is not supported")),
            };
            if let Some(option) = needed.filter(|option| !self.has(option)) {
                return Err(format!(
                    "its security scheme is `{scheme}`: give the option `{option}`"
                ));
            }
            endpoint.logs_in = true;
        }
        Ok(endpoint)
    }

    /// A service that has [`Home::fetch`], and whose ping and presence are the Thing's.
    pub fn reader(&self, home: &Home) -> Result<Arc<dyn Service>, Error> {
        let origin = home.origin(&home.url).map_err(Error::new)?;
        let endpoint = Endpoint { origin, logs_in: home.is_declared(), sends_cbor: false };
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
        let origin = endpoint.origin.as_str();
        given.push(match is_secret {
            true => ("url".into(), Setting::Secret(origin.into())),
            false => plain("url", origin),
        });
        let (adapter, passed) = if endpoint.is_coap() {
            // A Thing's URL is all that its form says, so no key is added to the query.
            given.push(plain("send_key", "false"));
            given.extend(endpoint.sends_cbor.then(|| plain("encoding", "cbor")));
            (&self.protocols.coap, if endpoint.is_dtls() { DTLS.to_vec() } else { Vec::new() })
        } else {
            (&self.protocols.http, [TLS, if endpoint.logs_in { LOGIN } else { &[] }].concat())
        };
        let is_passed = |(name, _): &&(Text, Setting)| passed.contains(&name.as_str());
        given.extend(self.credentials.iter().filter(is_passed).cloned());
        let mut options = Options::new(given, self.zone.clone());
        let service = adapter.service(interface, &mut options)?;
        options.finish().map(|()| service)
    }

    fn has(&self, option: &str) -> bool {
        self.credentials.iter().any(|(name, _)| name.as_str() == option)
    }
}
