//! A tunnel through an interface, over UDP.

use std::convert::Infallible;
use std::net::{SocketAddr, SocketAddrV4};
use std::time::Duration;

use socket2::SockRef;
use tokio::time::{Instant, sleep_until, timeout};
use transom_sdk::{CallError, Error};

use super::hub::Hub;
use super::queue::{Queue, Reply, Request};
use super::socket::{Sender, failed, own_address};
use crate::address::IndividualAddress;
use crate::endpoint::Endpoint;
use crate::frame::{self, BUFFER_BYTES, Family, Frame, ROUTE_BACK};
use crate::telegram::{Cemi, Code, Telegram};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ACK_TIMEOUT: Duration = Duration::from_secs(1);
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the interface has to repeat a request that was skipped.
const GAP_TIMEOUT: Duration = Duration::from_secs(2);
/// Far more often than the standard asks, since all is missed until a dead tunnel is noticed.
/// A heartbeat does not reach the bus.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);
/// How many heartbeats, or confirmations, may stay away in a row.
const MOST_MISSES: u32 = 3;

const UNKNOWN_CHANNEL: u8 = 0x21;
const UNSUPPORTED_CONNECTION: u8 = 0x22;
const NO_MORE_CONNECTIONS: u8 = 0x24;
const NO_MORE_UNIQUE_CONNECTIONS: u8 = 0x25;
const NO_BUS: u8 = 0x27;

const NO_ANSWER: &str = "the interface does not answer";

/// An interface, and what has been learnt of it.
pub struct Interface {
    endpoint: Endpoint,
    /// Whether it answers to where a request came from. Old ones must be told an address.
    routes_back: Option<bool>,
}

impl Interface {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, routes_back: None }
    }

    /// Runs one tunnel, and says why it ended.
    pub async fn tunnel(&mut self, hub: &Hub, queue: &mut Queue) -> Result<Infallible, Error> {
        let mut tunnel = Tunnel::new(self.connect().await?, hub);
        let Err(why) = tunnel.run(queue).await;
        tunnel.fail_all(&why);
        Err(why)
    }

    async fn connect(&mut self) -> Result<Channel, Error> {
        let control = self.resolve().await?;
        let known = self.routes_back;
        // An answer that goes astray still takes up a tunnel, so a way that has worked is kept to.
        for routes_back in [true, false].into_iter().filter(|&it| known.unwrap_or(it) == it) {
            if let Some(channel) = Channel::open(control, routes_back).await? {
                self.routes_back = Some(routes_back);
                return Ok(channel);
            }
        }
        Err(Error::new(NO_ANSWER))
    }

    async fn resolve(&self) -> Result<SocketAddrV4, Error> {
        let found =
            tokio::net::lookup_host((self.endpoint.host.as_str(), self.endpoint.port)).await;
        let mut found = found.map_err(|why| Error::new(format!("cannot find the host: {why}")))?;
        let ipv4 = |address| if let SocketAddr::V4(it) = address { Some(it) } else { None };
        found.find_map(ipv4).ok_or_else(|| Error::new("the host has no IPv4 address"))
    }
}

/// A socket, and the interface that it talks to.
struct Peer {
    sender: Sender,
    control: SocketAddrV4,
    /// The endpoint that requests name.
    own: SocketAddrV4,
}

impl Peer {
    async fn send(&self, datagram: &[u8], to: SocketAddrV4) -> Result<(), Error> {
        self.sender.socket.send_to(datagram, to).await.map(drop).map_err(failed)
    }

    /// The length of the interface's next datagram.
    async fn receive(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        loop {
            let (length, from) = self.sender.socket.recv_from(buffer).await.map_err(failed)?;
            if from.ip() == *self.control.ip() {
                return Ok(length);
            }
        }
    }

