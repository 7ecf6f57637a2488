use std::net::SocketAddr;

use crate::{Error, Text};

/// What browsing for a DNS-SD service type reports.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Sighting {
    /// An instance appeared, or something about it changed.
    Seen(Announcement),
    /// The instance of this name said goodbye or expired.
    Gone(Text),
    /// Some announcements were not taken in, for this reason.
    Problem(Error),
}

/// A resolved DNS-SD instance.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Announcement {
    /// The instance name, without the service type.
    pub instance: Text,
    /// Its addresses, each with the announced port.
    pub addresses: Vec<SocketAddr>,
    /// Its TXT record, with keys in lower case. A key with no value is a flag.
    pub txt: Vec<(Text, Option<Text>)>,
}

impl Announcement {
    /// An instance at these addresses, the most promising first.
    pub fn new(
        instance: impl Into<Text>,
        addresses: Vec<SocketAddr>,
        txt: Vec<(Text, Option<Text>)>,
    ) -> Self {
        Self { instance: instance.into(), addresses, txt }
    }

    /// The value of a TXT key, given in lower case. A flag has none.
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.txt.iter().find(|(name, _)| name.as_str() == key)?.1.as_ref()
    }

    /// The name of the service that it announces: TXT `uid`, or else the instance name.
    pub fn name(&self) -> &Text {
        self.get("uid").filter(|uid| !uid.is_empty()).unwrap_or(&self.instance)
    }
}
