//! Sends one request, once, and says exactly what became of it.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, DATE, HeaderMap, HeaderName, HeaderValue,
    RETRY_AFTER,
};
use reqwest::{Certificate, RequestBuilder, Response};
use transom_sdk::plain::{Check, Method};
use transom_sdk::{Body, CallError, Error, OptionError, Options, SinkError, excerpt};
use transom_web::{Authenticator, Login, explain, parse_url, without_login};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How soon TCP asks after a silent peer, which is how a dead event stream is noticed.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// The headers that say how a request travels, which are the client's own business.
const FRAMING: [&str; 4] = ["connection", "content-length", "transfer-encoding", "upgrade"];

pub struct Client {
    login: Option<Login>,
    /// Made for the first request, whose URL says what kind of server it is.
    authenticator: OnceLock<Authenticator>,
    /// The option `preemptive`: whether a password goes as Basic before the server has asked.
    is_preemptive: Option<bool>,
    /// The user's own, and any bearer token.
    headers: HeaderMap,
    ca: Option<Vec<Certificate>>,
    is_for_devices: bool,
    /// Whether any certificate from `ca` will do, whatever host it names.
    takes_any_name: bool,
    is_url_secret: bool,
    /// Whether a peer's words can be shown, with no secret for them to repeat.
    may_quote: bool,
    /// The peer's phrases that are shown even if its words cannot be.
    known_phrases: &'static [&'static str],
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
        Self::for_service(options, "Bearer", &[])
    }

    /// For a service whose tokens go by this `scheme`, and whose answers have these phrases.
    pub fn for_service(
        options: &mut Options,
        scheme: &str,
        known_phrases: &'static [&'static str],
    ) -> Result<Self, OptionError> {
        let (login, headers) = (Login::from_options(options)?, headers(options, scheme)?);
        let has_token = headers.contains_key(AUTHORIZATION);
        if login.is_some() && (has_token || options.has("token")) {
            return Err(OptionError::invalid("user", "give either a token or a user, not both"));
        }
        let client = Self {
            login: None,
            authenticator: OnceLock::new(),
            is_preemptive: options.boolean("preemptive")?,
            headers,
            ca: transom_web::authorities(options)?,
            is_for_devices: false,
            takes_any_name: false,
            is_url_secret: options.is_secret("url"),
            may_quote: !has_token && !options.has_secrets(),
            known_phrases,
            plain: OnceLock::new(),
            secure: OnceLock::new(),
        };
        Ok(client.logging_in(login))
    }

    /// Takes note of the URL that it will call, which may have a user and a password.
    pub fn calling(self, url: &Url) -> Self {
        let has_login = self.login.is_some() || self.headers.contains_key(AUTHORIZATION);
        self.logging_in(Login::in_url(url).filter(|_| !has_login))
    }

    fn logging_in(self, login: Option<Login>) -> Self {
        let Some(login) = login else { return self };
        Self { login: Some(login), may_quote: false, ..self }
    }

    /// A device may want Digest, to keep its password off the network. Web services, which are
    /// webhooks or have a name and TLS, often never ask.
    fn authenticator(&self, url: &Url) -> Option<&Authenticator> {
        let login = self.login.as_ref()?;
        let is_device = self.is_for_devices && (url.scheme() == "http" || url.domain().is_none());
        Some(self.authenticator.get_or_init(|| match self.is_preemptive {
            None if is_device => Authenticator::on_refusal(login.clone()),
            None | Some(true) => Authenticator::preemptive(login.clone()),
            Some(false) => Authenticator::on_challenge(login.clone()),
        }))
    }

    /// What messages call the peer.
    pub fn label(&self, url: &Url) -> String {
        transom_web::label(url, self.is_url_secret)
    }

    /// Sends a request, to which `finish` may add. Only a challenge to log in makes it go again.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Body>,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, CallError> {
        let method = match method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        let request = || {
            let mut request = self.transport(url)?.request(method.clone(), without_login(url));
            if let Some(Body { media_type, content, .. }) = body {
                request = request.header(CONTENT_TYPE, media_type.as_str()).body(content.clone());
            }
            // Some servers answer 411 to a POST with no length, and an empty body gets none.
            if method != reqwest::Method::GET && body.is_none_or(|it| it.content.is_empty()) {
                request = request.header(CONTENT_LENGTH, 0);
            }
            Ok(finish(request).headers(self.headers.clone()))
        };
        match self.authenticator(url) {
            Some(authenticator) => authenticator.send(request, &self.label(url)).await,
            None => transom_web::send(request()?, &self.label(url)).await,
        }
    }

    /// Any answer is a sign of life. It carries no login, as the peer may not have been admitted.
    pub async fn ping(&self, url: &Url) -> Result<(), CallError> {
        let root = parse_url(&url.origin().ascii_serialization()).map_err(CallError::Refused)?;
        let request = self.transport(url)?.request(reqwest::Method::OPTIONS, root);
        transom_web::send(request, &self.label(url)).await.map(drop)
    }

    pub async fn body(&self, response: Response) -> Result<Bytes, CallError> {
        let peer = self.label(response.url());
        transom_web::body(response, &peer).await
    }

    /// The body of a success, if it passes `check`.
    pub async fn checked_body(
        &self,
        response: Response,
        check: &Check,
    ) -> Result<Bytes, CallError> {
        let summary = self.summary(&response);
        let body = self.body(response).await?;
        let explain = |why| Error::new(format!("{summary}, but {why}{}", self.quote(&body)));
        match check.judge(&body) {
            Ok(()) => Ok(body),
            Err(CallError::Refused(why)) => Err(CallError::Refused(explain(why))),
            Err(other) => Err(CallError::Unclear(explain(Error::new(other)))),
        }
    }

    pub async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Error> {
        let peer = self.label(response.url());
        transom_web::chunk(response, &peer).await
    }

    /// The status of an answer that is not a success, with the start of its body.
    pub async fn complaint(&self, mut response: Response) -> Error {
        let is_read = self.may_quote || !self.known_phrases.is_empty();
        let words = if is_read { response.chunk().await.ok().flatten() } else { None };
        Error::new(self.summary(&response) + &self.quote(&words.unwrap_or_default()))
    }

    /// What an answer that is not a success means for a sink's rows.
    pub async fn sink_error(&self, response: Response) -> SinkError {
        let (status, pause) = (response.status().as_u16(), retry_after(&response));
        let why = self.complaint(response).await;
        match (status, pause) {
            (_, Some(pause)) => SinkError::Busy(why, pause),
            (401 | 407 | 425 | 429 | 503, _) => SinkError::Away(why),
            (400 | 409 | 413 | 414 | 422 | 431, _) => SinkError::Refused(why),
            // A 404 may be a server that is being deployed, or a room that it does not know.
            _ => SinkError::Failed(why),
        }
    }

    fn summary(&self, response: &Response) -> String {
        format!("{} answered {}", self.label(response.url()), response.status())
    }

    /// The end of a message about a body.
    fn quote(&self, body: &[u8]) -> String {
        match body.trim_ascii() {
            words @ [_, ..] if self.may_quote => format!(": {}", excerpt(words)),
            words => {
                let words = String::from_utf8_lossy(words);
                let known = self.known_phrases.iter().find(|phrase| words.contains(**phrase));
                known.map(|phrase| format!(": {phrase}")).unwrap_or_default()
            }
        }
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

/// What a request that got no answer means for a sink's rows.
pub fn unanswered(why: CallError) -> SinkError {
    match why {
        CallError::Refused(why) => SinkError::Refused(why),
        CallError::Unreachable(why) => SinkError::Away(why),
        // A server may hang up on one row, or hang over it.
        why => SinkError::Failed(Error::new(why)),
    }
}

/// Reads the options `header."NAME"` and `token`.
fn headers(options: &mut Options, scheme: &str) -> Result<HeaderMap, OptionError> {
    let mut headers = HeaderMap::new();
    for name in options.members_of("header") {
        let key = Options::key("header", &name);
        let name = HeaderName::try_from(name.as_str())
            .map_err(|_| OptionError::invalid(&key, "no header can have that name"))?;
        if FRAMING.contains(&name.as_str()) {
            return Err(OptionError::invalid(&key, "the adapter sets this header itself"));
        }
        headers.extend(options.parsed_with(&key, header_value)?.map(|value| (name, value)));
    }
    let bearer = |token: &str| header_value(&format!("{scheme} {}", token.trim()));
    if let Some(token) = options.parsed_with("token", bearer)?
        && headers.insert(AUTHORIZATION, token).is_some()
    {
        return Err(OptionError::invalid("token", "the header Authorization is given too"));
    }
    Ok(headers)
}

fn header_value(text: &str) -> Result<HeaderValue, &'static str> {
    let value = HeaderValue::from_str(text.trim());
    let mut value = value.map_err(|_| "it has a character that no header can carry")?;
    value.set_sensitive(true);
    Ok(value)
}

/// The header gives seconds or a date. A date goes by the server's clock, since ours may be wrong.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(response.headers().get(name)?.to_str().ok()?).ok();
    transom_web::retry_after_seconds(response).or_else(|| {
        let (then, now) = (date(RETRY_AFTER)?, date(DATE).unwrap_or_else(SystemTime::now));
        Some(then.duration_since(now).unwrap_or_default())
    })
}