    /// Sends `request`, and gives the first answer that `pick` takes, if one comes in time.
    async fn ask<T>(
        &self,
        request: &[u8],
        pick: impl Fn(Frame) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        self.send(request, self.control).await?;
        let answer = async {
            let mut buffer = [0; BUFFER_BYTES];
            loop {
                let length = self.receive(&mut buffer).await?;
                if let Some(answer) = Frame::decode(&buffer[..length]).and_then(&pick) {
                    return Ok(answer);
                }
            }
        };
        timeout(CONNECT_TIMEOUT, answer).await.ok().transpose()
    }

    /// A refusal does not say that security is its cause, but the interface's description does.
    async fn explain(&self, status: u8) -> Error {
        let is_secured = |frame: Frame| match frame {
            Frame::Described(description) => Some(description.secures(Family::Tunnelling)),
            _ => None,
        };
        let [_, extended_search] = frame::searches(self.own);
        match status {
            NO_MORE_CONNECTIONS | NO_MORE_UNIQUE_CONNECTIONS | NO_BUS => complaint(status),
            _ if self.ask(&extended_search, is_secured).await == Ok(Some(true)) => {
                Error::new("the interface requires KNX IP Secure, which is not supported")
            }
            _ => complaint(status),
        }
    }
}

fn complaint(status: u8) -> Error {
    Error::new(match status {
        UNKNOWN_CHANNEL => "the interface has forgotten the tunnel, as after a restart",
        UNSUPPORTED_CONNECTION => {
            "the interface gives no plain tunnel: it only routes, or requires KNX IP Secure"
        }
        NO_MORE_CONNECTIONS | NO_MORE_UNIQUE_CONNECTIONS => {
            "the interface has no free tunnel; one that was not closed is free after two minutes"
        }
        NO_BUS => "the interface has lost the bus",
        _ => return Error::new(format!("the interface reports error 0x{status:02X}")),
    })
}

/// A tunnel that was granted. Dropping it gives it back, since an interface has few.
struct Channel {
    peer: Peer,
    id: u8,
    data: SocketAddrV4,
    address: IndividualAddress,
    /// Once the interface has closed it, its id may be another client's.
    is_open: bool,
}

impl Channel {
    async fn open(control: SocketAddrV4, routes_back: bool) -> Result<Option<Self>, Error> {
        let sender = own_address(control).and_then(Sender::bind).map_err(failed)?;
        let own = if routes_back { ROUTE_BACK } else { sender.address };
        let peer = Peer { sender, control, own };
        let request = frame::connect(own);
        let answer = peer.ask(&request, |frame| match frame {
            Frame::Connected { channel, data_endpoint, address } => {
                Some(Ok((channel, data_endpoint, address)))
            }
            Frame::Refused { status } => Some(Err(status)),
            _ => None,
        });
        match answer.await? {
            None => Ok(None),
            Some(Err(status)) => Err(peer.explain(status).await),
            Some(Ok((id, named, address))) => {
                // Behind NAT it names an address that cannot be reached, or none.
                let is_usable = named.ip() == control.ip() && named.port() != 0;
                let data = if is_usable { named } else { control };
                Ok(Some(Self { peer, id, data, address, is_open: true }))
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.is_open {
            let Peer { sender, control, own } = &self.peer;
            // Past the runtime, which may be shutting down.
            let socket = SockRef::from(&sender.socket);
            _ = socket.send_to(&frame::disconnect(self.id, *own), &(*control).into());
        }
    }
}

/// The one telegram that is under way.
struct Outgoing {
    telegram: Telegram,
    /// It is taken when the confirmation comes, which can be before the acknowledgement.
    reply: Option<Reply>,
    stage: Stage,
    deadline: Instant,
}

#[derive(PartialEq)]
enum Stage {
    Sent,
    Repeated,
    Acknowledged,
}

struct Tunnel<'a> {
    channel: Channel,
    hub: &'a Hub,
    outgoing: Option<Outgoing>,
    next_out: u8,
    next_in: u8,
    /// When to give up on a request that the interface has skipped.
    gap_deadline: Option<Instant>,
    next_heartbeat: Instant,
    missed_heartbeats: u32,
    missed_confirmations: u32,
    pings: Vec<Reply>,
}

impl<'a> Tunnel<'a> {
    fn new(channel: Channel, hub: &'a Hub) -> Self {
        Self {
            channel,
            hub,
            outgoing: None,
            next_out: 0,
            next_in: 0,
            gap_deadline: None,
            // Its answer brings the link up, or says that the interface has no bus.
            next_heartbeat: Instant::now(),
            missed_heartbeats: 0,
            missed_confirmations: 0,
            pings: Vec::new(),
        }
    }

