//! HTTP as cameras speak it: a connection per request, and a login only when challenged.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, StatusCode};
use tokio::time::{sleep, timeout};
use transom_sdk::{CallError, Error, OptionError, Options};
use transom_web::{Authenticator, Login, parse_url, without_login};
use url::Url;

use crate::tls::{self, Trust};
use crate::{lost, refused};

pub const RTSP_PORT: u16 = 554;
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
pub const USER_AGENT: &str = concat!("transom/", env!("CARGO_PKG_VERSION"));

/// What a camera's web server said.
#[non_exhaustive]
pub struct Answer {
    /// The HTTP status.
    pub status: StatusCode,
    /// The whole body.
    pub body: Bytes,
    headers: HeaderMap,
}

impl Answer {
    /// The value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether the server cannot answer just now.
    pub fn is_busy(&self) -> bool {
        transom_web::is_busy(self.status)
    }
}

/// Paces the repeats of a request to a busy camera.
#[derive(Default)]
pub struct BusyRetries(usize);

impl BusyRetries {
    const PAUSES_MILLIS: [u64; 4] = [100, 300, 600, 1000];

    /// Waits until the camera may be asked again. False if it has been asked often enough.
    pub async fn wait(&mut self) -> bool {
        let Some(&pause) = Self::PAUSES_MILLIS.get(self.0) else { return false };
        self.0 += 1;
        sleep(Duration::from_millis(pause)).await;
        true
    }
}

/// A client for one camera's web server, made from the options `user`, `password`, `fingerprint`
/// and `ca`.
pub struct Web {
    authenticator: Option<Authenticator>,
    is_url_secret: bool,
    has_secrets: bool,
    clients: Arc<Clients>,
}

/// Each is made on first use. Plain HTTP has its own, which needs no CA bundle.
struct Clients {
    trust: Option<Trust>,
    plain: OnceLock<Result<Client, Error>>,
    secure: OnceLock<Result<Client, Error>>,
}

impl Web {
    /// A client for the URL that the option `url_option` gives.
    pub fn new(options: &mut Options, url_option: &str) -> Result<Self, OptionError> {
        let authenticator = Login::from_options(options)?.map(Authenticator::on_challenge);
        let (trust, (plain, secure)) = (Trust::new(options)?, Default::default());
        Ok(Self {
            authenticator,
            is_url_secret: options.is_secret(url_option),
            has_secrets: options.has_secrets(),
            clients: Arc::new(Clients { trust, plain, secure }),
        })
    }

    /// A client with the same options for the camera at `url`, whose own login comes first.
    pub fn for_camera(&self, url: &Url) -> Self {
        let login = Login::in_url(url).or_else(|| self.login().cloned());
        Self { authenticator: login.map(Authenticator::on_challenge), ..self.without_login() }
    }

    /// The same, with no URL in its messages if `is_url_secret`.
    pub(crate) fn hiding(self, is_url_secret: bool) -> Self {
        Self { is_url_secret: self.is_url_secret || is_url_secret, ..self }
    }

    /// A client for a peer that may not have been admitted.
    pub fn without_login(&self) -> Self {
        Self { authenticator: None, clients: self.clients.clone(), ..*self }
    }

    /// The account, for protocols that log in above HTTP.
    pub fn login(&self) -> Option<&Login> {
        self.authenticator.as_ref().map(Authenticator::login)
    }

    /// Whether the server's words can be shown, with no secret for them to repeat.
    pub fn may_quote(&self) -> bool {
        self.authenticator.is_none() && !self.has_secrets
    }

    /// What messages call the server.
    pub fn label(&self, url: &Url) -> String {
        match url.host_str().filter(|_| url.scheme() == "rtsp" && !self.is_url_secret) {
            // The standard for URLs gives RTSP no origin.
            Some(host) => format!("rtsp://{host}:{}", url.port().unwrap_or(RTSP_PORT)),
            None => transom_web::label(url, self.is_url_secret),
        }
    }

