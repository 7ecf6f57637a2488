//! HTTP as cameras speak it: a connection per request, and a login only when challenged.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode};
use transom_sdk::{CallError, OptionError, Options, Text};
use transom_web::{explain, parse_url};
use url::{Position, Url};

use crate::challenge::{Challenge, Login};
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
    login: Option<Login>,
    ca: Option<Vec<Certificate>>,
    is_url_secret: bool,
    has_secrets: bool,
    /// For plain HTTP, which needs no CA bundle, and for HTTPS. They are made on first use.
    clients: Arc<[OnceLock<reqwest::Result<Client>>; 2]>,
    /// The latest challenge, which saves a round trip for as long as it holds.
    challenge: Mutex<Option<Challenge>>,
}

impl Web {
    /// A client for the URL that the option `url_option` gives.
    pub fn new(options: &mut Options, url_option: &str) -> Result<Self, OptionError> {
        let login = match (options.text("user")?, options.text("password")?) {
            (None, Some(_)) => return Err(options.missing("user", "…")),
            (user, password) => {
                user.map(|user| Login { user, password: password.unwrap_or_default() })
            }
        };
        let ca = transom_web::authorities(options)?;
        let (clients, challenge) = Default::default();
        let (is_url_secret, has_secrets) = (options.is_secret(url_option), options.has_secrets());
        Ok(Self { login, ca, is_url_secret, has_secrets, clients, challenge })
    }

    /// A client with the same options for the camera at `url`, whose own login comes first.
    pub fn for_camera(&self, url: &Url) -> Self {
        let decode = |text| Text::from(&*percent_decode_str(text).decode_utf8_lossy());
        let own = (!url.username().is_empty()).then(|| Login {
            user: decode(url.username()),
            password: decode(url.password().unwrap_or_default()),
        });
        Self { login: own.or_else(|| self.login.clone()), ..self.without_login() }
    }

    /// A client for a peer that may not have been admitted.
    pub fn without_login(&self) -> Self {
        Self {
            login: None,
            ca: self.ca.clone(),
            is_url_secret: self.is_url_secret,
            has_secrets: self.has_secrets,
            clients: self.clients.clone(),
            challenge: Mutex::default(),
        }
    }

    /// The account, for protocols that log in above HTTP.
    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    /// Whether the server's words can be shown, with no secret for them to repeat.
    pub fn may_quote(&self) -> bool {
        self.login.is_none() && !self.has_secrets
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
        let request = |challenge: Option<&mut Challenge>| {
            let request = fill(self.request(method.clone(), url)?)?;
            let Some((challenge, login)) = challenge.zip(self.login()) else { return Ok(request) };
            let cnonce = format!("{:016x}", getrandom::u64().map_err(refused)?);
            let uri = &url[Position::BeforePath..Position::AfterQuery];
            Ok(request
                .header(AUTHORIZATION, challenge.answer(login, method.as_str(), uri, &cnonce)))
        };
        let first = request(self.challenge.lock().as_mut())?;
        let mut response = self.send(first, url).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.login.is_some() {
            let offered = response.headers().get_all(WWW_AUTHENTICATE).iter();
            let challenge = Challenge::best_of(offered.filter_map(|header| header.to_str().ok()));
            if let Some(challenge) = challenge {
                let second = request(Some(self.challenge.lock().insert(challenge)))?;
                response = self.send(second, url).await?;
            }
        }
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
        // A login in the URL would be sent as Basic, unasked.
        let mut bare = url.clone();
        _ = (bare.set_username(""), bare.set_password(None));
        Ok(client.as_ref().map_err(unusable)?.request(method, bare))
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
