//! Keeps web pages from driving a gateway that has no token, through a browser on its machine.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

/// A foreign `Host` is a name that was rebound to loopback, and a foreign `Origin` is another site.
pub fn check(headers: &HeaderMap, has_tls: bool) -> Result<(), &'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host())) {
        return Err("without a token, the Host must be localhost or a loopback address");
    }
    let own = format!("{}://{host}", if has_tls { "https" } else { "http" });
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
