//! An LD2410 radar. It sends basic reports, and takes no commands.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Firmware;

/// That makes ten reports a second.
const TICKS_BETWEEN_REPORTS: u8 = 5;

/// Who is in a [`Room`], and how many centimetres from the radar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Occupant {
    /// Nobody.
    #[default]
    Nobody,
    /// Someone who moves.
    Moving(u16),
    /// Someone who only breathes.
    Still(u16),
}

/// What a radar looks at. Clones are the same room.
#[derive(Debug, Clone, Default)]
pub struct Room(Arc<Mutex<Occupant>>);

impl Room {
    /// Changes who is there.
    pub fn set(&self, occupant: Occupant) {
        *self.0.lock() = occupant;
    }
}

pub struct Radar {
    room: Room,
    ticks: u8,
}

impl Radar {
    pub fn new(room: Room) -> Self {
        Self { room, ticks: 0 }
    }
}

impl Firmware for Radar {
    fn hear(&mut self, _: &[u8]) -> Vec<Vec<u8>> {
        Vec::new()
    }

    fn tick(&mut self) -> Vec<Vec<u8>> {
        self.ticks = (self.ticks + 1) % TICKS_BETWEEN_REPORTS;
        if self.ticks != 0 {
            return Vec::new();
        }
        let (state, distance, moving_energy, still_energy) = match *self.room.0.lock() {
            Occupant::Nobody => (0, 30, 0, 3),
            Occupant::Moving(distance) => (1, distance, 80, 3),
            Occupant::Still(distance) => (2, distance, 0, 45),
        };
        // Like the real one, it gives distances whatever the state.
        let [low, high] = distance.to_le_bytes();
        let body =
            [2, 0xAA, state, low, high, moving_energy, low, high, still_energy, low, high, 0x55, 0];
        vec![
            [&[0xF4, 0xF3, 0xF2, 0xF1, body.len() as u8, 0][..], &body, &[0xF8, 0xF7, 0xF6, 0xF5]]
                .concat(),
        ]
    }
}
