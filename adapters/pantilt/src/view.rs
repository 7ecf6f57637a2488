//! Tells whether two frames show the same view, for a head that says nothing of its moves.
//!
//! It compares where the coarse picture has edges. Those stay when the light changes or someone
//! walks past, and all shift when the head turns.

use bytes::Bytes;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// The cells that a picture is reduced to.
const COLUMNS: usize = 32;
const ROWS: usize = 24;
/// Decoding takes a byte for each.
const MOST_PIXELS: usize = 50_000_000;
/// The least step in brightness, of 255, from one cell to the next that is an edge.
const EDGE: f64 = 6.0;
/// With fewer edges a picture is dark or blank, but for the camera's own captions.
const FEWEST_EDGES: usize = 120;
/// The share of its edges that a view keeps, in percent.
const KEPT_PERCENT: usize = 60;

/// Nothing, if the frames show too little to tell.
pub async fn is_same_view(a: &Bytes, b: &Bytes) -> Option<bool> {
    let (a, b) = (a.clone(), b.clone());
    tokio::task::spawn_blocking(move || compare(&a, &b)).await.ok()?
}

fn compare(a: &[u8], b: &[u8]) -> Option<bool> {
    if a == b {
        return Some(true);
    }
    let (mut edges, mut kept) = (0, 0);
    for (a, b) in steps(a)?.into_iter().zip(steps(b)?) {
        let greater = a.abs().max(b.abs());
        if greater >= EDGE {
            edges += 1;
            kept += usize::from((a - b).abs() <= greater / 4.0);
        }
    }
    (edges >= FEWEST_EDGES).then_some(100 * kept >= KEPT_PERCENT * edges)
}

/// The steps in brightness from each cell to the one on its right, and to the one below.
fn steps(jpeg: &[u8]) -> Option<Vec<f64>> {
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::Luma);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(jpeg), options);
    decoder.decode_headers().ok()?;
    let (width, height) = decoder.dimensions()?;
    if width < COLUMNS || height < ROWS || width * height > MOST_PIXELS {
        return None;
    }
    let pixels = decoder.decode().ok().filter(|pixels| pixels.len() == width * height)?;
    let mut sums = vec![(0.0, 0.0); COLUMNS * ROWS];
    for (y, row) in pixels.chunks(width).enumerate() {
        for (x, pixel) in row.iter().enumerate() {
            let (sum, count) = &mut sums[y * ROWS / height * COLUMNS + x * COLUMNS / width];
            (*sum, *count) = (*sum + f64::from(*pixel), *count + 1.0);
        }
    }
    let cells: Vec<f64> = sums.into_iter().map(|(sum, count)| sum / count).collect();
    let across = cells.chunks(COLUMNS).flat_map(|row| row.windows(2).map(|it| it[1] - it[0]));
    let down = cells.iter().zip(&cells[COLUMNS..]).map(|(upper, lower)| lower - upper);
    Some(across.chain(down).collect())
}
