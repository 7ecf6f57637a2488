//! Who may use the API.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::problem::Problem;

#[derive(Clone)]
pub enum Guard {
    /// Any program on this machine, but no web page that a browser on it happens to show.
    Local,
    /// Whoever holds the token with this SHA-256.
    Token([u8; 32]),
}

impl Guard {
    pub fn new(listen: SocketAddr, token: Option<&str>) -> Result<Self, String> {
        match token {
            None if listen.ip().to_canonical().is_loopback() => Ok(Self::Local),
            None => Err(format!(
                "{listen} is not a loopback address, so the API needs a token: set --token or \
                 TRANSOM_TOKEN"
            )),
            Some(token) if token.is_empty() || !token.bytes().all(|b| b.is_ascii_graphic()) => {
                Err("a token is one or more ASCII characters, with no space".to_owned())
            }
            Some(token) => Ok(Self::Token(Sha256::digest(token).into())),
        }
    }
}

pub async fn check(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    match guard {
        Guard::Local => {
            if let Err(detail) = is_local(headers) {
                return Problem::new(StatusCode::FORBIDDEN, detail).into_response();
            }
        }
        Guard::Token(_) if request.uri().path() == "/healthz" => {}
        Guard::Token(digest) if holds_token(headers, &digest) => {}
        Guard::Token(_) => {
            let detail = "send the gateway's token as `Authorization: Bearer …`";
            let problem = Problem::new(StatusCode::UNAUTHORIZED, detail);
            return ([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response();
        }
    }
    next.run(request).await
}

/// Digests are compared, so that not even the token's length shows in the time taken.
fn holds_token(headers: &HeaderMap, digest: &[u8; 32]) -> bool {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    credentials.and_then(|text| text.split_once(' ')).is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && Sha256::digest(token.trim()).as_slice().ct_eq(digest).into()
    })
}

/// A foreign `Host` is a name that was rebound to loopback, and a foreign `Origin` is another site.
fn is_local(headers: &HeaderMap) -> Result<(), &'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host())) {
        return Err("without a token, the Host must be localhost or a loopback address");
    }
    let own = format!("http://{host}");
    let mut origins = headers.get_all(header::ORIGIN).into_iter();
    if origins.any(|origin| !origin.as_bytes().eq_ignore_ascii_case(own.as_bytes())) {
        return Err("without a token, a page from another Origin is refused");
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}
