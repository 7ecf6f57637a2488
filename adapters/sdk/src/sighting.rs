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
    /// The name of the host that it is on, if it says.
    pub host: Option<Text>,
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
        Self { instance: instance.into(), host: None, addresses, txt }
    }

    /// The value of a TXT key, given in lower case. A flag has none.
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.txt.iter().find(|(name, _)| name.as_str() == key)?.1.as_ref()
    }

    /// What TXT `path` puts before the paths of the device's resources: nothing, or such as `/api`.
    ///
    /// Many devices name a page there, as in `/ui/index.html`, and then its folder counts.
    pub fn path(&self) -> String {
        let path = self.get("path").and_then(|path| path.split(['?', '#']).next());
        let path = path.unwrap_or_default();
        let folder = match path.rsplit_once('/').unwrap_or(("", path)) {
            (folder, last) if is_page(last) => folder,
            _ => path,
        };
        let segments = folder.split('/').filter(|segment| !matches!(*segment, "" | "." | ".."));
        segments.flat_map(|segment| ["/", segment]).collect()
    }

    /// The name of the service that it announces: TXT `uid`, or else the instance name.
    pub fn name(&self) -> &Text {
        self.get("uid").filter(|uid| !uid.is_empty()).unwrap_or(&self.instance)
    }
}

/// Whether a segment has a file's extension. `v1.2` has none.
fn is_page(segment: &str) -> bool {
    segment
        .rsplit_once('.')
        .is_some_and(|(_, extension)| extension.starts_with(char::is_alphabetic))
}
