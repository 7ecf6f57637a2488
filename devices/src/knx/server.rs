//! The router's side of KNXnet/IP.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use super::installation::{Installation, KnxQuirk};

pub const GROUP: Ipv4Addr = Ipv4Addr::new(224, 0, 23, 12);
/// How long a tunnel outlasts its last heartbeat.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(120);
const NAME: &[u8] = b"Simulated KNX router";
/// 1.1.0 and 1.1.7.
const OWN_ADDRESS: [u8; 2] = [0x11, 0];
const DEVICE_ADDRESS: [u8; 2] = [0x11, 7];

pub type Datagram = (Vec<u8>, SocketAddrV4);

pub struct Server {
    pub installation: Installation,
    address: SocketAddrV4,
    routes: bool,
    tunnels: Vec<Tunnel>,
    last_channel: u8,
    outbox: Vec<Datagram>,
}

struct Tunnel {
    channel: u8,
    client: SocketAddrV4,
    next_in: u8,
    next_out: u8,
    last_heartbeat: Instant,
    is_dead: bool,
}

impl Server {
    pub fn new(address: SocketAddrV4, routes: bool) -> Self {
        let (installation, tunnels, outbox) = Default::default();
        Self { installation, address, routes, tunnels, last_channel: 0, outbox }
    }

    pub fn set_quirks(&mut self, quirks: &[KnxQuirk]) {
        self.installation.quirks = quirks.into();
        self.tunnels.iter_mut().for_each(|it| it.is_dead = quirks.contains(&KnxQuirk::DeadTunnels));
    }

    pub fn tunnels(&self) -> usize {
        self.tunnels.len()
    }

    pub fn restart(&mut self) {
        self.tunnels.clear();
    }

    /// A device sends a telegram.
    pub fn report(&mut self, address: [u8; 3], data: &[u8]) -> Vec<Datagram> {
        self.indicate(address, data);
        std::mem::take(&mut self.outbox)
    }

    pub fn handle(&mut self, datagram: &[u8], from: SocketAddrV4) -> Vec<Datagram> {
        self.tunnels.retain(|tunnel| tunnel.last_heartbeat.elapsed() < TUNNEL_TIMEOUT);
        if let [0x06, 0x10, family, service, high, low, body @ ..] = datagram
            && usize::from(u16::from_be_bytes([*high, *low])) == datagram.len()
        {
            self.serve([*family, *service], body, from);
        }
        std::mem::take(&mut self.outbox)
    }

    fn serve(&mut self, service: [u8; 2], body: &[u8], from: SocketAddrV4) -> Option<()> {
        match (service, body) {
            ([0x02, 0x01], _) => self.describe([0x02, 0x02], self.endpoint(body, from)?),
            ([0x02, 0x0B], _) if self.has(KnxQuirk::IpSecure) => {
                self.describe([0x02, 0x0C], self.endpoint(body, from)?);
            }
            ([0x02, 0x05], [.., 4, 4, 2, 0]) => {
                self.connect(self.endpoint(body, from)?, self.endpoint(body.get(8..)?, from)?);
            }
            ([0x02, request @ (0x07 | 0x09)], [channel, 0, endpoint @ ..]) => {
                let client = self.endpoint(endpoint, from)?;
                let found = self.tunnels.iter().position(|tunnel| tunnel.channel == *channel);
                match (found, request) {
                    (Some(at), 0x07) => self.tunnels[at].last_heartbeat = Instant::now(),
                    (Some(at), _) => _ = self.tunnels.remove(at),
                    (None, _) => {}
                }
                let status = if found.is_some() { 0 } else { 0x21 };
                self.send([0x02, request + 1], &[*channel, status], client);
            }
            ([0x04, 0x20], [4, channel, sequence, 0, cemi @ ..]) => {
                self.take_tunnelled(*channel, *sequence, cemi);
            }
            // Its own multicast comes back, from its own port.
            ([0x05, 0x30], [0x29, 0, _, _, s0, s1, ..])
                if [*s0, *s1] != DEVICE_ADDRESS && !self.is_own(from) =>
            {
                self.take_routed(body);
            }
            _ => {}
        }
        Some(())
    }

    fn is_own(&self, from: SocketAddrV4) -> bool {
        let own = self.address.ip();
        from.port() == self.address.port() && (own == from.ip() || own.is_unspecified())
    }

    fn has(&self, quirk: KnxQuirk) -> bool {
        self.installation.has(quirk)
    }