    /// Gets a resource, and asks that it come from no cache.
    pub(crate) async fn get(&self, url: &Url) -> Result<Answer, CallError> {
        self.exchange(Method::GET, url, |to| Ok(to.header(CACHE_CONTROL, "no-cache"))).await
    }

    /// Posts what `body` makes. It is made anew if the server asks for a login first.
    pub async fn post(
        &self,
        url: &Url,
        media_type: &str,
        body: impl Fn() -> Result<String, CallError> + Sync,
    ) -> Result<Answer, CallError> {
        let fill = |to: RequestBuilder| Ok(to.header(CONTENT_TYPE, media_type).body(body()?));
        self.exchange(Method::POST, url, fill).await
    }

    /// Gives `work` with the server at `url` so long.
    pub async fn within<T, E: From<CallError>>(
        &self,
        limit: Duration,
        url: &Url,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let late = |_| format!("no answer from {} in {} s", self.label(url), limit.as_secs());
        timeout(limit, work).await.map_err(late).map_err(lost)?
    }

    /// Any answer is a sign of life. It carries no login, as the peer may not have been admitted.
    pub(crate) async fn ping(&self, url: &Url) -> Result<(), CallError> {
        let root = parse_url(&url.origin().ascii_serialization()).map_err(refused)?;
        self.without_login().exchange(Method::HEAD, &root, Ok).await.map(drop)
    }

    async fn exchange(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder, CallError>,
    ) -> Result<Answer, CallError> {
        let label = self.label(url);
        let unusable = |why| Error::new(format!("cannot set up TLS for {label}: {why}"));
        let sent = match self.clients.get(url) {
            Ok(client) => {
                let request = || fill(client.request(method.clone(), without_login(url)));
                match &self.authenticator {
                    Some(authenticator) => authenticator.send(request, &label).await,
                    None => transom_web::send(request()?, &label).await,
                }
            }
            Err(why) => Err(CallError::Unreachable(unusable(why))),
        };
        let response = match sent {
            Err(CallError::Unreachable(why)) if url.scheme() == "https" => {
                return Err(CallError::Unreachable(advise_pinning(url, &label, why).await));
            }
            sent => sent?,
        };
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Answer { status, headers, body: transom_web::body(response, &label).await? })
    }
}

impl Clients {
    fn get(&self, url: &Url) -> Result<&Client, &Error> {
        match url.scheme() {
            "https" => self.secure.get_or_init(|| secure_client(self.trust.clone())).as_ref(),
            _ => self.plain.get_or_init(|| build(builder().tls_certs_only([]))).as_ref(),
        }
    }
}

fn builder() -> ClientBuilder {
    transom_web::client(CONNECT_TIMEOUT)
        .user_agent(USER_AGENT)
        .http1_title_case_headers()
        .pool_max_idle_per_host(0)
        .no_proxy()
}

fn build(builder: ClientBuilder) -> Result<Client, Error> {
    builder.build().map_err(|why| transom_web::explain("no", "client", &why))
}

fn secure_client(trust: Option<Trust>) -> Result<Client, Error> {
    build(match trust {
        Some(trust) => {
            builder().tls_backend_preconfigured(trust.into_config().map_err(Error::new)?)
        }
        None => builder(),
    })
}

/// Puts the camera's fingerprint in an error that its certificate caused.
async fn advise_pinning(url: &Url, label: &str, error: Error) -> Error {
    let mut cause = error.to_string();
    // The system's verifier does not tell what it saw. A handshake that trusts nothing does.
    if tls::untrusted_in(&cause).is_none()
        && cause.contains("certificate")
        && let Ok(client) = secure_client(Some(Trust::default()))
        && let Err(why) = transom_web::send(client.head(without_login(url)), label).await
    {
        cause = why.to_string();
    }
    tls::untrusted_in(&cause).map_or(error, |fingerprint| {
        Error::new(format!(
            "the certificate of {label} is not trusted; if it is the camera's own, \
             add fingerprint = '{fingerprint}'"
        ))
    })
}
