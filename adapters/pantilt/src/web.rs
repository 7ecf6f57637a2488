//! HTTP as cameras speak it: a connection per request, and a login only when challenged.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CACHE_CONTROL, CONTENT_TYPE};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode};
use transom_sdk::{CallError, OptionError, Options};
use transom_web::{Authenticator, Login, explain, parse_url, without_login};
use url::Url;

use crate::refused;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// What a camera's web server said.
#[non_exhaustive]
pub struct Answer {
    /// The HTTP status.
    pub status: StatusCode,
    /// The whole body.
    pub body: Bytes,
}

/// A client for one camera's web server, made from the options `user`, `password` and `ca`.
pub struct Web {
    authenticator: Option<Authenticator>,
    ca: Option<Vec<Certificate>>,
    is_url_secret: bool,
    has_secrets: bool,
    /// For plain HTTP, which needs no CA bundle, and for HTTPS. They are made on first use.
    clients: Arc<[OnceLock<reqwest::Result<Client>>; 2]>,
}

impl Web {
    /// A client for the URL that the option `url_option` gives.
    pub fn new(options: &mut Options, url_option: &str) -> Result<Self, OptionError> {
        let authenticator = Login::from_options(options)?.map(Authenticator::on_challenge);
        let ca = transom_web::authorities(options)?;
        let (is_url_secret, has_secrets) = (options.is_secret(url_option), options.has_secrets());
        Ok(Self { authenticator, ca, is_url_secret, has_secrets, clients: Arc::default() })
    }

    /// A client with the same options for the camera at `url`, whose own login comes first.
    pub fn for_camera(&self, url: &Url) -> Self {
        let login = Login::in_url(url).or_else(|| self.login().cloned());
        Self { authenticator: login.map(Authenticator::on_challenge), ..self.without_login() }
    }

    /// A client for a peer that may not have been admitted.
    pub fn without_login(&self) -> Self {
        Self {
            authenticator: None,
            ca: self.ca.clone(),
            is_url_secret: self.is_url_secret,
            has_secrets: self.has_secrets,
            clients: self.clients.clone(),
        }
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
        transom_web::label(url, self.is_url_secret)
    }

    /// Fetches a picture, and asks that it come from no cache.
    pub async fn snapshot(&self, url: &Url) -> Result<Bytes, CallError> {
        let fresh = |request: RequestBuilder| Ok(request.header(CACHE_CONTROL, "no-cache"));
        let Answer { status, body } = self.exchange(Method::GET, url, fresh).await?;
        let why = || format!("{} answered {status} for the snapshot", self.label(url));
        if status.is_success() { Ok(body) } else { Err(refused(why())) }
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

    /// Any answer is a sign of life. It carries no login, as the peer may not have been admitted.
    pub async fn ping(&self, url: &Url) -> Result<(), CallError> {
        let root = parse_url(&url.origin().ascii_serialization()).map_err(refused)?;
        self.send(self.request(Method::HEAD, &root)?, url).await.map(drop)
    }

    async fn exchange(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder, CallError>,
    ) -> Result<Answer, CallError> {
        let request = || fill(self.request(method.clone(), url)?);
        let response = match &self.authenticator {
            Some(authenticator) => authenticator.send(request, &self.label(url)).await?,
            None => self.send(request()?, url).await?,
        };
        let status = response.status();
        Ok(Answer { status, body: transom_web::body(response, &self.label(url)).await? })
    }

    async fn send(&self, request: RequestBuilder, url: &Url) -> Result<Response, CallError> {
        transom_web::send(request, &self.label(url)).await
    }

    fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, CallError> {
        let is_secure = url.scheme() == "https";
        let client = self.clients[usize::from(is_secure)].get_or_init(|| self.build(is_secure));
        let unusable =
            |why| CallError::Unreachable(explain("cannot set up TLS for", &self.label(url), why));
        Ok(client.as_ref().map_err(unusable)?.request(method, without_login(url)))
    }

    fn build(&self, is_secure: bool) -> reqwest::Result<Client> {
        let mut builder = transom_web::client(CONNECT_TIMEOUT)
            .user_agent(concat!("transom/", env!("CARGO_PKG_VERSION")))
            .http1_title_case_headers()
            .pool_max_idle_per_host(0)
            .no_proxy();
        if self.ca.is_some() || !is_secure {
            builder = builder.tls_certs_only(self.ca.clone().unwrap_or_default());
        }
        builder.build()
    }
}
