//! What Transom's adapters that speak HTTP share: a request is sent once, and its outcome is known.
//!
//! This crate is a part of Transom's insides, and may change in any version.
//!
//! A `peer` is what messages call the server, such as its [`label`]. No error quotes a URL.

mod busy;
mod login;

pub use busy::{Holdoff, is_busy, retry_after_seconds};
pub use login::{Authenticator, Login, without_login};

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response, Url, redirect, retry};
use transom_sdk::{CallError, Error, OptionError, Options};

const LARGEST_ANSWER: usize = 16 << 20;

/// Reads an `http://` or `https://` URL. The error does not quote it.
pub fn parse_url(text: &str) -> Result<Url, Error> {
    let refuse = |why: &str| Error::new(format!("expected an http:// or https:// URL{why}"));
    let url = Url::parse(text).map_err(|why| refuse(&format!(": {why}")))?;
    if matches!(url.scheme(), "http" | "https") { Ok(url) } else { Err(refuse("")) }
}

/// The cryptography of every TLS connection.
pub fn crypto() -> rustls::crypto::CryptoProvider {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider()
}

/// A client that neither repeats a request nor follows a redirect, since either could act twice.
///
/// `connect_timeout` must be well within an action's, so that a request that never left is known
/// not to have.
pub fn client(connect_timeout: Duration) -> ClientBuilder {
    let _ = crypto().install_default();
    Client::builder()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(connect_timeout)
}

/// A [`client`] for one server, reached with no proxy. With no `authorities` it trusts the system's.
pub fn client_for(
    url: &Url,
    authorities: Option<Vec<Certificate>>,
    connect_timeout: Duration,
) -> ClientBuilder {
    let client = client(connect_timeout).no_proxy();
    // A small box may have no certificates, and a client that looks for them fails.
    match if url.scheme() == "http" { Some(Vec::new()) } else { authorities } {
        Some(authorities) => client.tls_certs_only(authorities),
        None => client,
    }
}

/// The certificates that the option `ca` gives.
pub fn authorities(options: &mut Options) -> Result<Option<Vec<Certificate>>, OptionError> {
    options.parsed_with("ca", |pem| {
        let bundle = Certificate::from_pem_bundle(pem.as_bytes()).ok();
        let bundle = bundle.filter(|certificates| !certificates.is_empty());
        bundle.ok_or("expected a PEM certificate, as file('ca.pem') gives")
    })
}

/// What messages call a server. A URL's user, path and query can hold secrets, and are left out.
pub fn label(url: &Url, is_secret: bool) -> String {
    if is_secret { "(secret URL)".into() } else { url.origin().ascii_serialization() }
}

/// Sends a request. The error tells whether it may have arrived.
pub async fn send(request: RequestBuilder, peer: &str) -> Result<Response, CallError> {
    request.send().await.map_err(|why| match &why {
        _ if why.is_builder() => CallError::Refused(explain("bad request for", peer, &why)),
        _ if why.is_connect() => CallError::Unreachable(explain("cannot reach", peer, &why)),
        _ => CallError::Lost(explain("no answer from", peer, &why)),
    })
}

/// The next piece of an answer's body, until there is no more.
pub async fn chunk(response: &mut Response, peer: &str) -> Result<Option<Bytes>, Error> {
    response.chunk().await.map_err(|why| explain("broken answer from", peer, &why))
}

/// The whole body of an answer, which may have 16 MiB.
pub async fn body(mut response: Response, peer: &str) -> Result<Bytes, CallError> {
    let mut body = Vec::new();
    while let Some(chunk) = chunk(&mut response, peer).await.map_err(CallError::Lost)? {
        if body.len() + chunk.len() > LARGEST_ANSWER {
            return Err(CallError::Unclear(Error::new("the answer is larger than 16 MiB")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// "`what` `peer`: cause". It gives only the deepest cause, since the error itself quotes the URL.
pub fn explain(what: &str, peer: &str, error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(std::error::Error::source(error), |it| it.source());
    let cause = causes.last().map(|cause| format!(": {cause}")).unwrap_or_default();
    Error::new(format!("{what} {peer}{cause}"))
}
