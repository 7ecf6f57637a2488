//! VISCA's packets, and the header that Sony puts before them on UDP. It does no I/O.

const END: u8 = 0xFF;
/// The highest speeds that every model takes.
const PAN_SPEED: u8 = 0x18;
const TILT_SPEED: u8 = 0x14;

/// Numbers the cameras along a daisy chain.
pub const ADDRESS_SET: [u8; 4] = [0x88, 0x30, 0x01, END];
/// Makes a camera on UDP forget the sequence number.
pub const SEQUENCE_RESET: [u8; 9] = [0x02, 0x00, 0x00, 0x01, 0, 0, 0, 0, 0x01];

pub const BUFFER_FULL: u8 = 0x03;
pub const CANCELLED: u8 = 0x04;
pub const NOT_NOW: u8 = 0x41;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Move {
        pan: i16,
        tilt: i16,
    },
    Zoom(u16),
    Recall(u8),
    /// Empties the two sockets in which commands run.
    Clear,
    AskPanTilt,
    AskZoom,
    AskPower,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Accepted {
        socket: u8,
    },
    Completed {
        socket: u8,
    },
    /// The answer to an inquiry, a nibble in each byte.
    Data(Vec<u8>),
    Error {
        socket: u8,
        code: u8,
    },
}

impl Request {
    pub fn encode(self, address: u8) -> Vec<u8> {
        let body = match self {
            Self::Move { pan, tilt } => {
                let [pan, tilt] = [pan, tilt].map(|steps| nibbles(steps.cast_unsigned()));
                [&[0x01, 0x06, 0x02, PAN_SPEED, TILT_SPEED][..], &pan, &tilt].concat()
            }
            Self::Zoom(steps) => [&[0x01, 0x04, 0x47][..], &nibbles(steps)].concat(),
            Self::Recall(preset) => vec![0x01, 0x04, 0x3F, 0x02, preset],
            Self::Clear => vec![0x01, 0x00, 0x01],
            Self::AskPanTilt => vec![0x09, 0x06, 0x12],
            Self::AskZoom => vec![0x09, 0x04, 0x47],
            Self::AskPower => vec![0x09, 0x04, 0x00],
        };
        [&[0x80 | address][..], &body, &[END]].concat()
    }

    /// As a datagram with Sony's header.
    pub fn encode_for_udp(self, sequence: u32) -> Vec<u8> {
        let packet = self.encode(1);
        let kind = if self.nibbles_in_answer().is_some() { 0x10 } else { 0x00 };
        [&[0x01, kind, 0x00, packet.len() as u8][..], &sequence.to_be_bytes(), &packet].concat()
    }

    /// Whether `reply` can be the first to this request, and is not about an earlier one.
    pub fn is_answered_by(self, reply: &Reply) -> bool {
        match (reply, self.nibbles_in_answer()) {
            (Reply::Error { code: CANCELLED, .. }, _) => false,
            (Reply::Error { socket, .. }, Some(_)) => *socket == 0,
            (Reply::Data(nibbles), wanted) => wanted == Some(nibbles.len()),
            (_, Some(_)) => false,
            // Some cameras complete at once, with no socket.
            (Reply::Completed { socket }, None) => *socket == 0,
            (Reply::Accepted { .. } | Reply::Error { .. }, None) => true,
        }
    }

    fn nibbles_in_answer(self) -> Option<usize> {
        match self {
            Self::AskPanTilt => Some(8),
            Self::AskZoom => Some(4),
            Self::AskPower => Some(1),
            _ => None,
        }
    }
}

fn nibbles(number: u16) -> [u8; 4] {
    [12, 8, 4, 0].map(|shift| (number >> shift & 0xF) as u8)
}

pub fn number(nibbles: &[u8]) -> u16 {
    nibbles.iter().fold(0, |number, &nibble| number << 4 | u16::from(nibble))
}

pub fn explain(code: u8) -> String {
    match code {
        0x01 | 0x02 => "it does not know the command, or the target is out of its range".into(),
        BUFFER_FULL => "it is busy".into(),
        NOT_NOW => "it cannot do that now, as in standby or with an empty preset".into(),
        _ => format!("error {code:02X}"),
    }
}

