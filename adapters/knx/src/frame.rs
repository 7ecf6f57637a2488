//! The datagrams of KNXnet/IP that a client sends and receives.

use std::net::{Ipv4Addr, SocketAddrV4};

use crate::address::IndividualAddress;

pub const PORT: u16 = 3671;
pub const GROUP: Ipv4Addr = Ipv4Addr::new(224, 0, 23, 12);
/// As an endpoint, it asks to be answered wherever the request came from, which passes NAT.
pub const ROUTE_BACK: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
/// More than any datagram has.
pub const BUFFER_BYTES: usize = 1024;

const HEADER: [u8; 2] = [0x06, 0x10];

const SEARCH_REQUEST: u16 = 0x0201;
const SEARCH_RESPONSE: u16 = 0x0202;
const CONNECT_REQUEST: u16 = 0x0205;
const CONNECT_RESPONSE: u16 = 0x0206;
const CONNECTION_STATE_REQUEST: u16 = 0x0207;
const CONNECTION_STATE_RESPONSE: u16 = 0x0208;
const DISCONNECT_REQUEST: u16 = 0x0209;
const DISCONNECT_RESPONSE: u16 = 0x020A;
const EXTENDED_SEARCH_REQUEST: u16 = 0x020B;
const EXTENDED_SEARCH_RESPONSE: u16 = 0x020C;
const TUNNELLING_REQUEST: u16 = 0x0420;
const TUNNELLING_ACK: u16 = 0x0421;
const ROUTING_INDICATION: u16 = 0x0530;
const ROUTING_LOST: u16 = 0x0531;
const ROUTING_BUSY: u16 = 0x0532;
const SECURE_WRAPPER: u16 = 0x0950;
const SECURE_TIMER_NOTIFY: u16 = 0x0955;

/// The kinds of block in a description.
const DEVICE_INFO: u8 = 0x01;
const SUPPORTED_FAMILIES: u8 = 0x02;
const SECURED_FAMILIES: u8 = 0x06;

/// A family of services.
#[derive(Clone, Copy)]
pub enum Family {
    Core = 0x02,
    Tunnelling = 0x04,
    Routing = 0x05,
}

/// What a server sends.
#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Described(Description),
    Connected {
        channel: u8,
        data_endpoint: SocketAddrV4,
        address: IndividualAddress,
    },
    Refused {
        status: u8,
    },
    ConnectionState {
        channel: u8,
        status: u8,
    },
    Disconnect {
        channel: u8,
    },
    Tunnelled {
        channel: u8,
        sequence: u8,
        cemi: &'a [u8],
    },
    Ack {
        channel: u8,
        sequence: u8,
        status: u8,
    },
    Routed {
        cemi: &'a [u8],
    },
    Lost {
        count: u16,
    },
    Busy {
        millis: u16,
    },
    /// Anything of KNX IP Secure.
    Secure,
}

impl<'a> Frame<'a> {
    pub fn decode(datagram: &'a [u8]) -> Option<Self> {
        let (&[s0, s1, l0, l1], _) = datagram.strip_prefix(&HEADER)?.split_first_chunk()?;
        let body = datagram.get(6..u16::from_be_bytes([l0, l1]).into())?;
        Some(match (u16::from_be_bytes([s0, s1]), body) {
            (SEARCH_RESPONSE, _) => Self::Described(Description::decode(body, false)?),
            (EXTENDED_SEARCH_RESPONSE, _) => Self::Described(Description::decode(body, true)?),
            (CONNECT_RESPONSE, &[channel, 0, 8, _, a, b, c, d, p0, p1, _, _, a0, a1, ..]) => {
                Self::Connected {
                    channel,
                    data_endpoint: SocketAddrV4::new([a, b, c, d].into(), word(p0, p1)),
                    address: IndividualAddress(word(a0, a1)),
                }
            }
            (CONNECT_RESPONSE, &[_, status @ 1..=255, ..]) => Self::Refused { status },
            (CONNECTION_STATE_RESPONSE, &[channel, status, ..]) => {
                Self::ConnectionState { channel, status }
            }
            (DISCONNECT_REQUEST, &[channel, ..]) => Self::Disconnect { channel },
            (TUNNELLING_REQUEST, &[4, channel, sequence, _, ref cemi @ ..]) => {
                Self::Tunnelled { channel, sequence, cemi }
            }
            (TUNNELLING_ACK, &[4, channel, sequence, status]) => {
                Self::Ack { channel, sequence, status }
            }
            (ROUTING_INDICATION, cemi) => Self::Routed { cemi },
            (ROUTING_LOST, &[4, _, c0, c1]) => Self::Lost { count: word(c0, c1) },
            (ROUTING_BUSY, &[6, _, w0, w1, _, _]) => Self::Busy { millis: word(w0, w1) },
            (SECURE_WRAPPER..=SECURE_TIMER_NOTIFY, _) => Self::Secure,
            _ => return None,
        })
    }
}

