//! Group telegrams, and their form in cEMI.

use crate::address::{GroupAddress, IndividualAddress};

/// A standard frame of low priority that is not a repeat.
const FIRST_FLAGS: u8 = 0xBC;
const IS_ORIGINAL: u8 = 0x20;
const HAS_FAILED: u8 = 0x01;
/// For a group, with the usual six hops.
const SECOND_FLAGS: u8 = 0xE0;
const IS_FOR_GROUP: u8 = 0x80;
/// Set in the extended frames of LTE, whose destination is no group address.
const FRAME_FORMAT: u8 = 0x0F;

/// A value as it travels.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Data {
    /// Up to six bits, which share a byte with the service.
    Bits(u8),
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    Read,
    Response(Data),
    Write(Data),
    /// Any of those, encrypted by KNX Data Secure.
    Secured,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Telegram {
    pub sender: IndividualAddress,
    pub address: GroupAddress,
    pub content: Content,
}

/// The message codes of cEMI.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Request = 0x11,
    Indication = 0x29,
    Confirmation = 0x2E,
}

/// A telegram, with what the interface says of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cemi {
    pub code: Code,
    pub telegram: Telegram,
    /// Whether its sender sent it again because nothing on the bus had acknowledged it.
    pub is_repeat: bool,
    /// Whether it confirms a failure.
    pub has_failed: bool,
}

impl Cemi {
    /// Gives nothing for what is not a group telegram, such as those with which ETS programs.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[code, extra], rest) = bytes.split_first_chunk()?;
        let codes = [Code::Request, Code::Indication, Code::Confirmation];
        let code = codes.into_iter().find(|&known| known as u8 == code)?;
        let (&[first, second, s0, s1, d0, d1, length, high, low], rest) =
            rest.get(extra.into()..)?.split_first_chunk()?;
        if second & (IS_FOR_GROUP | FRAME_FORMAT) != IS_FOR_GROUP {
            return None;
        }
        let data = match rest.get(..usize::from(length).checked_sub(1)?)? {
            [] => Data::Bits(low & 0x3F),
            bytes => Data::Bytes(bytes.to_vec()),
        };
        let content = match (high, low) {
            (0x00, 0x00..0x40) => Content::Read,
            (0x00, 0x40..0x80) => Content::Response(data),
            (0x00, 0x80..0xC0) => Content::Write(data),
            (0x03, 0xF1) => Content::Secured,
            _ => return None,
        };
        let telegram = Telegram {
            sender: IndividualAddress(u16::from_be_bytes([s0, s1])),
            address: GroupAddress(u16::from_be_bytes([d0, d1])),
            content,
        };
        let (is_repeat, has_failed) = (first & IS_ORIGINAL == 0, first & HAS_FAILED != 0);
        Some(Self { code, telegram, is_repeat, has_failed })
    }
}

impl Telegram {
    pub fn encode(&self, code: Code) -> Vec<u8> {
        let (service, data) = match &self.content {
            Content::Read | Content::Secured => (0x00, &Data::Bits(0)),
            Content::Response(data) => (0x40, data),
            Content::Write(data) => (0x80, data),
        };
        let (bits, bytes) = match data {
            Data::Bits(bits) => (*bits, &[][..]),
            Data::Bytes(bytes) => (0, &bytes[..]),
        };
        [
            &[code as u8, 0, FIRST_FLAGS, SECOND_FLAGS][..],
            &self.sender.0.to_be_bytes(),
            &self.address.0.to_be_bytes(),
            &[bytes.len() as u8 + 1, 0, service | bits],
            bytes,
        ]
        .concat()
    }
}
