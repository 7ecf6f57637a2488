//! Finds where an H.264 stream with no IDR pictures can be decoded from (H.264, 7.3 and D.1.8).

/// More than a stream takes to refresh its whole picture.
const MOST_BYTES: usize = 32 << 20;
const SLICE: u8 = 1;
const SEI: u8 = 6;
const RECOVERY_POINT: u8 = 6;
/// A recovery point that needs no further frame. ffmpeg shows no intra frame that lacks one.
const WHOLE_AT_ONCE: &[u8] = &[0, 0, 1, SEI, RECOVERY_POINT, 1, 0xC4, 0x80];

/// Gathers the frames that make one whole picture.
///
/// With open groups that is one intra frame. With intra refresh it is those from a recovery point
/// until it says that the picture is whole.
#[derive(Default)]
pub struct Recovery {
    frames: Vec<u8>,
    /// The reference frames still to come.
    missing: u32,
}

impl Recovery {
    /// Takes in a frame in Annex B, and gives the frames of a picture once it has them all.
    pub fn add(&mut self, frame: &[u8]) -> Option<Vec<u8>> {
        let slice = units(frame).find(|(header, _)| header & 31 == SLICE);
        if slice.is_some_and(|(_, body)| is_intra(body)) {
            *self = Self::default();
            return Some([WHOLE_AT_ONCE, frame].concat());
        }
        if self.missing == 0 {
            let mut messages = units(frame).filter(|(header, _)| header & 31 == SEI);
            self.missing = messages.find_map(|(_, body)| recovery_count(body))?.saturating_add(1);
        }
        self.frames.extend_from_slice(frame);
        self.missing -= u32::from(slice.is_some_and(|(header, _)| header >> 5 != 0));
        if self.frames.len() > MOST_BYTES {
            *self = Self::default();
            return None;
        }
        (self.missing == 0).then(|| std::mem::take(&mut self.frames))
    }
}

/// The header of each unit, and all that follows it.
fn units(frame: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let starts = frame.windows(4).enumerate().filter(|(_, it)| it[..3] == [0, 0, 1]);
    starts.map(move |(at, it)| (it[3], &frame[at + 4..]))
}

/// The numbers in Exp-Golomb code that `bytes` start with.
fn numbers(bytes: &[u8]) -> impl Iterator<Item = u32> {
    let mut bits = bytes.iter().flat_map(|&byte| (0..8).rev().map(move |bit| (byte >> bit) & 1));
    std::iter::from_fn(move || {
        let zeros = bits.by_ref().take(32).position(|bit| bit == 1)?;
        let number = (0..zeros).try_fold(1_u32, |it, _| Some(2 * it + u32::from(bits.next()?)))?;
        Some(number - 1)
    })
}

/// Whether a slice is of type I, which follows the number of its first macroblock.
fn is_intra(slice: &[u8]) -> bool {
    matches!(numbers(slice).nth(1), Some(2 | 7))
}

/// How many reference frames after this one a recovery point among `messages` needs.
fn recovery_count(mut messages: &[u8]) -> Option<u32> {
    // The unit ends with the byte 0x80, and the messages that precede a recovery point are short.
    while let [kind @ 0..=0x7F, size @ 0..=0xFE, rest @ ..] = messages {
        if *kind == RECOVERY_POINT {
            return numbers(rest).next();
        }
        messages = rest.get(usize::from(*size)..)?;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRA: &[u8] = &[0, 0, 1, 0x41, 0x88, 0x80];
    const PREDICTED: &[u8] = &[0, 0, 1, 0x41, 0x9A, 0x20];
    const UNREFERENCED: &[u8] = &[0, 0, 1, 0x01, 0x9E, 0x20];
    /// A picture's timing, and a recovery point that needs two more frames.
    const POINT: &[u8] = &[0, 0, 1, 6, 1, 1, 0x10, 6, 1, 0x71, 0x80];

    #[test]
    fn an_intra_frame_is_a_picture_by_itself() {
        let mut recovery = Recovery::default();
        assert_eq!(
            [PREDICTED, INTRA].map(|it| recovery.add(it)),
            [None, Some([WHOLE_AT_ONCE, INTRA].concat())]
        );
    }

    #[test]
    fn a_gradual_refresh_is_gathered_from_its_recovery_point() {
        let (first, mut recovery) = ([POINT, PREDICTED].concat(), Recovery::default());
        let frames = [PREDICTED, &first, UNREFERENCED, PREDICTED, PREDICTED];
        assert_eq!(
            frames.map(|it| recovery.add(it)),
            [None, None, None, None, Some(frames[1..].concat())]
        );
    }
}
