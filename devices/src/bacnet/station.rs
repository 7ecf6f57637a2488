//! What is at one IP address: a controller, or a router with controllers behind it. It is a BBMD too.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use super::quirk::BacnetQuirk as Quirk;
use super::unit::Unit;

const MAX_FOREIGN_DEVICES: usize = 64;

/// Datagrams, each with where it goes.
pub type Outgoing = Vec<(SocketAddrV4, Vec<u8>)>;

pub struct Station {
    pub address: SocketAddrV4,
    pub broadcast: SocketAddrV4,
    /// The number of the network behind it, if it is a router.
    pub network: Option<u16>,
    pub units: Vec<Unit>,
    pub quirks: Vec<Quirk>,
    /// Until when each is registered.
    pub foreign_devices: BTreeMap<SocketAddrV4, Instant>,
}

fn datagram(function: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[0x81, function], &(body.len() as u16 + 4).to_be_bytes(), &body[..]].concat()
}

/// A network's number and a MAC.
type Remote<'a> = (u16, &'a [u8]);

fn split_address(data: &[u8]) -> Option<(Remote<'_>, &[u8])> {
    let (&[high, low, length], rest) = data.split_first_chunk()?;
    let (mac, rest) = rest.split_at_checked(length.into())?;
    Some(((u16::from_be_bytes([high, low]), mac), rest))
}

impl Station {
    /// Forgets all that it was told.
    pub fn lose_power(&mut self) {
        self.foreign_devices.clear();
        for unit in &mut self.units {
            unit.subscriptions.clear();
            unit.objects.forget_commands();
        }
    }

    pub fn announcements(&self) -> Outgoing {
        let units = self.units.iter().filter(|_| !self.quirks.contains(&Quirk::QuietStart));
        units.flat_map(|unit| self.to_all(unit)).collect()
    }

    pub fn notifications(&mut self) -> Outgoing {
        (0..self.units.len()).flat_map(|position| self.notifications_of(position)).collect()
    }

    fn notifications_of(&mut self, position: usize) -> Outgoing {
        let notifications = self.units[position].notifications(&self.quirks).into_iter();
        notifications.map(|(to, apdu)| self.to_one(&self.units[position], to, &apdu)).collect()
    }

    fn header(&self, unit: &Unit) -> Vec<u8> {
        match self.network.map(u16::to_be_bytes) {
            Some([high, low]) => vec![1, 0x08, high, low, 1, unit.mac],
            None => vec![1, 0],
        }
    }

    fn to_one(&self, unit: &Unit, to: SocketAddrV4, apdu: &[u8]) -> (SocketAddrV4, Vec<u8>) {
        (to, datagram(0x0A, &[&self.header(unit), apdu]))
    }

    /// Its I-Am, for its own subnet and for the foreign devices.
    fn to_all(&self, unit: &Unit) -> Outgoing {
        let (header, i_am) = (self.header(unit), unit.i_am());
        let (ip, port) = (self.address.ip().octets(), self.address.port().to_be_bytes());
        let foreign = self.foreign_devices.iter().filter(|(_, until)| Instant::now() < **until);
        let foreign = foreign.map(|(to, _)| (*to, datagram(0x04, &[&ip, &port, &header, &i_am])));
        foreign.chain([(self.broadcast, datagram(0x0B, &[&header, &i_am]))]).collect()
    }

    pub fn take(&mut self, received: &[u8], from: SocketAddrV4) -> Option<Outgoing> {
        let (&[0x81, function, ..], body) = received.split_first_chunk::<4>()? else { return None };
        let result = |code: u8| Some(vec![(from, datagram(0, &[&[0, code]]))]);
        self.foreign_devices.retain(|_, until| Instant::now() < *until);
        match function {
            0x05 if self.foreign_devices.len() >= MAX_FOREIGN_DEVICES => result(0x30),
            0x05 => {
                let seconds = u16::from_be_bytes(*body.first_chunk()?);
                self.foreign_devices
                    .insert(from, Instant::now() + Duration::from_secs(seconds.into()));
                result(0)
            }
            0x09 if !self.foreign_devices.contains_key(&from) => result(0x60),
            0x09..=0x0B => self.take_message(body, from),
            _ => None,
        }
    }

    fn take_message(&mut self, npdu: &[u8], from: SocketAddrV4) -> Option<Outgoing> {
        // It takes no message of the network layer, and none that has come through a router.
        let (&[1, control], rest) = npdu.split_first_chunk()? else { return None };
        let (destination, apdu) = match control & 0xA8 {
            0 => (None, rest),
            0x20 => split_address(rest).and_then(|(to, rest)| Some((Some(to), rest.get(1..)?)))?,
            _ => return None,
        };
        let mut outgoing = Vec::new();
        for position in 0..self.units.len() {
            let unit = &self.units[position];
            let is_addressed = match destination {
                Some((0xFFFF, _)) => true,
                Some((network, mac)) => self.network == Some(network) && mac == [unit.mac],
                None => self.network.is_none(),
            };
            match apdu {
                _ if !is_addressed => {}
                [0x10, 8, limits @ ..] if unit.is_asked(limits) => {
                    match self.quirks.contains(&Quirk::UnicastIAm) {
                        true => outgoing.push(self.to_one(unit, from, &unit.i_am())),
                        false => outgoing.extend(self.to_all(unit)),
                    }
                }
                [0x00 | 0x02, ..] => {
                    let answer = self.units[position].answer(apdu, from, &self.quirks);
                    outgoing.extend(answer.map(|it| self.to_one(&self.units[position], from, &it)));
                    outgoing.extend(self.notifications_of(position));
                }
                _ => {}
            }
        }
        Some(outgoing)
    }
}
