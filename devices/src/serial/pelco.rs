//! A Pelco-D receiver. It answers queries, and nothing else.

use std::collections::VecDeque;

use super::Firmware;
use crate::Gimbal;

pub struct Receiver {
    address: u8,
    gimbal: Gimbal,
    /// The latest seven bytes.
    window: VecDeque<u8>,
}

impl Receiver {
    pub fn new(address: u8, gimbal: Gimbal) -> Self {
        Self { address, gimbal, window: VecDeque::new() }
    }

    fn obey(&self, command: u8, data: u16) -> Option<Vec<u8>> {
        let angle = f64::from(data) / 100.0 - if data > 18_000 { 360.0 } else { 0.0 };
        let [pan, tilt, zoom] = self.gimbal.pose();
        let on_the_wire = |degrees: f64| ((degrees + 360.0) * 100.0).round() as u32 % 36_000;
        match command {
            0x07 => _ = self.gimbal.recall(data.into()),
            0x4B if data < 36_000 => self.gimbal.drive([Some(angle), None, None]),
            0x4D if data < 36_000 => self.gimbal.drive([None, Some(-angle), None]),
            0x4F => self.gimbal.drive([None, None, Some(f64::from(data) / 65_535.0)]),
            0x51 => return Some(self.say(0x59, on_the_wire(pan))),
            0x53 => return Some(self.say(0x5B, on_the_wire(-tilt))),
            0x55 => return Some(self.say(0x5D, (zoom * 65_535.0).round() as u32)),
            _ => {}
        }
        None
    }

    fn say(&self, response: u8, value: u32) -> Vec<u8> {
        let body = [self.address, 0, response, (value / 256) as u8, value as u8];
        [&[0xFF][..], &body, &[sum(&body)]].concat()
    }
}

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>() as u8
}

impl Firmware for Receiver {
    fn hear(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut said = Vec::new();
        for &byte in bytes {
            self.window.push_back(byte);
            if self.window.len() > 7 {
                self.window.pop_front();
            }
            if let [0xFF, address, 0, command, high, low, check] = *self.window.make_contiguous()
                && address == self.address
                && check == sum(&[address, command, high, low])
            {
                self.window.clear();
                said.extend(self.obey(command, u16::from_be_bytes([high, low])));
            }
        }
        said
    }
}
