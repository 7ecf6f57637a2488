//! What a camera sees.

use std::convert::Infallible;

use embedded_graphics::mono_font::iso_8859_1::{FONT_6X10, FONT_10X20};
use embedded_graphics::mono_font::{MonoFont, MonoTextStyle};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{Ellipse, Line, PrimitiveStyle};
use embedded_graphics::text::{Alignment, Text};
use jpeg_encoder::{ColorType, Encoder, EncodingError};

use super::{Aim, HEIGHT, WIDTH, mosaic, rng_of};

const RIGHT: i32 = WIDTH as i32;
const BOTTOM: i32 = HEIGHT as i32;
/// Where the wall meets the floor.
const HORIZON: i32 = 160;

/// A colour, as `0xRRGGBB`.
type Colour = u32;
const INK: Colour = 0x14_18_22;
const PAPER: Colour = 0xf4_ee_dc;
const LAMPLIGHT: Colour = 0xff_d9_8a;
const WALLS: [Colour; 6] = [0x5b_8a_9a, 0xb0_84_62, 0x7d_96_6c, 0x8a_7c_a6, 0xb5_a0_6c, 0xa0_6c_6c];

/// One exposure.
pub struct Frame {
    /// The place that the head points at, if any.
    pub place: Option<String>,
    pub camera: String,
    pub number: u64,
    pub aim: Aim,
}

impl Frame {
    pub fn jpeg(&self) -> Result<Vec<u8>, EncodingError> {
        let mut canvas = Canvas(vec![0; 3 * WIDTH * HEIGHT]);
        match &self.place {
            Some(place) => canvas.place(place, self.number),
            None => canvas.blur(),
        }
        let Self { camera, number, aim: Aim { pan, tilt }, .. } = self;
        canvas.block((0, BOTTOM - 14), (RIGHT, 14), INK);
        let caption = format!("{camera}  #{number}  pan {pan:.0}°  tilt {tilt:.0}°");
        canvas.text(&caption, (RIGHT / 2, BOTTOM - 4), &FONT_6X10, PAPER);

        let mut jpeg = Vec::new();
        Encoder::new(&mut jpeg, 85).encode(
            &canvas.0,
            WIDTH as u16,
            HEIGHT as u16,
            ColorType::Rgb,
        )?;
        Ok(jpeg)
    }
}

/// RGB bytes, row by row.
struct Canvas(Vec<u8>);

impl Canvas {
    fn place(&mut self, place: &str, frame: u64) {
        let wall = WALLS[rng_of(place).usize(..WALLS.len())];
        if place == "yard" {
            self.outdoors()
        } else {
            self.room(wall)
        }
        match place {
            "yard" => self.tree(),
            "vault" => self.safe(),
            "garage" => self.shutter(),
            _ => self.door(),
        }
        // No two places of a real building line up pixel for pixel.
        let mut rng = rng_of(place);
        self.0.rotate_right(3 * (rng.usize(..20) * WIDTH + rng.usize(..24)));
        self.intruder(125 + (frame % 5) as i32 * 14);
        self.sign(place);
        let (light, dark) = (mix(wall, PAPER, 70), mix(wall, INK, 70));
        for ((x, y), is_light) in mosaic::tiles(place) {
            let side = mosaic::TILE as i32;
            self.block((x as i32, y as i32), (side, side), if is_light { light } else { dark });
        }
    }

    /// A wall that sweeps past.
    fn blur(&mut self) {
        for y in 0..BOTTOM {
            self.block((0, y), (RIGHT, 1), mix(INK, WALLS[0], 25 + (y * 7 % 23).unsigned_abs()));
        }
    }

    fn room(&mut self, wall: Colour) {
        self.gradient(0, HORIZON, wall, mix(wall, INK, 45));
        self.gradient(HORIZON, BOTTOM, 0x4a_3a_30, 0x86_66_4a);
        for board in -6..=6 {
            let (far, near) = ((160 + 30 * board, HORIZON), (160 + 64 * board, BOTTOM));
            self.line(far, near, 1, 0x3c_2e_26);
        }
        self.block((0, HORIZON - 5), (RIGHT, 5), mix(wall, PAPER, 40));

        self.block((232, 70), (64, 56), PAPER);
        self.block((235, 73), (58, 50), 0x16_22_48);
        self.oval((278, 86), (13, 13), PAPER);
        self.block((263, 73), (2, 50), PAPER);
        self.block((235, 98), (58, 2), PAPER);

        for (x, y) in [(-10, -14), (0, -22), (10, -12)] {
            self.oval((272 + x, 164 + y), (16, 32), mix(0x3f_8f_4f, INK, (10 + x).unsigned_abs()));
        }
        self.block((261, 162), (22, 20), 0xb8_5c_38);
    }

    fn outdoors(&mut self) {
        self.gradient(0, HORIZON, 0x0c_14_38, 0x46_56_8c);
        self.gradient(HORIZON, BOTTOM, 0x24_42_2c, 0x48_74_44);
        let mut rng = rng_of("stars");
        for _ in 0..40 {
            self.block((rng.i32(0..RIGHT), rng.i32(20..110)), (1, 1), PAPER);
        }
        self.oval((272, 72), (30, 30), PAPER);
        self.block((0, 138), (RIGHT, 4), 0x70_5c_48);
        for post in 0..20 {
            self.block((3 + 16 * post, 126), (10, 36), 0x8c_76_5c);
        }
    }

