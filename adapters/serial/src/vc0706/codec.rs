//! The VC0706's requests and replies. It does no I/O.

const REQUEST: u8 = 0x56;
const REPLY: u8 = 0x76;
/// A reply's header, which also stands before and after a piece of the picture.
const HEADER: usize = 5;
const LONGEST_DATA: usize = 16;
/// The pause before a piece of the picture, in hundredths of a millisecond.
const DELAY: u16 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Version,
    Reset,
    Freeze,
    /// Modules differ in the code that resumes.
    Resume(u8),
    Length,
    Read {
        offset: u32,
        count: u32,
    },
    AskSize,
    SetSize(u8),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Data(Vec<u8>),
    Refusal(u8),
    /// A piece of the picture that gained or lost bytes on the way.
    Damaged,
}

impl Request {
    fn parts(self) -> (u8, Vec<u8>) {
        match self {
            Self::Version => (0x11, vec![]),
            Self::Reset => (0x26, vec![]),
            Self::Freeze => (0x36, vec![0x00]),
            Self::Resume(code) => (0x36, vec![code]),
            Self::Length => (0x34, vec![0x00]),
            Self::Read { offset, count } => {
                let [offset, count] = [offset, count].map(u32::to_be_bytes);
                (0x32, [&[0x00, 0x0A][..], &offset, &count, &DELAY.to_be_bytes()].concat())
            }
            Self::AskSize => (0x30, vec![0x04, 0x01, 0x00, 0x19]),
            Self::SetSize(code) => (0x31, vec![0x04, 0x01, 0x00, 0x19, code]),
        }
    }

    pub fn encode(self, unit: u8) -> Vec<u8> {
        let (command, data) = self.parts();
        [vec![REQUEST, unit, command, data.len() as u8], data].concat()
    }

    pub fn longest_reply(self) -> usize {
        match self {
            Self::Read { count, .. } => 2 * HEADER + count as usize,
            _ => HEADER + LONGEST_DATA,
        }
    }

    /// Its reply, once all of that is in `heard`. Whatever comes before it is skipped.
    pub fn find_reply(self, heard: &[u8], unit: u8) -> Option<Reply> {
        let start = [REPLY, unit, self.parts().0];
        let is_header = |it: &[u8]| it[..3] == start && usize::from(it[4]) <= LONGEST_DATA;
        let (header, rest) = heard[heard.windows(HEADER).position(is_header)?..].split_at(HEADER);
        match (self, header[3]) {
            // The picture may hold what looks like the trailer, so its bytes are counted.
            (Self::Read { count, .. }, 0) => {
                let (piece, after) = rest.split_at_checked(count as usize)?;
                let is_whole = after.get(..HEADER)? == header;
                Some(if is_whole { Reply::Data(piece.into()) } else { Reply::Damaged })
            }
            (_, 0) => rest.get(..header[4].into()).map(|data| Reply::Data(data.into())),
            (_, status) => Some(Reply::Refusal(status)),
        }
    }
}

/// Whether `heard` has the last of the lines that a module prints as it starts.
pub fn has_started(heard: &[u8]) -> bool {
    heard.windows(10).any(|line| line == b"Init end\r\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::hex;

    #[test]
    fn requests_are_as_documented() {
        assert_eq!(Request::Freeze.encode(0), hex("56 00 36 01 00"));
        let read = Request::Read { offset: 0x2C00, count: 0x2E0 };
        assert_eq!(read.encode(0), hex("56 00 32 0C 00 0A 00 00 2C 00 00 00 02 E0 00 64"));
    }

    #[test]
    fn a_reply_is_found_behind_noise_and_a_motion_report() {
        let heard = hex("13 76 76 00 39 00 00 76 00 34 00 04 00 00 2E E0");
        assert_eq!(Request::Length.find_reply(&heard, 0), Some(Reply::Data(hex("00 00 2E E0"))));
        assert_eq!(Request::Length.find_reply(&heard[..15], 0), None);
        assert_eq!(Request::Length.find_reply(&heard, 1), None);
        assert_eq!(Request::Freeze.find_reply(&hex("76 00 36 04 00"), 0), Some(Reply::Refusal(4)));
    }

    #[test]
    fn a_piece_is_counted_and_its_trailer_checked() {
        let find = |heard| Request::Read { offset: 0, count: 8 }.find_reply(&hex(heard), 0);
        let piece = Reply::Data(hex("76 00 32 00 00 01 02 03"));
        assert_eq!(find("76 00 32 00 00  76 00 32 00 00 01 02 03  76 00 32 00 00"), Some(piece));
        assert_eq!(find("76 00 32 00 00  76 00 32 00 00 01 02 03"), None);
        let longer = "76 00 32 00 00  01 02 03 04 05 06 07 08 09  76 00 32 00 00";
        assert_eq!(find(longer), Some(Reply::Damaged));
    }
}
