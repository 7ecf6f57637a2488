//! The server's side of HTTP Digest, with MD5 and `qop=auth`.

use std::collections::HashMap;

use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use md5::{Digest, Md5};

const NAME: &str = "camera";

/// The account that a camera asks for.
#[derive(Debug, Clone)]
pub struct Login {
    /// Its name.
    pub user: String,
    /// Its password.
    pub password: String,
}

pub struct Realm {
    pub login: Option<Login>,
    /// New at each start, so that a client must cope with a stale one.
    nonce: String,
}

impl Realm {
    pub fn new(login: Option<Login>) -> Self {
        Self { login, nonce: format!("{:016x}", fastrand::u64(..)) }
    }

    pub fn admits(&self, request: &Parts) -> bool {
        let Some(Login { user, password }) = &self.login else { return true };
        let header = request.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok());
        let Some(fields) = header.and_then(|it| it.strip_prefix("Digest ")) else { return false };
        let fields: HashMap<_, _> =
            fields.split(',').filter_map(|it| it.trim().split_once('=')).collect();
        let field = |name: &str| fields.get(name).map_or("", |value| value.trim_matches('"'));
        let md5 = |parts: &[&str]| hex::encode(Md5::digest(parts.join(":")));
        let secret = md5(&[user, NAME, password]);
        let asked = md5(&[request.method.as_str(), &request.uri.to_string()]);
        let expected = md5(&[&secret, &self.nonce, field("nc"), field("cnonce"), "auth", &asked]);
        field("username") == user && field("response") == expected
    }

    /// Whether an `Authorization` answers this start's challenge.
    pub fn is_current(&self, authorization: &HeaderValue) -> bool {
        authorization.to_str().is_ok_and(|it| it.contains(&self.nonce))
    }

    pub fn challenge(&self) -> Response {
        let challenge = format!(r#"Digest realm="{NAME}", qop="auth", nonce="{}""#, self.nonce);
        (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)]).into_response()
    }
}
