//! A datagram of BACnet/IP: the link's header, the network's header, and an APDU.

use std::fmt;
use std::net::SocketAddrV4;

use bacnet_encoding::apdu::{Apdu, decode_apdu, encode_apdu};
use bacnet_encoding::npdu::{Npdu, NpduAddress, decode_npdu, encode_npdu};
use bytes::{Bytes, BytesMut};
use transom_sdk::Error;

const BACNET_IP: u8 = 0x81;
const RESULT: u8 = 0x00;
const FORWARDED: u8 = 0x04;
const REGISTER_FOREIGN_DEVICE: u8 = 0x05;
const DISTRIBUTE_BROADCAST: u8 = 0x09;
const UNICAST: u8 = 0x0A;
const BROADCAST: u8 = 0x0B;
const ALL_NETWORKS: u16 = 0xFFFF;

/// The way to a device.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// Its own address, or its router's.
    pub address: SocketAddrV4,
    /// Its network and its MAC, if it is behind a router.
    pub remote: Option<NpduAddress>,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        let Some(NpduAddress { network, mac_address }) = &self.remote else { return Ok(()) };
        let mac: Vec<_> = mac_address.iter().map(u8::to_string).collect();
        write!(f, ", network {network}, MAC {}", mac.join("."))
    }
}

#[derive(Debug)]
pub enum Frame {
    Apdu(Route, Apdu),
    /// A BBMD's answer to a registration or a broadcast.
    BbmdResult {
        is_accepted: bool,
    },
}

/// Gives nothing for noise, and for what concerns only routers and BBMDs.
pub fn decode(datagram: &[u8], sender: SocketAddrV4) -> Option<Frame> {
    let (&[BACNET_IP, function, high, low], _) = datagram.split_first_chunk()? else { return None };
    let body = datagram.get(4..usize::from(u16::from_be_bytes([high, low])))?;
    let (address, npdu) = match function {
        RESULT => return Some(Frame::BbmdResult { is_accepted: body == [0, 0] }),
        UNICAST | BROADCAST => (sender, body),
        FORWARDED => {
            let (&[a, b, c, d, high, low], npdu) = body.split_first_chunk()?;
            (SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low])), npdu)
        }
        _ => return None,
    };
    let npdu = decode_npdu(Bytes::copy_from_slice(npdu)).ok()?;
    let is_for_others = npdu.destination.as_ref().is_some_and(|it| it.network != ALL_NETWORKS);
    if npdu.is_network_message() || is_for_others {
        return None;
    }
    Some(Frame::Apdu(Route { address, remote: npdu.source }, decode_apdu(npdu.payload).ok()?))
}

/// How a message for all devices leaves.
#[derive(Clone, Copy)]
pub enum Spread {
    Broadcast,
    /// To one device or router.
    Unicast,
    ThroughBbmd,
}

pub fn to_one(route: &Route, apdu: &Apdu) -> Result<Vec<u8>, Error> {
    encode(UNICAST, route.remote.clone(), apdu)
}

pub fn to_all(spread: Spread, apdu: &Apdu) -> Result<Vec<u8>, Error> {
    let function = match spread {
        Spread::Broadcast => BROADCAST,
        Spread::Unicast => UNICAST,
        Spread::ThroughBbmd => DISTRIBUTE_BROADCAST,
    };
    let all = NpduAddress { network: ALL_NETWORKS, mac_address: Default::default() };
    encode(function, Some(all), apdu)
}

/// Asks a BBMD to forward its broadcasts for this many seconds.
pub fn registration(seconds: u16) -> Vec<u8> {
    with_header(REGISTER_FOREIGN_DEVICE, &seconds.to_be_bytes())
}

fn encode(function: u8, destination: Option<NpduAddress>, apdu: &Apdu) -> Result<Vec<u8>, Error> {
    let (mut payload, mut body) = (BytesMut::new(), BytesMut::new());
    encode_apdu(&mut payload, apdu).map_err(Error::new)?;
    let expecting_reply = matches!(apdu, Apdu::ConfirmedRequest(_));
    let npdu = Npdu { expecting_reply, destination, payload: payload.freeze(), ..Npdu::default() };
    encode_npdu(&mut body, &npdu).map_err(Error::new)?;
    Ok(with_header(function, &body))
}

fn with_header(function: u8, body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(body.len() + 4).unwrap_or(u16::MAX);
    [&[BACNET_IP, function], &length.to_be_bytes(), body].concat()
}