/// What a server says of itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Description {
    pub name: String,
    pub address: IndividualAddress,
    pub port: u16,
    pub routing_group: Ipv4Addr,
    is_extended: bool,
    /// Families, each with its version.
    supported: Vec<[u8; 2]>,
    secured: Vec<[u8; 2]>,
}

impl Description {
    fn decode(body: &[u8], is_extended: bool) -> Option<Self> {
        let (&[.., p0, p1], mut blocks) = body.split_first_chunk::<8>()?;
        let (mut device, mut supported, mut secured) = (None, Vec::new(), Vec::new());
        while let [length, kind, ..] = *blocks {
            let (block, rest) = blocks.split_at_checked(length.into())?;
            let content = block.get(2..)?;
            match kind {
                DEVICE_INFO => device = content.first_chunk::<52>(),
                SUPPORTED_FAMILIES => supported = content.as_chunks().0.to_vec(),
                SECURED_FAMILIES => secured = content.as_chunks().0.to_vec(),
                _ => {}
            }
            blocks = rest;
        }
        let device = device?;
        Some(Self {
            name: latin1(&device[22..]),
            address: IndividualAddress(word(device[2], device[3])),
            port: word(p0, p1),
            routing_group: Ipv4Addr::new(device[12], device[13], device[14], device[15]),
            is_extended,
            supported,
            secured,
        })
    }

    pub fn supports(&self, family: Family) -> bool {
        self.supported.iter().any(|&[id, _]| id == family as u8)
    }

    pub fn secures(&self, family: Family) -> bool {
        self.secured.iter().any(|&[id, _]| id == family as u8)
    }

    /// A newer server tells what it secures only when it answers an extended search.
    pub fn is_complete(&self) -> bool {
        let is_newer = |&[id, version]: &[u8; 2]| id == Family::Core as u8 && version >= 2;
        self.is_extended || !self.supported.iter().any(is_newer)
    }
}

/// Text up to its first zero.
pub fn latin1(bytes: &[u8]) -> String {
    bytes.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect()
}

/// The search that all servers answer, and the one that only newer ones do.
pub fn searches(own: SocketAddrV4) -> [Vec<u8>; 2] {
    let wanted_blocks = [6, 0x04, DEVICE_INFO, SUPPORTED_FAMILIES, SECURED_FAMILIES, 0];
    [
        frame(SEARCH_REQUEST, &[&endpoint(own)]),
        frame(EXTENDED_SEARCH_REQUEST, &[&endpoint(own), &wanted_blocks]),
    ]
}

pub fn connect(own: SocketAddrV4) -> Vec<u8> {
    const LINK_LAYER_TUNNEL: [u8; 4] = [4, 0x04, 0x02, 0];
    frame(CONNECT_REQUEST, &[&endpoint(own), &endpoint(own), &LINK_LAYER_TUNNEL])
}

pub fn heartbeat(channel: u8, own: SocketAddrV4) -> Vec<u8> {
    frame(CONNECTION_STATE_REQUEST, &[&[channel, 0], &endpoint(own)])
}

pub fn disconnect(channel: u8, own: SocketAddrV4) -> Vec<u8> {
    frame(DISCONNECT_REQUEST, &[&[channel, 0], &endpoint(own)])
}

pub fn disconnected(channel: u8) -> Vec<u8> {
    frame(DISCONNECT_RESPONSE, &[&[channel, 0]])
}

pub fn tunnelled(channel: u8, sequence: u8, cemi: &[u8]) -> Vec<u8> {
    frame(TUNNELLING_REQUEST, &[&[4, channel, sequence, 0], cemi])
}

pub fn ack(channel: u8, sequence: u8) -> Vec<u8> {
    frame(TUNNELLING_ACK, &[&[4, channel, sequence, 0]])
}

pub fn routed(cemi: &[u8]) -> Vec<u8> {
    frame(ROUTING_INDICATION, &[cemi])
}

fn frame(service: u16, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&HEADER[..], &service.to_be_bytes(), &(body.len() as u16 + 6).to_be_bytes(), &body].concat()
}

fn endpoint(at: SocketAddrV4) -> [u8; 8] {
    let ([a, b, c, d], [p0, p1]) = (at.ip().octets(), at.port().to_be_bytes());
    [8, 0x01, a, b, c, d, p0, p1]
}

fn word(high: u8, low: u8) -> u16 {
    u16::from_be_bytes([high, low])
}