    async fn run(&mut self, queue: &mut Queue) -> Result<Infallible, Error> {
        let mut buffer = [0; BUFFER_BYTES];
        loop {
            let deadlines = [self.outgoing.as_ref().map(|it| it.deadline), self.gap_deadline];
            let deadline = deadlines.into_iter().flatten().fold(self.next_heartbeat, Instant::min);
            tokio::select! {
                // An answer that waits in the socket is not late.
                biased;
                length = self.channel.peer.receive(&mut buffer) => {
                    if let Some(frame) = Frame::decode(&buffer[..length?]) {
                        self.handle(frame).await?;
                    }
                }
                () = sleep_until(deadline) => self.expire(deadline).await?,
                Some(ping) = queue.pings.recv() => self.ping(ping),
                request = queue.requests.next(), if self.outgoing.is_none() => {
                    self.begin(request).await?;
                }
            }
        }
    }

    async fn handle(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        let id = self.channel.id;
        match frame {
            Frame::Tunnelled { channel, sequence, cemi } if channel == id => {
                self.take_in(sequence, cemi).await?;
            }
            Frame::Ack { channel, sequence, status: 0 }
                if (channel, sequence) == (id, self.next_out) =>
            {
                if let Some(outgoing) = &mut self.outgoing {
                    outgoing.stage = Stage::Acknowledged;
                    outgoing.deadline = Instant::now() + CONFIRMATION_TIMEOUT;
                    self.next_out = sequence.wrapping_add(1);
                }
            }
            Frame::ConnectionState { channel, status: 0 } if channel == id => {
                self.missed_heartbeats = 0;
                self.hub.set_up();
                self.pings.drain(..).for_each(|ping| _ = ping.send(Ok(())));
            }
            Frame::ConnectionState { channel, status } if channel == id => {
                self.channel.is_open = status != UNKNOWN_CHANNEL;
                return Err(complaint(status));
            }
            Frame::Disconnect { channel } if channel == id => {
                self.channel.is_open = false;
                self.channel.peer.send(&frame::disconnected(id), self.channel.peer.control).await?;
                return Err(Error::new("the interface closed the tunnel"));
            }
            _ => {}
        }
        self.outgoing.take_if(|it| it.stage == Stage::Acknowledged && it.reply.is_none());
        Ok(())
    }

    async fn take_in(&mut self, sequence: u8, cemi: &[u8]) -> Result<(), Error> {
        let is_new = sequence == self.next_in;
        if !is_new && sequence != self.next_in.wrapping_sub(1) {
            self.gap_deadline.get_or_insert(Instant::now() + GAP_TIMEOUT);
            return Ok(());
        }
        if is_new {
            (self.next_in, self.gap_deadline) = (sequence.wrapping_add(1), None);
            self.missed_confirmations = 0;
            match Cemi::decode(cemi) {
                Some(cemi) if cemi.code == Code::Indication => self.hub.heard(cemi),
                Some(cemi) if cemi.code == Code::Confirmation => self.confirm(&cemi),
                _ => {}
            }
        }
        self.channel.peer.send(&frame::ack(self.channel.id, sequence), self.channel.data).await
    }

