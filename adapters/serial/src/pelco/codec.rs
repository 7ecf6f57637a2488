//! Pelco-D's seven-byte frames. It does no I/O.

const SYNC: u8 = 0xFF;
pub const FRAME: usize = 7;

/// Each axis has the command that sets it, that asks for it, and that tells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis(u8, u8, u8);

pub const PAN: Axis = Axis(0x4B, 0x51, 0x59);
pub const TILT: Axis = Axis(0x4D, 0x53, 0x5B);
pub const ZOOM: Axis = Axis(0x4F, 0x55, 0x5D);

fn frame(address: u8, command: u8, data: u16) -> [u8; FRAME] {
    let [high, low] = data.to_be_bytes();
    let sum = [command, high, low].into_iter().fold(address, u8::wrapping_add);
    [SYNC, address, 0, command, high, low, sum]
}

pub fn recall(address: u8, preset: u8) -> [u8; FRAME] {
    frame(address, 0x07, preset.into())
}

impl Axis {
    pub fn set(self, address: u8, value: u16) -> [u8; FRAME] {
        frame(address, self.0, value)
    }

    pub fn ask(self, address: u8) -> [u8; FRAME] {
        frame(address, self.1, 0)
    }

    /// The answer to [`ask`](Self::ask). Nothing is escaped, so a frame may start at any byte.
    pub fn find(self, heard: &[u8], address: u8) -> Option<u16> {
        heard.windows(FRAME).find_map(|window| {
            let value = u16::from_be_bytes([window[4], window[5]]);
            (window == frame(address, self.2, value)).then_some(value)
        })
    }
}

/// An angle as hundredths of a degree, from 0 to 35999.
pub fn hundredths(degrees: f64) -> u16 {
    (degrees * 100.0).round().rem_euclid(36_000.0) as u16
}

/// The angle above -180 and up to 180.
pub fn degrees(hundredths: u16) -> f64 {
    let hundredths = i32::from(hundredths) % 36_000;
    f64::from(if hundredths > 18_000 { hundredths - 36_000 } else { hundredths }) / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::hex;

    #[test]
    fn requests_are_as_documented() {
        assert_eq!(recall(2, 5)[..], hex("FF 02 00 07 00 05 0E"));
        assert_eq!(PAN.set(2, hundredths(123.45))[..], hex("FF 02 00 4B 30 39 B6"));
        assert_eq!(TILT.set(2, hundredths(-10.0))[..], hex("FF 02 00 4D 88 B8 8F"));
        assert_eq!(TILT.ask(2)[..], hex("FF 02 00 53 00 00 55"));
        assert_eq!([hundredths(-0.001), hundredths(360.0)], [0, 0]);
        assert_eq!([35_000, 18_000].map(degrees), [-10.0, 180.0]);
    }

    #[test]
    fn an_answer_is_picked_from_echoes_bad_sums_and_other_heads() {
        let others =
            "FF 02 00 51 00 00 53  FF 02 00 0E  FF 03 00 59 30 39 C5  FF 02 00 59 30 39 C5 FF";
        assert_eq!(PAN.find(&hex(others), 2), None);
        assert_eq!(PAN.find(&hex(&format!("{others} FF 02 00 59 01 FF 5B")), 2), Some(511));
    }
}
