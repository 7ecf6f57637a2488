//! The option `port`.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use url::Url;

/// The DNS-SD type that ser2net announces.
pub const BRIDGE_TYPE: &str = "_iostream._tcp";
const VISCA_PORT: u16 = 52381;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    Device(String),
    /// `host:port`
    Tcp(String),
    /// `host:port`
    Udp(String),
    /// A bridge that is looked up each time that it is connected to.
    Announced {
        name: String,
        service_type: String,
    },
}

impl Endpoint {
    pub fn bridge(address: SocketAddr) -> Self {
        Self::Tcp(address.to_string())
    }

    /// The host as a URL spells it, if the endpoint names one.
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp(address) | Self::Udp(address) => Some(address.rsplit_once(':')?.0),
            Self::Device(_) | Self::Announced { .. } => None,
        }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = |usual_port: Option<u16>| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.path(), "" | "/"))?;
            Some(format!("{}:{}", url.host_str()?, url.port().or(usual_port)?))
        };
        let endpoint = match text.split_once("://") {
            None if text.starts_with('/') => Some(Self::Device(text.into())),
            Some(("tcp", _)) => address(None).map(Self::Tcp),
            Some(("udp", _)) => address(Some(VISCA_PORT)).map(Self::Udp),
            Some(("mdns", instance)) if !instance.is_empty() => {
                let instance = instance.trim_end_matches('.').trim_end_matches(".local");
                let typed = instance.strip_suffix("._tcp").and_then(|rest| rest.rsplit_once('.'));
                let (name, service_type) = match typed {
                    Some((name, service)) => (name.into(), format!("{service}._tcp")),
                    None => (instance.into(), BRIDGE_TYPE.into()),
                };
                Some(Self::Announced { name, service_type })
            }
            _ => None,
        };
        endpoint
            .ok_or("expected '/dev/ttyUSB0', 'tcp://host:port', 'udp://host:port' or 'mdns://name'")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(path) => f.write_str(path),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Udp(address) => write!(f, "udp://{address}"),
            Self::Announced { name, service_type } => write!(f, "mdns://{name}.{service_type}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_completed() {
        for (written, meant) in [
            ("/dev/ttyUSB0", "/dev/ttyUSB0"),
            ("tcp://[2001:db8::1]:4001/", "tcp://[2001:db8::1]:4001"),
            ("udp://dome", "udp://dome:52381"),
            ("mdns://Boiler room", "mdns://Boiler room._iostream._tcp"),
            ("mdns://a.b._serial._tcp.local.", "mdns://a.b._serial._tcp"),
        ] {
            assert_eq!(written.parse::<Endpoint>().unwrap().to_string(), meant);
        }
        for wrong in ["", "ttyUSB0", "tcp://dome", "tcp://dome:1/x", "http://dome:80", "mdns://"] {
            assert!(wrong.parse::<Endpoint>().is_err(), "{wrong}");
        }
    }
}