    /// Where a client wants its answer.
    fn endpoint(&self, bytes: &[u8], from: SocketAddrV4) -> Option<SocketAddrV4> {
        match *bytes {
            [8, 1, 0, 0, 0, 0, 0, 0, ..] => (!self.has(KnxQuirk::NoNat)).then_some(from),
            [8, 1, a, b, c, d, high, low, ..] => {
                Some(SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low])))
            }
            _ => None,
        }
    }

    fn own_endpoint(&self) -> Vec<u8> {
        [&[8, 1][..], &self.address.ip().octets(), &self.address.port().to_be_bytes()].concat()
    }

    fn describe(&mut self, service: [u8; 2], to: SocketAddrV4) {
        let mut device =
            [&[54, 1, 2, 0][..], &OWN_ADDRESS, &[0; 8], &GROUP.octets(), &[0; 6], NAME].concat();
        device.resize(54, 0);
        let core = if self.has(KnxQuirk::IpSecure) { 2 } else { 1 };
        let mut families = vec![6, 2, 2, core, 4, 1];
        if self.routes {
            families.extend([5, 1]);
            families[0] += 2;
        }
        if service == [0x02, 0x0C] {
            families.extend([6, 6, 4, 1, 5, 1]);
        }
        self.send(service, &[self.own_endpoint(), device, families].concat(), to);
    }

    fn connect(&mut self, control: SocketAddrV4, client: SocketAddrV4) {
        let most = if self.has(KnxQuirk::OneTunnel) { 1 } else { 4 };
        if self.has(KnxQuirk::IpSecure) {
            return self.send([0x02, 0x06], &[0, 0x22], control);
        } else if self.tunnels.len() >= most {
            return self.send([0x02, 0x06], &[0, 0x24], control);
        }
        let is_free = |id: &u8| *id != 0 && self.tunnels.iter().all(|it| it.channel != *id);
        let mut ids = (1..=255).map(|step| self.last_channel.wrapping_add(step));
        let channel = ids.find(is_free).unwrap_or_default();
        self.last_channel = channel;
        let last_heartbeat = Instant::now();
        let tunnel =
            Tunnel { channel, client, next_in: 0, next_out: 0, last_heartbeat, is_dead: false };
        self.tunnels.push(tunnel);
        let body = [&[channel, 0][..], &self.own_endpoint(), &[4, 4, 0x11, 250 + channel % 5]];
        self.send([0x02, 0x06], &body.concat(), control);
    }

    fn take_tunnelled(&mut self, channel: u8, sequence: u8, cemi: &[u8]) {
        let Some(at) = self.tunnels.iter().position(|it| it.channel == channel) else { return };
        let Tunnel { client, next_in, is_dead, .. } = self.tunnels[at];
        let is_new = sequence == next_in;
        let is_repeat = sequence.wrapping_add(1) == next_in;
        if is_repeat || is_new && !self.has(KnxQuirk::LostAcks) {
            self.send([0x04, 0x21], &[4, channel, sequence, 0], client);
        }
        if !is_new {
            return;
        }
        self.tunnels[at].next_in = sequence.wrapping_add(1);
        let (Some((address, data)), [0x11, 0, flags, rest @ ..], false) =
            (parse(cemi), cemi, is_dead)
        else {
            return;
        };
        let answers = self.installation.carry(address, data);
        if !self.has(KnxQuirk::NoConfirmations) {
            self.tunnel(at, &[&[0x2E, 0, flags | u8::from(answers.is_none())], rest].concat());
        }
        if let Some(answers) = answers {
            self.spread(&[&[0x29, 0, *flags], rest].concat(), Some(at), true);
            answers.iter().for_each(|(address, data)| self.indicate(*address, data));
        }
    }

    fn take_routed(&mut self, cemi: &[u8]) {
        let Some((address, data)) = parse(cemi).filter(|_| !self.has(KnxQuirk::IpSecure)) else {
            return;
        };
        if self.has(KnxQuirk::Busy) {
            self.multicast([0x05, 0x32], &[6, 0, 0, 100, 0, 0]);
        }
        let Some(answers) = self.installation.carry(address, data) else {
            return self.multicast([0x05, 0x31], &[4, 0, 0, 1]);
        };
        self.spread(cemi, None, false);
        answers.iter().for_each(|(address, data)| self.indicate(*address, data));
    }

    /// Tells all clients of a device's telegram.
    fn indicate(&mut self, [main, middle, sub]: [u8; 3], data: &[u8]) {
        let payload = match self.has(KnxQuirk::DataSecure) {
            true => [&[0x03, 0xF1, 0x10][..], &[0x5A; 12]].concat(),
            false => [&[0], data].concat(),
        };
        let repeats = if self.has(KnxQuirk::BusRepeats) { 3 } else { 0 };
        for flags in [0xBC].into_iter().chain(std::iter::repeat_n(0x9C, repeats)) {
            let head = [&[0x29, 0, flags, 0xE0][..], &DEVICE_ADDRESS, &[main << 3 | middle, sub]];
            let cemi = [&head.concat()[..], &[payload.len() as u8 - 1], &payload].concat();
            self.spread(&cemi, None, true);
        }
    }

    /// Sends an indication to each tunnel but the one that it came by, and by routing if `routes`.
    fn spread(&mut self, cemi: &[u8], origin: Option<usize>, routes: bool) {
        for at in (0..self.tunnels.len()).filter(|&at| Some(at) != origin) {
            self.tunnel(at, cemi);
        }
        if routes && self.has(KnxQuirk::IpSecure) {
            self.multicast([0x09, 0x50], &[0x5A; 48]);
        } else if routes {
            self.multicast([0x05, 0x30], cemi);
        }
    }

    fn tunnel(&mut self, at: usize, cemi: &[u8]) {
        let Tunnel { channel, client, next_out, is_dead: false, .. } = self.tunnels[at] else {
            return;
        };
        self.tunnels[at].next_out = next_out.wrapping_add(1);
        for _ in 0..=u8::from(self.has(KnxQuirk::Repeats)) {
            self.send([0x04, 0x20], &[&[4, channel, next_out, 0], cemi].concat(), client);
        }
    }

    fn multicast(&mut self, service: [u8; 2], body: &[u8]) {
        if self.routes {
            self.send(service, body, SocketAddrV4::new(GROUP, self.address.port()));
        }
    }

    fn send(&mut self, service: [u8; 2], body: &[u8], to: SocketAddrV4) {
        let length = (body.len() as u16 + 6).to_be_bytes();
        self.outbox.push(([&[0x06, 0x10][..], &service, &length, body].concat(), to));
    }
}

/// The group address and the data of a cEMI frame.
fn parse(cemi: &[u8]) -> Option<([u8; 3], &[u8])> {
    let [_, 0, _, 0x80..=0xFF, _, _, high, low, length, 0, data @ ..] = cemi else { return None };
    (usize::from(*length) == data.len()).then_some(([high >> 3, high & 7, *low], data))
}
