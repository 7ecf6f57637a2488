//! Where a device is.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

const DEFAULT_PORT: u16 = 5683;
const DEFAULT_SECURE_PORT: u16 = 5684;

/// A `coap://` or `coaps://` URL.
///
/// It is read by hand, as URL crates refuse the zone in `[fe80::1%eth0]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// A name or an address, without brackets.
    host: String,
    port: u16,
    /// What goes before each path: nothing, or such as `/api`.
    pub prefix: String,
    /// Whether it is reached through DTLS.
    pub is_secure: bool,
    /// Whether no part of it may be shown.
    pub is_secret: bool,
}

impl Target {
    pub fn at(address: SocketAddr, is_secure: bool) -> Self {
        let host = match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        Self { host, port: address.port(), prefix: String::new(), is_secure, is_secret: false }
    }

    /// The host, if it is a name and not an address.
    pub fn name(&self) -> Option<&str> {
        let is_address = self.host.contains(':') || self.host.parse::<IpAddr>().is_ok();
        (!is_address).then_some(&self.host)
    }

    /// Whether `other` names the same server as this, which has these addresses.
    pub fn is_same_server(&self, other: &Self, addresses: &[SocketAddr]) -> bool {
        let ip = other.host.split('%').next().and_then(|host| host.parse().ok());
        let is_own = |address: &SocketAddr| Some(address.ip()) == ip;
        (self.is_secure, self.port) == (other.is_secure, other.port)
            && (self.host == other.host || addresses.iter().any(is_own))
    }

    /// Its addresses, IPv4 first.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let addresses = tokio::net::lookup_host((self.host.as_str(), self.port)).await?;
        let mut addresses: Vec<_> = addresses.collect();
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as 'coap://192.168.1.20:5683'";
        let (scheme, rest) = url.trim().split_once("://").ok_or(EXPECTED)?;
        let (is_secure, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "coap" => (false, DEFAULT_PORT),
            "coaps" => (true, DEFAULT_SECURE_PORT),
            _ => return Err(EXPECTED),
        };
        if rest.contains(['?', '#', '@']) {
            return Err("a device's URL has no user, query or fragment; see the option `f.path`");
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = split_host(authority).ok_or(EXPECTED)?;
        let port = match port {
            "" => Some(default_port),
            port => port.strip_prefix(':').and_then(|port| port.parse().ok()).filter(|&p| p != 0),
        };
        let port = port.ok_or("expected a port from 1 to 65535")?;
        Ok(Self {
            host,
            port,
            prefix: path.trim_end_matches('/').into(),
            is_secure,
            is_secret: false,
        })
    }
}

/// The host, and whatever follows it.
fn split_host(authority: &str) -> Option<(String, &str)> {
    if let Some(bracketed) = authority.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']')?;
        let (address, zone) = host.split_at(host.find('%').unwrap_or(host.len()));
        // RFC 6874 writes the zone's `%` as `%25`. Alone, that is interface 25.
        let zone = zone
            .strip_prefix("%25")
            .filter(|z| !z.is_empty())
            .map_or(zone.into(), |z| format!("%{z}"));
        return Some((format!("{}{zone}", address.parse::<Ipv6Addr>().ok()?), rest));
    }
    let (host, rest) = authority.split_at(authority.find(':').unwrap_or(authority.len()));
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name && (1..=255).contains(&host.len())).then(|| (host.to_ascii_lowercase(), rest))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, prefix, is_secure, is_secret } = self;
        let scheme = if *is_secure { "coaps" } else { "coap" };
        match (is_secret, host.contains(':')) {
            (true, _) => f.write_str("(a secret URL)"),
            (false, true) => write!(f, "{scheme}://[{host}]:{port}{prefix}"),
            (false, false) => write!(f, "{scheme}://{host}:{port}{prefix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read() {
        for (written, meant) in [
            ("coap://192.0.2.1", "coap://192.0.2.1:5683"),
            ("COAP://Lamp.example:99/api/", "coap://lamp.example:99/api"),
            ("coaps://a", "coaps://a:5684"),
            ("coap://[::1]:7", "coap://[::1]:7"),
            ("coap://[fe80::1%25eth0]", "coap://[fe80::1%eth0]:5683"),
            ("coap://[fe80::1%25]", "coap://[fe80::1%25]:5683"),
        ] {
            assert_eq!(written.parse::<Target>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn what_is_no_coap_url_is_refused() {
        let wrong = "lamp http://a coapz://a coap:// coap://a:0 coap://a:x coap://::1 coap://[a] \
                     coap://[::1]7 coap://u:p@a coap://a/?b coap://é";
        for url in wrong.split(' ') {
            assert!(url.parse::<Target>().is_err(), "{url}");
        }
    }

    #[tokio::test]
    async fn an_announced_address_keeps_its_scope() {
        let address = "[fe80::1%1]:5683".parse().unwrap();
        assert_eq!(Target::at(address, false).resolve().await.unwrap(), [address]);
    }
}