    fn door(&mut self) {
        self.block((28, 68), (60, 92), PAPER);
        self.block((32, 72), (52, 88), LAMPLIGHT);
        self.block((32, 72), (36, 88), 0x6a_42_2a);
        self.oval((62, 118), (5, 5), LAMPLIGHT);
    }

    fn safe(&mut self) {
        self.block((18, 76), (88, 92), 0x3a_40_4a);
        self.oval((62, 120), (72, 72), 0x9a_a4_b0);
        self.oval((62, 120), (58, 58), 0x6c_76_84);
        for (x, y) in [(20, 0), (10, 17), (-10, 17)] {
            self.line((62 - x, 120 - y), (62 + x, 120 + y), 3, LAMPLIGHT);
        }
    }

    fn shutter(&mut self) {
        self.block((12, 72), (100, 88), 0x50_58_62);
        for slat in 0..8 {
            self.block((15, 75 + 11 * slat), (94, 8), 0xaa_b2_ba);
        }
    }

    fn tree(&mut self) {
        self.block((52, 110), (12, 72), 0x4a_32_22);
        for (x, y, shade) in [(38, 104, 30), (78, 102, 20), (58, 84, 5)] {
            self.oval((x, y), (56, 48), mix(0x2f_74_44, INK, shade));
        }
    }

    fn intruder(&mut self, x: i32) {
        self.oval((x, 207), (56, 10), 0x28_24_24);
        self.line((x, 165), (x - 14, 205), 8, INK);
        self.line((x, 165), (x + 13, 205), 8, INK);
        self.oval((x - 19, 140), (28, 34), 0xc8_aa_72);
        self.line((x + 4, 135), (x + 28, 152), 6, INK);
        for stripe in 0..8 {
            let colour = if stripe % 2 == 0 { INK } else { PAPER };
            self.block((x - 10, 128 + 5 * stripe), (21, 5), colour);
        }
        self.oval((x + 2, 117), (20, 22), 0xe0_b4_90);
        self.block((x - 8, 113), (21, 5), INK);
        self.oval((x + 2, 107), (22, 9), INK);
        self.oval((x + 32, 153), (9, 9), LAMPLIGHT);
    }

    fn sign(&mut self, place: &str) {
        let letters = place.chars().count() as i32;
        let (font, baseline) = if letters <= 28 { (&FONT_10X20, 51) } else { (&FONT_6X10, 48) };
        let width = letters * font.character_size.width as i32 + 24;
        self.block(((RIGHT - width) / 2 - 2, 30), (width + 4, 32), LAMPLIGHT);
        self.block(((RIGHT - width) / 2, 32), (width, 28), INK);
        self.text(place, (RIGHT / 2, baseline), font, PAPER);
    }

    fn gradient(&mut self, top: i32, bottom: i32, from: Colour, to: Colour) {
        for y in top..bottom {
            let percent = (100 * (y - top) / (bottom - top)).unsigned_abs();
            self.block((0, y), (RIGHT, 1), mix(from, to, percent));
        }
    }

    fn block(&mut self, (x, y): (i32, i32), (width, height): (i32, i32), colour: Colour) {
        let clip = |from: i32, length: i32, end: i32| {
            from.clamp(0, end) as usize..(from + length).clamp(0, end) as usize
        };
        let columns = clip(x, width, RIGHT);
        let run = colour.to_be_bytes()[1..].repeat(columns.len());
        for row in clip(y, height, BOTTOM) {
            self.0[3 * (row * WIDTH + columns.start)..][..run.len()].copy_from_slice(&run);
        }
    }

    fn oval(&mut self, centre: (i32, i32), size: (u32, u32), colour: Colour) {
        let oval = Ellipse::with_center(centre.into(), size.into());
        let Ok(()) = oval.into_styled(PrimitiveStyle::with_fill(rgb(colour))).draw(self);
    }

    fn line(&mut self, from: (i32, i32), to: (i32, i32), width: u32, colour: Colour) {
        let style = PrimitiveStyle::with_stroke(rgb(colour), width);
        let Ok(()) = Line::new(from.into(), to.into()).into_styled(style).draw(self);
    }

    fn text(&mut self, text: &str, middle: (i32, i32), font: &MonoFont, colour: Colour) {
        let style = MonoTextStyle::new(font, rgb(colour));
        let Ok(_) = Text::with_alignment(text, middle.into(), style, Alignment::Center).draw(self);
    }
}

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        Size::new(WIDTH as u32, HEIGHT as u32)
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        for Pixel(Point { x, y }, colour) in pixels {
            if (0..RIGHT).contains(&x) && (0..BOTTOM).contains(&y) {
                let start = 3 * (y * RIGHT + x) as usize;
                self.0[start..start + 3].copy_from_slice(&[colour.r(), colour.g(), colour.b()]);
            }
        }
        Ok(())
    }
}

fn rgb(colour: Colour) -> Rgb888 {
    let [_, red, green, blue] = colour.to_be_bytes();
    Rgb888::new(red, green, blue)
}

/// `percent` of the way from one colour to another.
fn mix(from: Colour, to: Colour, percent: u32) -> Colour {
    let channel = |shift: u32| {
        (((from >> shift & 0xff) * (100 - percent) + (to >> shift & 0xff) * percent) / 100) << shift
    };
    channel(16) | channel(8) | channel(0)
}
