//! Routing: telegrams by multicast, with no connection and no acknowledgement.
//!
//! Nothing in it tells that a router has gone. So routers are searched for now and then, and once
//! one has answered, its silence is an outage.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use transom_sdk::{CallError, Error, Text};

use super::hub::Hub;
use super::queue::{Queue, Request};
use super::socket::{self, Sender, failed};
use crate::frame::{self, BUFFER_BYTES, Family, Frame};
use crate::telegram::{Cemi, Code};

/// The time from a sign of life to the next search.
const SEARCH_PERIOD: Duration = Duration::from_secs(5);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_MISSES: u32 = 3;
const LONGEST_BUSY_TIME: Duration = Duration::from_secs(1);
/// Senders add a random time to a router's wait, so that they do not all go on at once.
const MOST_JITTER_MILLIS: u64 = 50;

/// The routers on one network, and what has been learnt of them.
pub struct Backbone {
    group: SocketAddrV4,
    network: Option<Text>,
    /// Whether a router is known to be there, so that silence means something.
    expects_router: bool,
    is_secured: bool,
}

/// The sockets of one attempt, and how it is going.
struct Session<'a> {
    backbone: &'a mut Backbone,
    hub: &'a Hub,
    /// Its port tells the gateway's own telegrams when they come back.
    sender: Sender,
    is_up: bool,
    /// Whether anything has answered or sent in the clear.
    has_plain_peer: bool,
    next_search: Instant,
    missed_searches: u32,
}

impl Backbone {
    pub fn new(group: SocketAddrV4, network: Option<Text>) -> Self {
        Self { group, network, expects_router: false, is_secured: false }
    }

    /// Routes until that fails, and says why.
    pub async fn route(&mut self, hub: &Hub, queue: &mut Queue) -> Result<Infallible, Error> {
        let own = self.own_address()?;
        let listener = socket::join(self.group, own).map_err(failed)?;
        let mut session = Session {
            backbone: self,
            hub,
            sender: Sender::multicast(own).map_err(failed)?,
            is_up: false,
            has_plain_peer: false,
            next_search: Instant::now(),
            missed_searches: 0,
        };
        let (mut multicast, mut answer) = ([0; BUFFER_BYTES], [0; BUFFER_BYTES]);
        loop {
            tokio::select! {
                biased;
                received = listener.recv_from(&mut multicast) => {
                    let (length, from) = received.map_err(failed)?;
                    session.handle(&multicast[..length], from, queue)?;
                }
                received = session.sender.socket.recv_from(&mut answer) => {
                    let (length, from) = received.map_err(failed)?;
                    session.handle(&answer[..length], from, queue)?;
                }
                () = sleep_until(session.next_search) => session.search().await?,
                Some(ping) = queue.pings.recv(), if session.is_up => drop(ping.send(Ok(()))),
                request = queue.requests.next(), if session.is_up => session.send(request).await?,
            }
        }
    }

    fn own_address(&self) -> Result<Ipv4Addr, Error> {
        let Some(wanted) = &self.network else {
            return socket::own_address(self.group).map_err(|why| {
                Error::new(format!("no route for multicast, so set `interface`: {why}"))
            });
        };
        let found = socket::interfaces()?.into_iter().find(|(name, _)| name == wanted.as_str());
        let missing = || Error::new("`interface` names no network interface with an IPv4 address");
        found.map(|(_, address)| address).ok_or_else(missing)
    }

    fn complaint(&self) -> Error {
        Error::new(match self.is_secured {
            true => "the routers use KNX IP Secure, which is not supported",
            false => "no router answers",
        })
    }
}

impl Session<'_> {
    fn handle(
        &mut self,
        datagram: &[u8],
        from: SocketAddr,
        queue: &mut Queue,
    ) -> Result<(), Error> {
        match Frame::decode(datagram).filter(|_| from != self.sender.address.into()) {
            Some(Frame::Routed { cemi }) => {
                self.note_plain_peer();
                let cemi = Cemi::decode(cemi).filter(|cemi| cemi.code == Code::Indication);
                cemi.into_iter().for_each(|cemi| self.hub.heard(cemi));
            }
            Some(Frame::Busy { millis }) => {
                let wait = Duration::from_millis(millis.into()).min(LONGEST_BUSY_TIME);
                let jitter = Duration::from_millis(fastrand::u64(..MOST_JITTER_MILLIS));
                queue.requests.hold(wait + jitter);
            }
            Some(Frame::Lost { count }) => {
                let why = format!("a router is overloaded, and has lost {count} telegrams");
                self.hub.missed(Error::new(why));
            }
            Some(Frame::Described(it)) if it.secures(Family::Routing) => self.note_secure_peer()?,
            Some(Frame::Described(it)) if it.supports(Family::Routing) && it.is_complete() => {
                self.backbone.expects_router = true;
                self.note_plain_peer();
            }
            Some(Frame::Secure) => self.note_secure_peer()?,
            _ => {}
        }
        Ok(())
    }

    fn note_plain_peer(&mut self) {
        (self.is_up, self.has_plain_peer, self.backbone.is_secured) = (true, true, false);
        (self.missed_searches, self.next_search) = (0, Instant::now() + SEARCH_PERIOD);
        self.hub.set_up();
    }

    /// A plain installation may share its network with a secured one.
    fn note_secure_peer(&mut self) -> Result<(), Error> {
        if !self.has_plain_peer {
            (self.backbone.is_secured, self.backbone.expects_router) = (true, true);
            if self.is_up {
                return Err(self.backbone.complaint());
            }
        }
        Ok(())
    }

    async fn search(&mut self) -> Result<(), Error> {
        if self.missed_searches == MOST_MISSES {
            if self.backbone.expects_router {
                return Err(self.backbone.complaint());
            }
            // Devices may route among themselves, with no router.
            (self.is_up, self.missed_searches) = (true, 0);
            self.next_search = Instant::now() + SEARCH_PERIOD;
            self.hub.set_up();
            return Ok(());
        }
        self.missed_searches += 1;
        self.next_search = Instant::now() + SEARCH_TIMEOUT;
        for search in frame::searches(self.sender.address) {
            self.multicast(&search).await?;
        }
        Ok(())
    }

    async fn send(&self, Request { telegram, reply, .. }: Request) -> Result<(), Error> {
        let outcome = self.multicast(&frame::routed(&telegram.encode(Code::Indication))).await;
        if outcome.is_ok() {
            self.hub.sent(&telegram);
        }
        _ = reply.send(outcome.clone().map_err(CallError::Unreachable));
        outcome
    }

    async fn multicast(&self, datagram: &[u8]) -> Result<(), Error> {
        self.sender.socket.send_to(datagram, self.backbone.group).await.map(drop).map_err(failed)
    }
}
