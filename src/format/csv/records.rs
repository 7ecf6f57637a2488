//! Cuts a file into records, and keeps count of its lines.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use csv_core::{ReadFieldResult, ReaderBuilder};
use encoding_rs::WINDOWS_1252;

use super::Delimiter;
use crate::format::LineError;

/// The cells of one row.
#[derive(Default)]
pub struct Record {
    pub line: u64,
    text: String,
    /// Where each cell ends in `text`, and whether it is in quotes.
    cells: Vec<(usize, bool)>,
    /// How many cells at the start are left out.
    skipped: usize,
}

impl Record {
    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.width()).map(|position| self.cell(position))
    }

    /// A cell without the spaces around it.
    pub(super) fn cell(&self, position: usize) -> &str {
        let text = self.written(position).map_or("", |(text, _)| text.trim());
        // Excel is told in this way to keep the zeros of 007.
        text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
    }

    /// A cell that is in quotes to keep it from being NULL, or to keep the spaces around it.
    pub(super) fn verbatim(&self, position: usize) -> Option<&str> {
        let (text, is_quoted) = self.written(position)?;
        (is_quoted && (text.is_empty() || text.trim() != text)).then_some(text)
    }

    /// Whether a plain word is in quotes, as from a program that quotes all text.
    pub(super) fn has_needless_quotes(&self) -> bool {
        let mut cells = (0..).map_while(|position| self.written(position));
        let is_plain = |text: &str| !transom_sdk::Value::from(text).to_csv_cell().starts_with('"');
        cells.any(|(text, is_quoted)| is_quoted && is_plain(text))
    }

    pub(super) fn written(&self, position: usize) -> Option<(&str, bool)> {
        let position = position + self.skipped;
        let &(end, is_quoted) = self.cells.get(position)?;
        let start = position.checked_sub(1).map_or(0, |before| self.cells[before].0);
        Some((&self.text[start..end], is_quoted))
    }

    /// These cells as one text, as a date's and a time's make a timestamp.
    pub(super) fn joined(&self, positions: &[usize]) -> Cow<'_, str> {
        let cell = |position: &usize| self.cell(*position);
        match positions {
            [only] => cell(only).into(),
            _ => positions.iter().map(cell).collect::<Vec<_>>().join(" ").trim().to_owned().into(),
        }
    }

    /// The number of cells, less the empty ones that spreadsheets leave at the end.
    pub(super) fn width(&self) -> usize {
        let mut positions = 0..self.cells.len().saturating_sub(self.skipped);
        positions.rfind(|position| !self.cell(*position).is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn without_first(self, skipped: usize) -> Self {
        Self { skipped, ..self }
    }
}

pub struct Records<'a> {
    /// The text is followed by a line break, so that only an open quote reaches its end.
    input: BufReader<Box<dyn Read + 'a>>,
    parser: csv_core::Reader,
    line: u64,
    /// Whether quotes tell empty text from NULL, as in the files that Transom writes.
    pub(super) heeds_quotes: bool,
    /// The cell that is being read.
    cell: Vec<u8>,
}

impl<'a> Records<'a> {
    pub(super) fn new(input: impl Read + 'a, delimiter: Delimiter) -> Self {
        let delimiter = match delimiter {
            Delimiter::Comma => b',',
            Delimiter::Semicolon => b';',
            Delimiter::Tab => b'\t',
            Delimiter::Bar => b'|',
        };
        Self {
            input: BufReader::with_capacity(64 << 10, Box::new(input.chain(&b"\n"[..]))),
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            line: 1,
            heeds_quotes: true,
            cell: vec![0; 1024],
        }
    }

    /// The next record that is not empty.
    pub fn next(&mut self) -> Result<Option<Record>, LineError> {
        while let Some(record) = self.read()? {
            if record.width() > 0 || record.cells.iter().any(|(_, is_quoted)| *is_quoted) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn read(&mut self) -> Result<Option<Record>, LineError> {
        let mut record = Record::default();
        // How much of the cell there is so far, and its first byte in the file.
        let (mut length, mut first) = (0, None);
        loop {
            let input = self.input.fill_buf().map_err(|error| LineError::new(self.line, error))?;
            match (input.first(), record.line) {
                (None, 0) => return Ok(None),
                (None, line) => return Err(LineError::new(line, "a quote is never closed")),
                (Some(&byte @ (b'\r' | b'\n')), 0) => {
                    self.line += u64::from(byte == b'\n');
                    self.input.consume(1);
                    continue;
                }
                (_, 0) => record.line = self.line,
                _ => {}
            }
            first = first.or(input.first().copied());
            let (result, read, written) = self.parser.read_field(input, &mut self.cell[length..]);
            self.line += input[..read].iter().filter(|&&byte| byte == b'\n').count() as u64;
            self.input.consume(read);
            length += written;
            match result {
                ReadFieldResult::OutputFull => self.cell.resize(2 * self.cell.len(), 0),
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {}
                ReadFieldResult::Field { record_end } => {
                    let bytes = &self.cell[..std::mem::take(&mut length)];
                    record.text += &str::from_utf8(bytes).map_or_else(
                        |_| WINDOWS_1252.decode_without_bom_handling(bytes).0,
                        Cow::from,
                    );
                    let is_quoted = first.take() == Some(b'"') && self.heeds_quotes;
                    record.cells.push((record.text.len(), is_quoted));
                    if record_end {
                        return Ok(Some(record));
                    }
                }
            }
        }
    }
}
