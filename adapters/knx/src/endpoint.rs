//! Where a bus is reached: the option `url`.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;

use transom_sdk::Error;
use url::{Host, Url};

use crate::frame::PORT;

/// `knx://HOST[:PORT]`: an interface to tunnel through, or the multicast group of routers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    /// Its multicast group, if it is for routing.
    pub(crate) fn group(&self) -> Option<SocketAddrV4> {
        let group = self.host.parse().ok().filter(Ipv4Addr::is_multicast)?;
        Some(SocketAddrV4::new(group, self.port))
    }
}

impl From<SocketAddrV4> for Endpoint {
    fn from(address: SocketAddrV4) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let expected = || Error::new("expected knx://HOST or knx://HOST:PORT");
        let url = Url::parse(text).map_err(|_| expected())?;
        if url.scheme() == "knxs" || !url.username().is_empty() || url.password().is_some() {
            return Err(Error::new("KNX IP Secure is not supported"));
        }
        let is_bare = matches!(url.path(), "" | "/") && url.query().is_none();
        // Only this second reading checks a host of a scheme that URLs do not know.
        match url.host_str().filter(|_| url.scheme() == "knx" && is_bare).map(Host::parse) {
            Some(Ok(Host::Ipv6(_))) => Err(Error::new("KNXnet/IP has only IPv4")),
            Some(Ok(host)) => Ok(Self { host: host.to_string(), port: url.port().unwrap_or(PORT) }),
            _ => Err(expected()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "knx://{}", self.host)?;
        if self.port == PORT { Ok(()) } else { write!(f, ":{}", self.port) }
    }
}
