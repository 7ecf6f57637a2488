//! Looks over SQLite's write-ahead log before SQLite does.
//!
//! SQLite stops at the first bad frame without a word. That is right for a write that a power cut
//! tore, and wrong for damage further up, where it would drop commits that were acknowledged.

const HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const MAGIC: u32 = 0x377f_0682;

#[derive(Debug, PartialEq)]
pub enum Condition {
    Whole,
    /// The last transaction was not written in full.
    Torn,
    /// A transaction is unreadable although a later one was begun, so it had been synced.
    Damaged,
}

struct Frame {
    /// Whether it was written since the log last began again from the top.
    is_current: bool,
    /// Whether it also has the checksum that follows from the frame before it.
    is_sound: bool,
    is_commit: bool,
}

pub fn inspect(log: &[u8]) -> Condition {
    let Some((header, body)) = log.split_at_checked(HEADER).filter(|(_, body)| !body.is_empty())
    else {
        return Condition::Whole;
    };
    let is_big_endian = word(header, 0) == MAGIC + 1;
    let mut previous = [word(header, 24), word(header, 28)];
    // The header is synced before any frame is written.
    if word(header, 0) & !1 != MAGIC || checksum([0, 0], &header[..24], is_big_endian) != previous {
        return Condition::Damaged;
    }
    let frame_size = FRAME_HEADER + word(header, 8) as usize;
    let read_frame = |bytes: &[u8]| {
        let is_current = bytes.get(8..16) == Some(&header[16..24]);
        let start = std::mem::replace(&mut previous, [word(bytes, 16), word(bytes, 20)]);
        let is_sound = is_current && bytes.len() == frame_size && {
            let sum = checksum(start, &bytes[..8], is_big_endian);
            checksum(sum, &bytes[FRAME_HEADER..], is_big_endian) == previous
        };
        Frame { is_current, is_sound, is_commit: word(bytes, 4) != 0 }
    };
    let frames: Vec<Frame> = body.chunks(frame_size).map(read_frame).collect();

    let sound = frames.iter().take_while(|frame| frame.is_sound).count();
    let committed = frames[..sound].iter().rposition(|frame| frame.is_commit).map_or(0, |n| n + 1);
    if frames[sound..].windows(2).any(|pair| pair[0].is_commit && pair[1].is_sound) {
        Condition::Damaged
    } else if frames[committed..].iter().any(|frame| frame.is_current) {
        Condition::Torn
    } else {
        Condition::Whole
    }
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    let word = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    word.map_or(0, |word| u32::from_be_bytes(*word))
}

fn checksum(start: [u32; 2], bytes: &[u8], is_big_endian: bool) -> [u32; 2] {
    let read = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let pairs = bytes.as_chunks::<4>().0.as_chunks::<2>().0;
    pairs.iter().fold(start, |[a, b], [x, y]| {
        let a = a.wrapping_add(read(*x)).wrapping_add(b);
        [a, b.wrapping_add(read(*y)).wrapping_add(a)]
    })
}
