//! Logs in by HTTP Basic and Digest (RFC 7617 and 7616).

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http_auth::{ChallengeParser, ParamValue, PasswordClient, PasswordParams};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Request, RequestBuilder, Response, StatusCode, Url};
use transom_sdk::{CallError, Error, OptionError, Options, Text};
use url::{Origin, Position};

use crate::explain;

/// Challenges are forgotten past this many servers, since discovered devices come and go.
const MOST_SERVERS: usize = 4096;
const BASIC: &str = r#"Basic realm="x""#;

/// An account on a server.
#[derive(Clone, PartialEq)]
pub struct Login {
    /// Its name.
    pub user: Text,
    /// Its password.
    pub password: Text,
}

impl Login {
    /// The account that the options `user` and `password` give.
    pub fn from_options(options: &mut Options) -> Result<Option<Self>, OptionError> {
        match (options.text("user")?, options.text("password")?) {
            (None, Some(_)) => Err(options.missing("user", "…")),
            (user, password) => {
                Ok(user.map(|user| Self { user, password: password.unwrap_or_default() }))
            }
        }
    }

    /// The account that is written in a URL.
    pub fn in_url(url: &Url) -> Option<Self> {
        let decode = |text| Text::from(&*percent_decode_str(text).decode_utf8_lossy());
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        (!user.is_empty()).then(|| Self { user: decode(user), password: decode(password) })
    }
}

/// `url` less its account, which `reqwest` would send as Basic, unasked.
pub fn without_login(url: &Url) -> Url {
    let mut bare = url.clone();
    _ = (bare.set_username(""), bare.set_password(None));
    bare
}

/// Sends requests as one account, by Digest where a server offers it and by Basic otherwise.
pub struct Authenticator {
    login: Login,
    is_preemptive: bool,
    /// Whether a refusal with no challenge is answered with Basic. Not once Digest has been offered.
    falls_back: AtomicBool,
    /// Each server's latest challenge, which saves a round trip for as long as it holds.
    challenges: Mutex<HashMap<Origin, PasswordClient>>,
}

impl Authenticator {
    /// Logs in only once a server asks, so that one with Digest never sees the password.
    pub fn on_challenge(login: Login) -> Self {
        Self { login, is_preemptive: false, falls_back: false.into(), challenges: Mutex::default() }
    }

    /// The same, but a 401 or a 403 with no challenge is taken to ask for Basic.
    pub fn on_refusal(login: Login) -> Self {
        Self { falls_back: true.into(), ..Self::on_challenge(login) }
    }

    /// Sends Basic until a server asks for Digest, since many web services never ask.
    pub fn preemptive(login: Login) -> Self {
        Self { is_preemptive: true, ..Self::on_challenge(login) }
    }

    /// The account.
    pub fn login(&self) -> &Login {
        &self.login
    }

    /// Sends what `request` makes, as [`send`](crate::send) does.
    ///
    /// A request that is turned away with a challenge was not acted on, and is made and sent once
    /// more. If the answer is still 401, the login is refused.
    pub async fn send(
        &self,
        request: impl Fn() -> Result<RequestBuilder, CallError>,
        peer: &str,
    ) -> Result<Response, CallError> {
        let first = self.sign(request()?, peer)?;
        let (response, sent_basic) = (crate::send(first.request, peer).await?, first.is_basic);
        let Some(challenge) = self.challenge_in(&response) else { return Ok(response) };
        // Devices lock an account after a few wrong logins, and Basic would only be wrong again.
        if sent_basic && matches!(challenge, PasswordClient::Basic(_)) {
            return Ok(response);
        }
        self.remember(response.url().origin(), challenge);
        let response = crate::send(self.sign(request()?, peer)?.request, peer).await?;
        if response.status() == StatusCode::UNAUTHORIZED && !self.is_preemptive {
            // With a kept challenge, the next request would count as two wrong logins.
            self.challenges.lock().remove(&response.url().origin());
        }
        Ok(response)
    }

    fn challenge_in(&self, response: &Response) -> Option<PasswordClient> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let offered: Vec<_> = headers.filter_map(|header| header.to_str().ok()).collect();
        if offered.iter().any(|it| it.to_ascii_lowercase().contains("digest ")) {
            self.falls_back.store(false, Relaxed);
        }
        let basic = || {
            self.falls_back.load(Relaxed).then(|| PasswordClient::try_from(BASIC).ok()).flatten()
        };
        match response.status() {
            StatusCode::UNAUTHORIZED => best_challenge(offered.into_iter()).or_else(basic),
            StatusCode::FORBIDDEN => basic(),
            _ => None,
        }
    }

    fn remember(&self, server: Origin, challenge: PasswordClient) {
        let mut challenges = self.challenges.lock();
        if challenges.len() >= MOST_SERVERS {
            challenges.clear();
        }
        challenges.insert(server, challenge);
    }

    fn sign(&self, request: RequestBuilder, peer: &str) -> Result<Signed, CallError> {
        let (client, request) = request.build_split();
        let mut request =
            request.map_err(|why| CallError::Refused(explain("bad request for", peer, &why)))?;
        let unanswerable = || CallError::Refused(Error::new(format!("cannot log in to {peer}")));
        let authorization = self.authorization(&request).transpose().map_err(|_| unanswerable())?;
        let is_basic = authorization.as_ref().is_some_and(|it| it.starts_with("Basic "));
        if let Some(authorization) = authorization {
            let mut header = HeaderValue::try_from(authorization).map_err(|_| unanswerable())?;
            header.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        Ok(Signed { request: RequestBuilder::from_parts(client, request), is_basic })
    }

    fn authorization(&self, request: &Request) -> Option<Result<String, String>> {
        let Login { user, password } = &self.login;
        match self.challenges.lock().get_mut(&request.url().origin()) {
            Some(challenge) => Some(challenge.respond(&PasswordParams {
                username: user,
                password,
                uri: &request.url()[Position::BeforePath..Position::AfterQuery],
                method: request.method().as_str(),
                // With a body the answer would be `auth-int`, which devices offer but get wrong.
                body: None,
            })),
            None => {
                self.is_preemptive.then(|| Ok(http_auth::basic::encode_credentials(user, password)))
            }
        }
    }
}