/// The replies among these bytes from the camera at `address`, or with none from any.
///
/// Some cameras answer from address 0, which no other can have. Noise before a header is skipped.
pub fn replies(heard: &[u8], address: Option<u8>) -> impl Iterator<Item = Reply> {
    heard.split_inclusive(|&byte| byte == END).filter_map(move |packet| {
        let packet = packet.strip_suffix(&[END])?;
        let start = packet.iter().rposition(|&byte| byte & 0x8F == 0x80)?;
        let (sender, (&kind, rest)) = (packet[start] >> 4 & 7, packet[start + 1..].split_first()?);
        if sender != 0 && address.is_some_and(|address| address != sender) {
            return None;
        }
        let socket = Some(kind & 0xF).filter(|&socket| socket <= 2)?;
        match (kind >> 4, rest) {
            (4, []) => Some(Reply::Accepted { socket }),
            (5, []) => Some(Reply::Completed { socket }),
            (5, data) if data.iter().all(|&nibble| nibble <= 0xF) => Some(Reply::Data(data.into())),
            (6, &[code]) => Some(Reply::Error { socket, code }),
            _ => None,
        }
    })
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Datagram<'a> {
    Reply { sequence: u32, packet: &'a [u8] },
    SequenceReset,
    OutOfSequence,
}

/// The datagrams with Sony's header among these bytes.
pub fn datagrams(mut heard: &[u8]) -> Vec<Datagram<'_>> {
    let mut found = Vec::new();
    while let [_, next @ ..] = heard {
        let &[major @ (1 | 2), _, 0, length @ 1..=16, a, b, c, d, ref rest @ ..] = heard else {
            heard = next;
            continue;
        };
        let Some((packet, rest)) = rest.split_at_checked(length.into()) else { break };
        found.push(match (major, packet) {
            (2, [0x01]) => Datagram::SequenceReset,
            (2, _) => Datagram::OutOfSequence,
            _ => Datagram::Reply { sequence: u32::from_be_bytes([a, b, c, d]), packet },
        });
        heard = rest;
    }
    found
}

/// What has become of the commands that a camera accepted.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sockets {
    pub is_busy: bool,
    pub has_failed: bool,
}

impl Sockets {
    pub fn after(replies: impl IntoIterator<Item = Reply>) -> Self {
        // Some cameras give one number to two commands.
        let mut running = Vec::new();
        let mut has_failed = false;
        for reply in replies {
            let (socket, is_failure) = match reply {
                Reply::Accepted { socket } => {
                    running.push(socket);
                    continue;
                }
                Reply::Completed { socket } | Reply::Error { socket, code: CANCELLED } => {
                    (socket, false)
                }
                Reply::Error { socket, .. } => (socket, true),
                Reply::Data(_) => continue,
            };
            if let Some(position) = running.iter().position(|&known| known == socket) {
                running.remove(position);
                has_failed |= is_failure;
            }
        }
        Self { is_busy: !running.is_empty(), has_failed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::hex;

    #[test]
    fn requests_are_as_documented() {
        let turn = Request::Move { pan: 648, tilt: -144 };
        assert_eq!(turn.encode(1), hex("81 01 06 02 18 14 00 02 08 08 0F 0F 07 00 FF"));
        assert_eq!(Request::Zoom(0x2000).encode(7), hex("87 01 04 47 02 00 00 00 FF"));
        assert_eq!(Request::Recall(3).encode(1), hex("81 01 04 3F 02 03 FF"));
        let inquiry = hex("01 10 00 05 00 00 01 02 81 09 06 12 FF");
        assert_eq!(Request::AskPanTilt.encode_for_udp(0x102), inquiry);
    }

    #[test]
    fn replies_are_picked_from_noise_echoes_and_other_cameras() {
        let heard =
            hex("81 09 06 12 FF 90 13 A0 41 FF 90 38 FF 90 51 FF 3C 90 90 50 0F 0F 07 00 FF 90 41");
        let found: Vec<_> = replies(&heard, Some(1)).collect();
        assert_eq!(found, [Reply::Completed { socket: 1 }, Reply::Data(hex("0F 0F 07 00"))]);
        assert_eq!(found.iter().position(|it| Request::AskZoom.is_answered_by(it)), Some(1));
        assert!(!found.iter().any(|it| Request::Recall(1).is_answered_by(it)));
        assert_eq!(number(&hex("0F 0F 07 00")).cast_signed(), -144);
    }

    #[test]
    fn a_reply_may_bear_address_0_or_on_a_link_of_its_own_any() {
        let count = |address| replies(&hex("80 41 FF A0 41 FF 90 41 FF"), address).count();
        assert_eq!([Some(3), Some(1), None].map(count), [1, 2, 3]);
    }

    #[test]
    fn a_sequence_number_may_hold_the_end_byte() {
        let heard = hex(
            "77 02 01 00 01 00 00 00 00 01 01 11 00 03 00 00 00 FF 90 41 FF 02 00 00 02 00 00 00 00 0F 01",
        );
        let reply = Datagram::Reply { sequence: 255, packet: &[0x90, 0x41, 0xFF] };
        assert_eq!(datagrams(&heard), [Datagram::SequenceReset, reply, Datagram::OutOfSequence]);
    }

    #[test]
    fn sockets_follow_their_commands() {
        for (heard, is_busy, has_failed) in [
            ("90 52 FF 90 41 FF 90 42 FF 90 51 FF", true, false),
            ("90 41 FF 90 41 FF 90 51 FF", true, false),
            ("90 41 FF 90 42 FF 90 61 04 FF 90 60 41 FF 90 52 FF", false, false),
            ("90 41 FF 90 61 41 FF", false, true),
        ] {
            assert_eq!(
                Sockets::after(replies(&hex(heard), Some(1))),
                Sockets { is_busy, has_failed }
            );
        }
    }
}
