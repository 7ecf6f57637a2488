//! The band of tiles at the top of each picture, which spells the place's name for machines.
//!
//! Its bits are a length, the name in UTF-8 padded with zeros, and a CRC-32 of both, all scrambled
//! so that the band looks even.

use std::io::Cursor;

use fastrand::Rng;
use zune_jpeg::JpegDecoder;

use super::{HEIGHT, WIDTH};

/// The longest name of a place, in bytes.
pub const MAX_NAME: usize = 45;
/// The side of a tile, in pixels.
pub const TILE: usize = 4;
const COLUMNS: usize = WIDTH / TILE;
const BYTES: usize = 1 + MAX_NAME + 4;

/// The top left pixel of each tile, and whether the tile is light.
pub fn tiles(place: &str) -> impl Iterator<Item = ((usize, usize), bool)> {
    let mut bytes = vec![place.len().min(MAX_NAME) as u8];
    bytes.extend(place.bytes());
    bytes.resize(1 + MAX_NAME, 0);
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    scramble(&mut bytes);
    (0..8 * BYTES).map(move |bit| (corner(bit), bytes[bit / 8] >> (bit % 8) & 1 == 1))
}

/// Which place a simulated camera's JPEG shows, told from its pixels alone.
///
/// `None` if it shows no place, as when the head was on its way, or is no such picture.
pub fn place_shown(jpeg: &[u8]) -> Option<String> {
    let mut decoder = JpegDecoder::new(Cursor::new(jpeg));
    decoder.decode_headers().ok()?;
    decoder.info().filter(|i| (usize::from(i.width), usize::from(i.height)) == (WIDTH, HEIGHT))?;
    let pixels = decoder.decode().ok()?;

    let mut bytes = [0; BYTES];
    for bit in 0..8 * BYTES {
        let (x, y) = corner(bit);
        let green = pixels.get(3 * ((y + TILE / 2) * WIDTH + x + TILE / 2) + 1)?;
        bytes[bit / 8] |= u8::from(*green > 127) << (bit % 8);
    }
    scramble(&mut bytes);
    let (content, checksum) = bytes.split_last_chunk()?;
    let (&length, name) = content.split_first()?;
    let name = name.get(..length.into())?.to_vec();
    String::from_utf8(name).ok().filter(|_| crc32fast::hash(content).to_be_bytes() == *checksum)
}

fn corner(bit: usize) -> (usize, usize) {
    (bit % COLUMNS * TILE, bit / COLUMNS * TILE)
}

/// Doing it twice undoes it.
fn scramble(bytes: &mut [u8]) {
    let mut rng = Rng::with_seed(0);
    bytes.iter_mut().for_each(|byte| *byte ^= rng.u8(..));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{Aim, Frame, PLACES};

    fn photo(place: Option<&str>) -> Vec<u8> {
        let aim = Aim { pan: 10.0, tilt: -5.0 };
        let frame = Frame { place: place.map(Into::into), camera: "test".into(), number: 1, aim };
        frame.jpeg().unwrap()
    }

    #[test]
    fn any_place_is_read_back_from_its_picture() {
        for place in PLACES.into_iter().chain(["e", "Büro 3", "金庫室", &"w".repeat(MAX_NAME)])
        {
            assert_eq!(place_shown(&photo(Some(place))).as_deref(), Some(place));
        }
    }

    #[test]
    fn other_bytes_show_no_place() {
        assert_eq!(place_shown(&photo(None)), None);
        assert_eq!(place_shown(&photo(Some("hall"))[..100]), None);
        assert_eq!(place_shown(b"hall"), None);
    }
}
