//! Cuts a file into records, and keeps count of its lines.

use std::borrow::Cow;
use std::io::{self, Chain, Read};

use csv::{ByteRecord, ReaderBuilder, StringRecord};
use encoding_rs::WINDOWS_1252;

use super::Delimiter;
use crate::format::LineError;

/// The cells of one row.
pub struct Record {
    pub line: u64,
    cells: StringRecord,
}

impl Record {
    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().take(self.width()).map(str::trim)
    }

    /// These cells as one text, as a date's and a time's make a timestamp.
    pub fn joined(&self, positions: &[usize]) -> Cow<'_, str> {
        let cell = |position: &usize| self.cells.get(*position).unwrap_or_default().trim();
        match positions {
            [only] => cell(only).into(),
            _ => positions.iter().map(cell).collect::<Vec<_>>().join(" ").trim().to_owned().into(),
        }
    }

    /// The number of cells, less the empty ones that spreadsheets leave at the end.
    pub(super) fn width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
    }

    pub(super) fn without_first(self, count: usize) -> Self {
        Self { cells: self.cells.iter().skip(count).collect(), ..self }
    }
}

pub struct Records<'a> {
    /// The text is followed by a blank line, which only an open quote takes into a record.
    reader: csv::Reader<Chain<Box<dyn Read + 'a>, &'static [u8]>>,
}

impl<'a> Records<'a> {
    pub(super) fn new(input: impl Read + 'a, delimiter: Delimiter) -> Self {
        let text: Box<dyn Read> =
            Box::new(LineFeeds { input, is_after_return: false }.chain(&b"\n"[..]));
        let delimiter = match delimiter {
            Delimiter::Comma => b',',
            Delimiter::Semicolon => b';',
            Delimiter::Tab => b'\t',
            Delimiter::Bar => b'|',
        };
        let mut reader = ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true);
        Self { reader: reader.from_reader(text.chain(&b"\n"[..])) }
    }

    /// The next record that is not empty.
    pub fn next(&mut self) -> Result<Option<Record>, LineError> {
        loop {
            let mut cells = ByteRecord::new();
            let is_record = self.reader.read_byte_record(&mut cells);
            let next_line = self.reader.position().line();
            if !is_record.map_err(|error| LineError::new(next_line, error))? {
                return Ok(None);
            }
            // The reader's own position for a record is before the blank lines that precede it.
            let breaks = cells.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            let (_, blank_line) = self.reader.get_ref().get_ref();
            if blank_line.is_empty() {
                return Err(LineError::new(next_line - breaks, "a quote is never closed"));
            }
            let cells = StringRecord::from_byte_record(cells).unwrap_or_else(|not_utf8| {
                let cells = not_utf8.into_byte_record();
                cells.iter().map(|cell| WINDOWS_1252.decode_without_bom_handling(cell).0).collect()
            });
            let record = Record { line: next_line - breaks - 1, cells };
            if record.width() > 0 {
                return Ok(Some(record));
            }
        }
    }
}

/// Turns CR LF, and CR alone, into LF.
struct LineFeeds<R> {
    input: R,
    is_after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.input.read(buffer)?, 0);
            for position in 0..read {
                let byte = buffer[position];
                if !(std::mem::replace(&mut self.is_after_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
