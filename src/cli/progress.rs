//! Shows on a terminal how much of a long file has been read.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

const FIRST_SHOWN: Duration = Duration::from_secs(1);
const BETWEEN_SHOWINGS: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\x1b[K";

pub struct Progress {
    file: File,
    name: String,
    size: u64,
    read: u64,
    due: Instant,
    is_shown: bool,
}

impl Progress {
    /// Results that go to the terminal show progress by themselves, and a pipe has no size.
    pub fn of(file: File, name: &str) -> Box<dyn Read> {
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        if size == 0 || !io::stderr().is_terminal() || io::stdout().is_terminal() {
            return Box::new(file);
        }
        let due = Instant::now() + FIRST_SHOWN;
        Box::new(Self { file, name: name.to_owned(), size, read: 0, due, is_shown: false })
    }
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.read += count as u64;
        if Instant::now() >= self.due {
            (self.due, self.is_shown) = (Instant::now() + BETWEEN_SHOWINGS, true);
            _ = write!(
                io::stderr(),
                "{CLEAR_LINE}{}: {}%\r",
                self.name,
                self.read * 100 / self.size
            );
        }
        Ok(count)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }
}
