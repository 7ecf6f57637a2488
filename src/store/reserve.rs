//! A file that only takes up room, to be given to the database when the disk is full.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::budget::DiskBudget;
use super::folder::RESERVE;

/// It is given up in small parts, lest whatever has filled the disk take it all.
const PARTS: u64 = 128;
const MIN_PART: u64 = 16 << 10;

pub struct Reserve {
    path: PathBuf,
    size: u64,
    target: u64,
    is_drawn: bool,
}

impl Reserve {
    /// On a full disk it gives up some room at once, since SQLite needs room to open a database.
    pub fn open(folder: &Path, budget: &DiskBudget) -> Self {
        let path = folder.join(RESERVE);
        // A copy of the file may be sparse.
        let size = fs::metadata(&path).map_or(0, |file| file.len().min(file.blocks() * 512));
        let mut reserve = Self { path, size, target: size, is_drawn: false };
        if budget.free() < size / 8 {
            reserve.draw(PARTS / 8);
        }
        reserve
    }

    /// Whether the database lives on it.
    pub fn is_drawn(&self) -> bool {
        self.is_drawn
    }

    /// Gives up this many parts, and says whether there was any left.
    pub fn draw(&mut self, parts: u64) -> bool {
        let part = (self.target / PARTS).max(MIN_PART).saturating_mul(parts);
        let has_drawn = self.size > 0 && self.shrink_to(self.size.saturating_sub(part));
        self.is_drawn |= has_drawn;
        has_drawn
    }

    fn shrink_to(&mut self, size: u64) -> bool {
        let file = File::options().write(true).open(&self.path);
        file.and_then(|file| file.set_len(size)).inspect(|()| self.size = size).is_ok()
    }

    pub fn resize(&mut self, target: u64) {
        self.target = target;
        if self.size > target {
            self.shrink_to(target);
        }
    }

    /// Takes its room, once that leaves as much again free. A disk that cannot allocate has none.
    pub fn refill(&mut self, budget: &DiskBudget) {
        if self.size < self.target && budget.free() >= 2 * self.target - self.size {
            let file = File::options().create(true).append(true).open(&self.path);
            if file.is_ok_and(|it| fallocate(it, FallocateFlags::empty(), 0, self.target).is_ok()) {
                self.size = self.target;
            }
        }
        self.is_drawn &= self.size < self.target;
    }
}
