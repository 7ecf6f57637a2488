//! Sends one request, once, and says exactly what became of it.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Certificate, RequestBuilder, Response};
use transom_sdk::plain::Method;
use transom_sdk::{Body, CallError, Error, OptionError, Options, Text, excerpt};
use transom_web::{explain, parse_url};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How soon TCP asks after a silent peer, which is how a dead event stream is noticed.
const KEEPALIVE: Duration = Duration::from_secs(5);

enum Login {
    Basic(Text, Option<Text>),
    Bearer(Text),
}

pub struct Client {
    login: Option<Login>,
    ca: Option<Vec<Certificate>>,
    is_for_devices: bool,
    /// Whether any certificate from `ca` will do, whatever host it names.
    takes_any_name: bool,
    is_url_secret: bool,
    /// Whether a peer's words can be shown, with no secret for them to repeat.
    may_quote: bool,
    // Made on first use. Plain HTTP has its own, which needs no CA bundle.
    plain: OnceLock<Result<reqwest::Client, Error>>,
    secure: OnceLock<Result<reqwest::Client, Error>>,
}

impl Client {
    /// A connection per request: on a kept one that a device has closed, an action's fate is unknown.
    pub fn for_devices(options: &mut Options) -> Result<Self, OptionError> {
        Ok(Self { is_for_devices: true, ..Self::for_webhooks(options)? })
    }

    /// A discovered device is known only by an address that DHCP gave it, which no certificate names.
    pub fn for_discovered_devices(options: &mut Options) -> Result<Self, OptionError> {
        let client = Self::for_devices(options)?;
        Ok(Self { takes_any_name: client.ca.is_some(), ..client })
    }

    pub fn for_webhooks(options: &mut Options) -> Result<Self, OptionError> {
        let login = login(options)?;
        let ca = transom_web::authorities(options)?;
        Ok(Self {
            may_quote: login.is_none() && !options.has_secrets(),
            login,
            ca,
            is_for_devices: false,
            takes_any_name: false,
            is_url_secret: options.is_secret("url"),
            plain: OnceLock::new(),
            secure: OnceLock::new(),
        })
    }

    /// Takes note of the URL that it will call, whose user and password are secrets too.
    pub fn calling(self, url: &Url) -> Self {
        Self { may_quote: self.may_quote && url.password().is_none(), ..self }
    }

    /// What messages call the peer.
    pub fn label(&self, url: &Url) -> String {
        transom_web::label(url, self.is_url_secret)
    }

    pub fn request(
        &self,
        method: Method,
        url: &Url,
        body: Option<Body>,
    ) -> Result<RequestBuilder, CallError> {
        let method = match method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        let request = self.transport(url)?.request(method, url.clone());
        let request = match &self.login {
            Some(Login::Basic(user, password)) => request.basic_auth(user, password.as_ref()),
            Some(Login::Bearer(token)) => request.bearer_auth(token),
            None => request,
        };
        Ok(match body {
            Some(body) => request.header(CONTENT_TYPE, &*body.media_type).body(body.content),
            None => request,
        })
    }

    /// Any answer is a sign of life. It carries no login, as the peer may not have been admitted.
    pub async fn ping(&self, url: &Url) -> Result<(), CallError> {
        let root = parse_url(&url.origin().ascii_serialization()).map_err(CallError::Refused)?;
        self.send(self.transport(url)?.request(reqwest::Method::OPTIONS, root), url).await.map(drop)
    }

    pub async fn send(&self, request: RequestBuilder, url: &Url) -> Result<Response, CallError> {
        transom_web::send(request, &self.label(url)).await
    }

    pub async fn body(&self, response: Response) -> Result<Bytes, CallError> {
        let peer = self.label(response.url());
        transom_web::body(response, &peer).await
    }

    pub async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Error> {
        let peer = self.label(response.url());
        transom_web::chunk(response, &peer).await
    }

    /// The status of an answer that is not a success, with the start of its body.
    pub async fn complaint(&self, mut response: Response) -> Error {
        let words = if self.may_quote { response.chunk().await.ok().flatten() } else { None };
        let words = words.map(|words| format!(": {}", excerpt(words.trim_ascii())));
        let (peer, status) = (self.label(response.url()), response.status());
        Error::new(format!("{peer} answered {status}{}", words.unwrap_or_default()))
    }

    fn transport(&self, url: &Url) -> Result<&reqwest::Client, CallError> {
        let is_secure = url.scheme() == "https";
        let client = if is_secure { &self.secure } else { &self.plain }.get_or_init(|| {
            self.build(is_secure)
                .map_err(|why| explain("cannot set up TLS for", &self.label(url), &why))
        });
        client.as_ref().map_err(|why| CallError::Unreachable(why.clone()))
    }

    fn build(&self, is_secure: bool) -> reqwest::Result<reqwest::Client> {
        let mut builder = transom_web::client(CONNECT_TIMEOUT)
            .user_agent(concat!("transom/", env!("CARGO_PKG_VERSION")))
            // Small devices often match header names letter for letter.
            .http1_title_case_headers()
            .tcp_keepalive(KEEPALIVE)
            .tcp_keepalive_interval(KEEPALIVE)
            .pool_max_idle_per_host(if self.is_for_devices { 0 } else { 1 });
        if self.is_for_devices || !is_secure {
            builder = builder.no_proxy();
        }
        if self.ca.is_some() || !is_secure {
            builder = builder.tls_certs_only(self.ca.clone().unwrap_or_default());
        }
        builder.tls_danger_accept_invalid_hostnames(self.takes_any_name && is_secure).build()
    }
}

fn login(options: &mut Options) -> Result<Option<Login>, OptionError> {
    let token = options.parsed_with("token", |token| {
        let is_valid = HeaderValue::from_str(token.trim()).is_ok();
        is_valid.then(|| token.trim().into()).ok_or("it has a character that no header can carry")
    })?;
    match (options.text("user")?, options.text("password")?, token) {
        (None, Some(_), _) => Err(options.missing("user", "…")),
        (Some(_), ..) if options.has("token") => {
            Err(OptionError::invalid("token", "give either a token or a user, not both"))
        }
        (Some(user), password, _) => Ok(Some(Login::Basic(user, password))),
        (None, None, token) => Ok(token.map(Login::Bearer)),
    }
}
