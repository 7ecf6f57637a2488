//! A VISCA camera, with its two sockets.

use super::Firmware;
use crate::Gimbal;

const STEPS_PER_DEGREE: f64 = 14.4;
const ZOOM_STEPS: f64 = 16_384.0;

/// What a socket waits for.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    Turn,
    Zoom,
    EmptyPreset,
}

pub struct Camera {
    address: u8,
    is_numbered: bool,
    gimbal: Gimbal,
    packet: Vec<u8>,
    sockets: [Option<Job>; 2],
}

impl Camera {
    pub fn new(address: u8, gimbal: Gimbal) -> Self {
        let address = address & 7;
        Self { address, is_numbered: address == 1, gimbal, packet: Vec::new(), sockets: [None; 2] }
    }

    fn say(&self, body: &[u8]) -> Vec<u8> {
        [&[(self.address + 8) << 4][..], body, &[0xFF]].concat()
    }

    fn obey(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        if packet == [0x88, 0x30, 0x01] {
            self.is_numbered = true;
            return Some(vec![0x88, 0x30, self.address + 1, 0xFF]);
        }
        let body = packet.strip_prefix(&[0x80 + self.address]).filter(|_| self.is_numbered)?;
        let [pan, tilt, zoom] = self.gimbal.pose();
        let answer = match *body {
            [0x09, 0x06, 0x12] => {
                [vec![0x50], spread(pan * STEPS_PER_DEGREE), spread(tilt * STEPS_PER_DEGREE)]
                    .concat()
            }
            [0x09, 0x04, 0x47] => [vec![0x50], spread(zoom * ZOOM_STEPS)].concat(),
            [0x09, 0x04, 0x00] => vec![0x50, 0x02],
            [0x01, 0x00, 0x01] => {
                self.sockets = [None; 2];
                vec![0x50]
            }
            [cancel @ (0x21 | 0x22)] => {
                let was_running = self.sockets[usize::from(cancel - 0x21)].take().is_some();
                vec![cancel + 0x40, if was_running { 0x04 } else { 0x05 }]
            }
            [0x01, ref command @ ..] => match self.sockets.iter().position(Option::is_none) {
                None => vec![0x60, 0x03],
                Some(free) => {
                    self.sockets[free] = self.start(command);
                    self.sockets[free].map_or(vec![0x60, 0x02], |_| vec![0x41 + free as u8])
                }
            },
            _ => vec![0x60, 0x02],
        };
        Some(self.say(&answer))
    }

    fn start(&self, command: &[u8]) -> Option<Job> {
        match *command {
            [0x06, 0x02, 1..=0x18, 1..=0x18, ref to @ ..] if to.len() == 8 => {
                let [pan, tilt] = [&to[..4], &to[4..]].map(|it| gather(it) / STEPS_PER_DEGREE);
                (pan.abs() <= 180.0 && tilt.abs() <= 90.0).then(|| {
                    self.gimbal.drive([Some(pan), Some(tilt), None]);
                    Job::Turn
                })
            }
            [0x04, 0x47, ref to @ ..] if to.len() == 4 => {
                self.gimbal.drive([None, None, Some(gather(to) / ZOOM_STEPS)]);
                Some(Job::Zoom)
            }
            [0x04, 0x3F, 0x02, preset] if self.gimbal.recall(preset.into()) => Some(Job::Turn),
            [0x04, 0x3F, 0x02, _] => Some(Job::EmptyPreset),
            _ => None,
        }
    }
}

fn spread(steps: f64) -> Vec<u8> {
    let bytes = (steps.round() as i16).to_be_bytes();
    bytes.into_iter().flat_map(|byte| [byte / 16, byte % 16]).collect()
}

fn gather(digits: &[u8]) -> f64 {
    let unsigned = digits.iter().fold(0.0, |sum, &digit| sum * 16.0 + f64::from(digit));
    if unsigned < 32_768.0 { unsigned } else { unsigned - 65_536.0 }
}

