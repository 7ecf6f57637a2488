//! The work that every contestant does, and how it is timed and checked.
//!
//! `benches/differential` compiles this file too, so it uses nothing but the standard library.

use std::time::Instant;

pub const DEVICES: i64 = 1_000;
/// Values are below this.
pub const VALUES: i64 = 10_000;
/// How many of the latest readings a window spans.
pub const WINDOW: usize = 10_000;

#[derive(Clone, Copy)]
pub struct Reading {
    pub device: i64,
    pub value: i64,
}

impl Reading {
    /// Which of the window join's two streams it is in.
    pub fn side(self) -> usize {
        usize::from(self.device % 2 == 1)
    }
}

pub fn room_of(device: i64) -> i64 {
    device / 4
}

#[derive(Clone, Copy)]
pub enum Case {
    /// `device, value` of the upper half of the values.
    Filter,
    /// `device, count, sum` over the window.
    GroupedWindow,
    /// `room, value`, by a table of the devices.
    TableJoin,
    /// `device, device` of each pair with one value, in the windows of the two sides.
    WindowJoin,
    /// `device, value` of each device's highest reading in the window.
    Top,
}

pub const CASES: [(&str, Case); 5] = [
    ("filter", Case::Filter),
    ("grouped-window", Case::GroupedWindow),
    ("table-join", Case::TableJoin),
    ("window-join", Case::WindowJoin),
    ("top-1", Case::Top),
];

/// A hash of every change and its instant. It is a sum, so order and netting do not alter it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest(pub i64);

impl Digest {
    pub fn add(&mut self, instant: u64, row: impl IntoIterator<Item = i64>, weight: i64) {
        let hash = row.into_iter().fold(mix(instant), |hash, value| mix(hash ^ value as u64));
        self.0 = self.0.wrapping_add((hash as i64).wrapping_mul(weight));
    }
}

fn mix(bits: u64) -> u64 {
    let product = u128::from(bits ^ 0x2545_F491_4F6C_DD1D) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

pub struct Score {
    pub nanos_a_row: f64,
    pub digest: Digest,
}

/// Fills the window, and then times `step`, which must give all the changes of its instant.
pub fn play(rows_an_instant: usize, mut step: impl FnMut(u64, &[Reading], &mut Digest)) -> Score {
    let timed = if rows_an_instant == 1 { 30_000 } else { 200_000 };
    let reading = |number: usize| {
        let bits = (mix(mix(number as u64)) >> 1) as i64;
        Reading { device: bits % DEVICES, value: bits / DEVICES % VALUES }
    };
    let readings: Vec<_> = (0..WINDOW + timed).map(reading).collect();
    let mut digest = Digest::default();
    let mut instants = (0..).zip(readings.chunks(rows_an_instant));
    for (instant, rows) in instants.by_ref().take(WINDOW / rows_an_instant) {
        step(instant, rows, &mut digest);
    }
    let started = Instant::now();
    instants.for_each(|(instant, rows)| step(instant, rows, &mut digest));
    Score { nanos_a_row: started.elapsed().as_secs_f64() * 1e9 / timed as f64, digest }
}
