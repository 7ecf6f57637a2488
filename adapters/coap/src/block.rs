//! The Block1 and Block2 options (RFC 7959). coap-lite's own type stops at 4,096 blocks.

use coap_lite::{CoapOption, Packet};

use crate::failure::Failure;
use crate::message;

/// The largest block, in bytes.
pub const LARGEST: usize = 1024;
const MAX_NUMBER: usize = (1 << 20) - 1;

/// One block of a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block {
    /// Where in the body it starts: a multiple of `size`.
    pub offset: usize,
    /// A power of two from 16 to 1024.
    pub size: usize,
    pub has_more: bool,
}

impl Block {
    /// The block that this option of `packet` describes, if it has the option.
    pub fn of(packet: &Packet, option: CoapOption) -> Result<Option<Self>, Failure> {
        if packet.get_first_option(option).is_none() {
            return Ok(None);
        }
        match message::number(packet, option).map(|value| value as usize) {
            Some(value) if value >> 4 <= MAX_NUMBER && value & 7 != 7 => {
                let size = 16 << (value & 7);
                Ok(Some(Self { offset: (value >> 4) * size, size, has_more: value & 8 != 0 }))
            }
            _ => Err(Failure::unclear("the answer has a malformed block option")),
        }
    }

    /// Makes it this option of `packet`.
    pub fn put(self, packet: &mut Packet, option: CoapOption) -> Result<(), Failure> {
        let number = self.offset / self.size;
        if number > MAX_NUMBER {
            return Err(Failure::refused("the body has more blocks than CoAP can number"));
        }
        let value = (number as u32) << 4 | u32::from(self.has_more) << 3 | (self.size.ilog2() - 4);
        message::set_number(packet, option, value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_written_and_read() {
        for (block, bytes) in [
            (Block { offset: 0, size: 16, has_more: false }, &[][..]),
            (Block { offset: 512, size: 512, has_more: false }, &[0x15]),
            (Block { offset: 0, size: 64, has_more: true }, &[0x0a]),
            (Block { offset: 5000 * 1024, size: 1024, has_more: true }, &[0x01, 0x38, 0x8e]),
        ] {
            let mut packet = Packet::new();
            block.put(&mut packet, CoapOption::Block2).unwrap();
            assert_eq!(packet.get_first_option(CoapOption::Block2).unwrap(), bytes);
            assert_eq!(Block::of(&packet, CoapOption::Block2).unwrap(), Some(block));
        }
    }

    #[test]
    fn a_reserved_size_and_an_overlong_number_are_malformed() {
        for bytes in [vec![0x07], vec![1, 0, 0, 0], vec![1; 9]] {
            let mut packet = Packet::new();
            packet.add_option(CoapOption::Block2, bytes);
            assert!(Block::of(&packet, CoapOption::Block2).is_err());
        }
    }
}
