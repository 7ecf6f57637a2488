//! Finds the interfaces and routers on the networks of this machine.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use tokio::task::JoinSet;
use transom_sdk::Error;

use crate::endpoint::Endpoint;
use crate::frame::{self, BUFFER_BYTES, Description, Family, Frame, GROUP, PORT};
use crate::link::socket::{self, Sender};

const REPEAT_PERIOD: Duration = Duration::from_secs(1);
const MOST_SERVERS: usize = 1000;

/// An interface or a router that answered.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Server {
    /// What it calls itself. Anyone can answer anything.
    pub name: String,
    /// Its individual address, such as `1.1.250`.
    pub individual_address: String,
    /// Where it answered from.
    pub address: SocketAddrV4,
    /// The network interface of this machine that heard it.
    pub interface: String,
    /// Whether and where it gives tunnels.
    pub tunnelling: Access,
    /// Whether and where it routes.
    pub routing: Access,
}

/// Whether a [`Server`] can be used in one way.
#[derive(Debug, Clone, PartialEq)]
pub enum Access {
    /// It does not offer that.
    None,
    /// It can, at this URL.
    Plain(Endpoint),
    /// It requires KNX IP Secure.
    Secure,
}

/// Searches for `period` on each network interface that `is_wanted`, given its name and address.
pub async fn search(
    is_wanted: impl Fn(&str, Ipv4Addr) -> bool,
    period: Duration,
) -> Result<Vec<Server>, Error> {
    let mut searches = JoinSet::new();
    for (name, own) in socket::interfaces()?.into_iter().filter(|it| is_wanted(&it.0, it.1)) {
        searches.spawn(async move {
            let mut found = BTreeMap::new();
            // An interface that cannot send is as one on which nothing answers.
            _ = tokio::time::timeout(period, collect(own, &mut found)).await;
            found.into_iter().map(move |(at, it)| (at, Server::new(it, at, &name))).collect()
        });
    }
    let found: Vec<Vec<_>> = searches.join_all().await;
    Ok(found.into_iter().flatten().collect::<BTreeMap<_, _>>().into_values().collect())
}

async fn collect(
    own: Ipv4Addr,
    found: &mut BTreeMap<SocketAddrV4, Description>,
) -> std::io::Result<()> {
    let sender = Sender::multicast(own)?;
    let (mut ticks, mut buffer) = (tokio::time::interval(REPEAT_PERIOD), [0; BUFFER_BYTES]);
    while found.len() < MOST_SERVERS {
        tokio::select! {
            _ = ticks.tick() => for search in frame::searches(sender.address) {
                sender.socket.send_to(&search, (GROUP, PORT)).await?;
            },
            received = sender.socket.recv_from(&mut buffer) => {
                if let (length, SocketAddr::V4(from)) = received?
                    && let Some(Frame::Described(description)) = Frame::decode(&buffer[..length])
                {
                    // A server is called only where it spoke from, whatever address it names.
                    let port = if description.port == 0 { from.port() } else { description.port };
                    let at = SocketAddrV4::new(*from.ip(), port);
                    if description.is_complete() || !found.contains_key(&at) {
                        found.insert(at, description);
                    }
                }
            }
        }
    }
    Ok(())
}

impl Server {
    fn new(description: Description, address: SocketAddrV4, interface: &str) -> Self {
        let access = |family, at: SocketAddrV4| match family {
            _ if description.secures(family) => Access::Secure,
            _ if description.supports(family) => Access::Plain(at.into()),
            _ => Access::None,
        };
        let group = Some(description.routing_group).filter(Ipv4Addr::is_multicast);
        Self {
            tunnelling: access(Family::Tunnelling, address),
            routing: access(Family::Routing, SocketAddrV4::new(group.unwrap_or(GROUP), PORT)),
            individual_address: description.address.to_string(),
            name: description.name,
            address,
            interface: interface.to_owned(),
        }
    }
}
