//! Makes a photo small enough to send.

use jpeg_encoder::{ColorType, Encoder};
use transom_sdk::{Blob, Error};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// Decoding takes three bytes for each.
const MOST_PIXELS: usize = 50_000_000;
const QUALITY: u8 = 75;
/// About what a detailed scene takes at that quality, which gives the size to try first.
const PIXELS_A_BYTE: f64 = 8.0;

struct Picture {
    width: usize,
    height: usize,
    rgb: Vec<u8>,
}

/// The same picture in at most `limit` bytes. It takes a while.
pub fn shrink(photo: &Blob, limit: usize) -> Result<Blob, Error> {
    let jpeg = photo.content().filter(|_| photo.media_type() == "image/jpeg");
    let original = Picture::decode(jpeg.ok_or_else(|| Error::new("it is not a JPEG"))?)?;
    let mut area =
        (limit as f64 * PIXELS_A_BYTE / (original.width * original.height) as f64).min(1.0);
    loop {
        let side = |length: usize| ((length as f64 * area.sqrt()) as usize).max(1);
        let (width, height) = (side(original.width), side(original.height));
        let jpeg = original.scaled(width, height).encode()?;
        if jpeg.len() <= limit {
            return Ok(Blob::new(jpeg));
        } else if width * height == 1 {
            return Err(Error::new("no JPEG is that small"));
        }
        area *= 0.85 * limit as f64 / jpeg.len() as f64;
    }
}

impl Picture {
    fn decode(jpeg: &[u8]) -> Result<Self, Error> {
        let damaged = |why| Error::new(format!("it is damaged ({why:?})"));
        let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(jpeg), options);
        decoder.decode_headers().map_err(damaged)?;
        let (width, height) = decoder.dimensions().unwrap_or_default();
        if !(1..=MOST_PIXELS).contains(&(width * height)) {
            return Err(Error::new(format!("it is {width} by {height} pixels")));
        }
        let mut rgb = decoder.decode().map_err(damaged)?;
        if rgb.len() == width * height {
            rgb = rgb.into_iter().flat_map(|grey| [grey; 3]).collect();
        }
        match rgb.len() == 3 * width * height {
            true => Ok(Self { width, height, rgb }),
            false => Err(Error::new("its colours are of an unusual kind")),
        }
    }

    /// Each pixel is the mean of those that it covers.
    fn scaled(&self, width: usize, height: usize) -> Self {
        let mut rgb = Vec::with_capacity(3 * width * height);
        let pixels = self.rgb.as_chunks::<3>().0;
        for y in 0..height {
            let rows = y * self.height / height..(y + 1) * self.height / height;
            for x in 0..width {
                let (left, right) = (x * self.width / width, (x + 1) * self.width / width);
                let mut sums = [0; 3];
                for pixel in rows.clone().flat_map(|row| &pixels[row * self.width..][left..right]) {
                    sums.iter_mut().zip(pixel).for_each(|(sum, &part)| *sum += u64::from(part));
                }
                rgb.extend(sums.map(|sum| (sum / (rows.len() * (right - left)) as u64) as u8));
            }
        }
        Self { width, height, rgb }
    }

    fn encode(&self) -> Result<Vec<u8>, Error> {
        let mut jpeg = Vec::new();
        let (width, height) = (self.width as u16, self.height as u16);
        let encoded =
            Encoder::new(&mut jpeg, QUALITY).encode(&self.rgb, width, height, ColorType::Rgb);
        encoded.map_err(Error::new).map(|()| jpeg)
    }
}