struct Signed {
    request: RequestBuilder,
    is_basic: bool,
}

/// The first Digest challenge that can be met, or else Basic, which gives the password away.
fn best_challenge<'a>(headers: impl Iterator<Item = &'a str>) -> Option<PasswordClient> {
    let offered = headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok));
    let best = offered.fold(PasswordClient::builder(), |best, mut challenge| {
        // Devices write `md5` and `sha-256` too, which `http-auth` knows only in capitals.
        for (_, value) in
            challenge.params.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("algorithm"))
        {
            let known = ["MD5", "SHA-256"]
                .into_iter()
                .find(|it| it.eq_ignore_ascii_case(value.as_escaped()));
            *value = known.and_then(|it| ParamValue::try_from_escaped(it).ok()).unwrap_or(*value);
        }
        best.challenge(&challenge)
    });
    best.build().ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use axum::http::HeaderMap;

    use super::*;

    const DIGEST: &str = r#"Digest realm="x", nonce="y", qop="auth, auth-int", algorithm=sha-256"#;

    /// The statuses of two requests to a server that offers `challenge` and takes any login of the
    /// scheme `accepted`, and the scheme of each request that it saw.
    async fn visit(
        authenticator: fn(Login) -> Authenticator,
        challenge: &'static str,
        accepted: &'static str,
    ) -> ([u16; 2], String) {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let router = axum::Router::new().fallback(async move |headers: HeaderMap| {
            let sent = headers.get(AUTHORIZATION).map_or("none", |it| it.to_str().unwrap());
            let scheme = sent.split(' ').next().unwrap();
            log.lock().push(scheme.to_owned());
            let status = if scheme == accepted { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
            (status, [(WWW_AUTHENTICATE, challenge)])
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());

        let client = crate::client_for(&url, None, Duration::from_secs(60)).build().unwrap();
        let authenticator = authenticator(Login { user: "ann".into(), password: "secret".into() });
        let mut statuses = [0; 2];
        for status in &mut statuses {
            let response = authenticator.send(|| Ok(client.get(url.clone())), "the server").await;
            *status = response.unwrap().status().as_u16();
        }
        (statuses, seen.lock().join(" "))
    }

    #[tokio::test]
    async fn a_challenge_is_answered_and_kept() {
        let (asked, unasked) = (Authenticator::on_challenge, Authenticator::preemptive);
        assert_eq!(visit(asked, DIGEST, "Digest").await, ([200; 2], "none Digest Digest".into()));
        assert_eq!(visit(asked, BASIC, "Basic").await, ([200; 2], "none Basic Basic".into()));
        assert_eq!(
            visit(unasked, DIGEST, "Digest").await,
            ([200; 2], "Basic Digest Digest".into())
        );
        assert_eq!(visit(unasked, BASIC, "Basic").await, ([200; 2], "Basic Basic".into()));
    }

    #[tokio::test]
    async fn a_refusal_with_no_challenge_is_answered_with_basic() {
        let device = Authenticator::on_refusal;
        assert_eq!(visit(device, "", "Basic").await, ([200; 2], "none Basic Basic".into()));
        assert_eq!(visit(device, DIGEST, "").await, ([401; 2], "none Digest none Digest".into()));
    }

    #[tokio::test]
    async fn a_wrong_password_is_tried_once_for_each_request() {
        let (asked, unasked) = (Authenticator::on_challenge, Authenticator::preemptive);
        assert_eq!(visit(asked, DIGEST, "").await, ([401; 2], "none Digest none Digest".into()));
        assert_eq!(visit(unasked, BASIC, "").await, ([401; 2], "Basic Basic".into()));
    }

    #[test]
    fn basic_is_the_last_resort() {
        let best = |offered: &[&str]| best_challenge(offered.iter().copied());
        assert!(matches!(best(&[BASIC, DIGEST]), Some(PasswordClient::Digest(_))));
        let unknown = r#"Digest realm="x", nonce="y", algorithm=ROT13, Basic realm="x""#;
        assert!(matches!(best(&[unknown]), Some(PasswordClient::Basic(_))));
        assert_eq!(best(&["Bearer", "\0"]), None);
    }
}
