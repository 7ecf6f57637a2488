use std::fmt;
use std::str::FromStr;

use transom_sdk::Error;

/// Where multicast DNS is spoken: `off`, `loopback`, `all`, or names such as `eth0,wlan0`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Interfaces {
    /// Nowhere.
    Off,
    /// Only on this machine, over IPv4.
    Loopback,
    /// On every interface, those that come up later included.
    All,
    /// On the interfaces of these names, whenever they are up.
    Named(Vec<String>),
}

impl Interfaces {
    fn keyword(word: &str) -> Option<Self> {
        [Self::Off, Self::Loopback, Self::All]
            .into_iter()
            .find(|keyword| keyword.to_string().eq_ignore_ascii_case(word))
    }
}

impl FromStr for Interfaces {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if let Some(keyword) = Self::keyword(text.trim()) {
            return Ok(keyword);
        }
        let names = text.split(',').map(str::trim).map(|name| {
            if name.is_empty() || Self::keyword(name).is_some() {
                return Err(Error::new(format!(
                    "expected `off`, `loopback`, `all` or interface names such as `eth0,wlan0`, \
                     found `{text}`"
                )));
            }
            Ok(name.to_owned())
        });
        names.collect::<Result<_, _>>().map(Self::Named)
    }
}

impl fmt::Display for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Loopback => f.write_str("loopback"),
            Self::All => f.write_str("all"),
            Self::Named(names) => f.write_str(&names.join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_keywords_and_names() {
        assert_eq!(" OFF".parse(), Ok(Interfaces::Off));
        assert_eq!("loopback".parse(), Ok(Interfaces::Loopback));
        assert_eq!("all".parse(), Ok(Interfaces::All));
        assert_eq!("eth0, br0".parse(), Ok(Interfaces::Named(vec!["eth0".into(), "br0".into()])));
    }

    #[test]
    fn refuses_gaps_and_keywords_in_a_list() {
        for text in ["", "eth0,", "eth0,off"] {
            assert!(text.parse::<Interfaces>().is_err(), "{text}");
        }
    }
}