impl Firmware for Camera {
    fn hear(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut said = Vec::new();
        for &byte in bytes {
            if byte == 0xFF {
                let packet = std::mem::take(&mut self.packet);
                said.extend(self.obey(&packet));
            } else if self.packet.len() < 16 {
                self.packet.push(byte);
            }
        }
        said
    }

    fn tick(&mut self) -> Vec<Vec<u8>> {
        let (is_turning, is_zooming) = self.gimbal.is_busy();
        let mut said = Vec::new();
        for (index, number) in [(0, 1), (1, 2)] {
            let is_over = |job: &mut Job| match job {
                Job::Turn => !is_turning,
                Job::Zoom => !is_zooming,
                Job::EmptyPreset => true,
            };
            match self.sockets[index].take_if(is_over) {
                Some(Job::EmptyPreset) => said.push(self.say(&[0x60 + number, 0x41])),
                Some(_) => said.push(self.say(&[0x50 + number])),
                None => {}
            }
        }
        said
    }
}

/// A way in which real VISCA cameras on IP are reported to stray from the standard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ViscaQuirk {
    /// Its replies bear address 2, though it is asked at 1.
    OddAddress,
    /// Its replies all bear sequence number 1.
    FixedSequence,
}

impl ViscaQuirk {
    /// Each quirk, with its name on the command line.
    pub const ALL: &[(&str, Self)] =
        &[("odd-address", Self::OddAddress), ("fixed-sequence", Self::FixedSequence)];
}

/// A camera behind Sony's header. It takes nothing until its sequence number has been reset.
pub struct OverIp {
    camera: Camera,
    latest: Option<u32>,
    /// The sequence number of the command in each socket.
    commands: [u32; 2],
    quirks: Vec<ViscaQuirk>,
}

impl OverIp {
    pub fn new(gimbal: Gimbal, quirks: Vec<ViscaQuirk>) -> Self {
        Self { camera: Camera::new(1, gimbal), latest: None, commands: [0; 2], quirks }
    }

    fn reply(&self, sequence: u32, packet: &[u8]) -> Vec<u8> {
        let mut packet = packet.to_vec();
        if self.quirks.contains(&ViscaQuirk::OddAddress) {
            packet[0] = 0xA0;
        }
        let is_fixed = self.quirks.contains(&ViscaQuirk::FixedSequence);
        wrap([0x01, 0x11], if is_fixed { 1 } else { sequence }, &packet)
    }
}

fn wrap(kind: [u8; 2], sequence: u32, payload: &[u8]) -> Vec<u8> {
    [&kind[..], &(payload.len() as u16).to_be_bytes(), &sequence.to_be_bytes(), payload].concat()
}

impl Firmware for OverIp {
    fn hear(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        let Some((&[kind, _, high, low, ref sequence @ ..], payload)) =
            datagram.split_first_chunk::<8>()
        else {
            return Vec::new();
        };
        let sequence = u32::from_be_bytes(*sequence);
        if kind == 0x02 && payload == [0x01] {
            self.latest = Some(0);
            return vec![wrap([0x02, 0x01], sequence, &[0x01])];
        } else if kind != 0x01 || usize::from(u16::from_be_bytes([high, low])) != payload.len() {
            return vec![wrap([0x02, 0x00], sequence, &[0x0F, 0x02])];
        } else if self.latest.is_none_or(|latest| sequence <= latest) {
            return vec![wrap([0x02, 0x00], sequence, &[0x0F, 0x01])];
        }
        self.latest = Some(sequence);
        let replies = self.camera.hear(payload);
        for reply in &replies {
            if let [_, accepted @ (0x41 | 0x42), _] = reply[..] {
                self.commands[usize::from(accepted - 0x41)] = sequence;
            }
        }
        replies.iter().map(|reply| self.reply(sequence, reply)).collect()
    }

    fn tick(&mut self) -> Vec<Vec<u8>> {
        let ends = self.camera.tick().into_iter();
        ends.map(|end| self.reply(self.commands[usize::from(end[1] % 16 - 1)], &end)).collect()
    }
}