    fn confirm(&mut self, Cemi { telegram, has_failed, .. }: &Cemi) {
        if !has_failed {
            self.hub.sent(telegram);
        }
        let is_it = |it: &&mut Outgoing| {
            (it.telegram.address, &it.telegram.content) == (telegram.address, &telegram.content)
        };
        if let Some(reply) = self.outgoing.as_mut().filter(is_it).and_then(|it| it.reply.take()) {
            // One device's refusal spoils the acknowledgement of all the others, which may have acted.
            let why = format!("the bus did not acknowledge the telegram to {}", telegram.address);
            _ = reply.send(if *has_failed { Err(unclear(why)) } else { Ok(()) });
        }
    }

    async fn begin(&mut self, Request { telegram, reply, .. }: Request) -> Result<(), Error> {
        let telegram = Telegram { sender: self.channel.address, ..telegram };
        if let Err(why) = self.transmit(&telegram).await {
            _ = reply.send(Err(CallError::Unreachable(why.clone())));
            return Err(why);
        }
        let deadline = Instant::now() + ACK_TIMEOUT;
        self.outgoing =
            Some(Outgoing { telegram, reply: Some(reply), stage: Stage::Sent, deadline });
        Ok(())
    }

    async fn transmit(&self, telegram: &Telegram) -> Result<(), Error> {
        let Channel { peer, id, data, .. } = &self.channel;
        peer.send(&frame::tunnelled(*id, self.next_out, &telegram.encode(Code::Request)), *data)
            .await
    }

    fn ping(&mut self, ping: Reply) {
        self.pings.push(ping);
        if self.missed_heartbeats == 0 {
            self.next_heartbeat = Instant::now();
        }
    }

    /// Deals with all that was due by `deadline`.
    async fn expire(&mut self, deadline: Instant) -> Result<(), Error> {
        if self.gap_deadline.is_some_and(|at| at <= deadline) {
            return Err(Error::new("a telegram from the interface was lost"));
        }
        if self.next_heartbeat <= deadline {
            if self.missed_heartbeats == MOST_MISSES {
                return Err(Error::new(NO_ANSWER));
            }
            self.missed_heartbeats += 1;
            self.next_heartbeat = Instant::now() + HEARTBEAT_PERIOD;
            let Channel { peer, id, .. } = &self.channel;
            peer.send(&frame::heartbeat(*id, peer.own), peer.control).await?;
        }
        let Some(outgoing) = self.outgoing.as_mut().filter(|it| it.deadline <= deadline) else {
            return Ok(());
        };
        match outgoing.stage {
            // The interface knows a repeat by its number, so the bus gets it once.
            Stage::Sent => {
                (outgoing.stage, outgoing.deadline) =
                    (Stage::Repeated, Instant::now() + ACK_TIMEOUT);
                let telegram = outgoing.telegram.clone();
                self.transmit(&telegram).await
            }
            Stage::Repeated => Err(Error::new(NO_ANSWER)),
            Stage::Acknowledged => self.give_up_confirmation(),
        }
    }

    /// A tunnel can be dead while its heartbeats are answered.
    fn give_up_confirmation(&mut self) -> Result<(), Error> {
        if let Some(Outgoing { telegram, reply: Some(reply), .. }) = self.outgoing.take() {
            let why = format!("the interface did not confirm the telegram to {}", telegram.address);
            _ = reply.send(Err(unclear(why)));
        }
        self.missed_confirmations += 1;
        match self.missed_confirmations {
            ..MOST_MISSES => Ok(()),
            _ => Err(Error::new("the interface takes telegrams, but confirms none")),
        }
    }

    fn fail_all(self, why: &Error) {
        for reply in self.outgoing.and_then(|it| it.reply).into_iter().chain(self.pings) {
            _ = reply.send(Err(CallError::Lost(why.clone())));
        }
    }
}

fn unclear(why: String) -> CallError {
    CallError::Unclear(Error::new(why))
}
