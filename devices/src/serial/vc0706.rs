//! A VC0706 module. Once frozen, it keeps its frame until it is resumed.

use super::Firmware;
use crate::Gimbal;

const OK: u8 = 0x00;
const UNKNOWN: u8 = 0x01;
const WRONG_FORMAT: u8 = 0x03;
const NOT_NOW: u8 = 0x04;

pub struct Module {
    gimbal: Gimbal,
    heard: Vec<u8>,
    frozen: Option<Vec<u8>>,
    /// It is stored and told, though the picture is always 320 by 240.
    size: u8,
}

impl Module {
    pub fn new(gimbal: Gimbal) -> Self {
        Self { gimbal, heard: Vec::new(), frozen: None, size: 0x00 }
    }

    fn obey(&mut self, command: u8, data: &[u8]) -> Vec<u8> {
        let reply = |status, data: &[u8]| {
            [&[0x76, 0, command, status, data.len() as u8][..], data].concat()
        };
        match (command, data) {
            (0x11, _) => return reply(OK, b"VC0706 1.00"),
            (0x26, _) => {
                self.frozen = None;
                return [&reply(OK, &[])[..], b"VC0706 1.00\r\nInit end\r\n"].concat();
            }
            (0x30, [4, 1, 0, 0x19]) => return reply(OK, &[self.size]),
            (0x31, &[4, 1, 0, 0x19, size]) => self.size = size,
            (0x36, [0]) if self.frozen.is_none() => self.frozen = self.gimbal.expose().jpeg().ok(),
            (0x36, [0]) => {}
            (0x36, [2 | 3]) => self.frozen = None,
            (0x34, [0]) => {
                return reply(OK, &(self.frozen.as_ref().map_or(0, Vec::len) as u32).to_be_bytes());
            }
            (0x32, &[0, _, a, b, c, d, e, f, g, h, _, _]) => {
                let [offset, count] =
                    [[a, b, c, d], [e, f, g, h]].map(|it| u32::from_be_bytes(it) as usize);
                let Some(picture) = &self.frozen else { return reply(NOT_NOW, &[]) };
                if offset % 4 != 0 || count % 4 != 0 || count > 1 << 16 {
                    return reply(WRONG_FORMAT, &[]);
                }
                let memory = picture.iter().copied().skip(offset).chain(std::iter::repeat(0xA5));
                return [reply(OK, &[]), memory.take(count).collect(), reply(OK, &[])].concat();
            }
            _ => return reply(UNKNOWN, &[]),
        }
        reply(OK, &[])
    }
}

impl Firmware for Module {
    fn hear(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut said = Vec::new();
        for &byte in bytes {
            self.heard.push(byte);
            match self.heard.clone()[..] {
                // Some drivers ask for the version with a length, and no data.
                [0x56, 0, command, length, ref data @ ..]
                    if data.len() == usize::from(length) || command == 0x11 =>
                {
                    self.heard.clear();
                    said.push(self.obey(command, data));
                }
                [0x56] | [0x56, 0] | [0x56, 0, _] | [0x56, 0, _, 0..=16, ..] => {}
                _ => self.heard.clear(),
            }
        }
        said
    }
}
