//! The values that flags and settings take.

use std::net::SocketAddr;
use std::time::Duration;

use transom_sdk::Interval;
use url::Url;

use crate::format::time;
pub use crate::format::time::zone as parse_zone;

/// A smaller budget would not hold the system tables.
const SMALLEST_BUDGET: u64 = 4_000_000;

/// Seconds, or an interval such as `500 ms`.
pub fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let period = time::seconds(text).or_else(|_| text.parse().map(Interval::to_duration)).ok();
    period.filter(|period| !period.is_zero()).ok_or("expected a length of time, such as 5s")
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    let address = numeric.as_deref().unwrap_or(text).parse();
    address.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7420".to_owned())
}

pub fn parse_public_url(text: &str) -> Result<String, &'static str> {
    let is_base = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
    };
    let url = Url::parse(text).ok().filter(is_base);
    let url = url.ok_or("expected a URL such as https://gateway.example.org")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

pub fn parse_node_name(text: &str) -> Result<String, &'static str> {
    let name = crate::catalog::is_plain(text).then(|| text.to_owned());
    name.ok_or("a node's name has only ASCII letters, digits, `_` and `-`")
}

pub fn parse_budget(text: &str) -> Result<u64, &'static str> {
    let bytes = crate::catalog::parse_size(text).map(|bytes| bytes as u64);
    bytes
        .filter(|bytes| *bytes >= SMALLEST_BUDGET)
        .ok_or("expected a size of 4MB or more, such as 2GB")
}
