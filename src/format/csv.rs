//! Rows from CSV with a header.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use csv::{ByteRecord, ReaderBuilder, StringRecord};
use transom_sdk::{Column, Value, Zone};

use super::{LineError, columns, text};

/// How a file is punctuated. This is where other dialects are told apart.
struct Dialect {
    delimiter: u8,
}

impl Dialect {
    /// Goes by the header, where the commonest delimiter is hardly anything else.
    fn of(header: &[u8]) -> Self {
        let unquoted = || header.split(|&byte| byte == b'"').step_by(2).flatten();
        let count = |delimiter: &u8| unquoted().filter(|&byte| byte == delimiter).count();
        Self { delimiter: b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',') }
    }
}

/// The header and the records of a file.
pub struct Sheet<'a> {
    /// The text is followed by a blank line, which only an open quote takes into a record.
    reader: csv::Reader<Chain<Box<dyn Read + 'a>, &'static [u8]>>,
    header: Record,
}

/// The cells of one row of a [`Sheet`].
#[derive(Default)]
pub struct Record {
    pub line: u64,
    cells: StringRecord,
}

impl Record {
    pub fn cell(&self, position: usize) -> &str {
        self.cells.get(position).unwrap_or_default().trim()
    }

    /// The number of cells, less the empty ones that spreadsheets leave at the end.
    fn width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
    }
}

impl<'a> Sheet<'a> {
    pub fn open(input: impl Read + 'a) -> Result<Self, LineError> {
        let input = LineFeeds { input, is_after_return: false }.chain(&b"\n"[..]);
        let mut input = BufReader::new(input);
        let mut start = Vec::new();
        while start.trim_ascii().is_empty()
            && input.read_until(b'\n', &mut start).map_err(|error| LineError::new(1, error))? > 0
        {
        }
        let Dialect { delimiter } = Dialect::of(&start);
        let text: Box<dyn Read> = Box::new(Cursor::new(start).chain(input));
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.chain(&b"\n"[..]));
        let mut sheet = Self { reader, header: Record::default() };
        let mut header = sheet.read()?;
        // Excel's note of the delimiter.
        if header.as_ref().is_some_and(|first| first.cell(0) == "sep=") {
            header = sheet.read()?;
        }
        sheet.header = header.ok_or_else(|| LineError::new(1, "there is no header"))?;
        Ok(sheet)
    }

    pub fn headings(&self) -> impl Iterator<Item = &str> + Clone {
        self.header.cells.iter().take(self.header.width()).map(str::trim)
    }

    /// An error in the header.
    pub fn fault(&self, message: impl ToString) -> LineError {
        LineError::new(self.header.line, message)
    }

    /// Which heading fills which of `columns`.
    pub fn layout(&self, columns: &[Column]) -> Result<Layout, LineError> {
        let mut layout = Layout { cells: vec![None; columns.len()], strays: Vec::new() };
        for (cell, heading) in self.headings().enumerate() {
            let joined = heading.replace([' ', '-'], "_");
            match columns::find(columns, heading).or_else(|_| columns::find(columns, &joined)) {
                Ok((position, column)) if layout.cells[position].replace(cell).is_some() => {
                    return Err(self.fault(format!("column `{}` is given twice", column.name)));
                }
                Ok(_) => {}
                Err(unknown) => layout.strays.push((cell, unknown)),
            }
        }
        Ok(layout)
    }

    /// The next record that is not empty.
    pub fn record(&mut self) -> Result<Option<Record>, LineError> {
        let Some(record) = self.read()? else { return Ok(None) };
        let (cells, headings) = (record.width(), self.header.width());
        if cells > headings {
            let message = format!("there are {cells} cells under {headings} headings");
            return Err(LineError::new(record.line, message));
        }
        Ok(Some(record))
    }

    fn read(&mut self) -> Result<Option<Record>, LineError> {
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
            let line = next_line - breaks - 1;
            let cells = StringRecord::from_byte_record(cells).map_err(|_| text::not_utf8(line))?;
            let record = Record { line, cells };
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

/// Where a table's columns are in a [`Sheet`].
pub struct Layout {
    cells: Vec<Option<usize>>,
    /// The position of each heading that is no column, with words that say so.
    pub strays: Vec<(usize, String)>,
}

impl Layout {
    pub fn is_empty(&self) -> bool {
        self.cells.iter().all(Option::is_none)
    }

    /// A place for each column, filled where it has a heading. An empty cell is NULL.
    pub fn row(
        &self,
        columns: &[Column],
        record: &Record,
        zone: &Zone,
    ) -> Result<Vec<Option<Value>>, LineError> {
        let value = |(column, cell): (&Column, &Option<usize>)| match cell
            .map(|position| record.cell(position))
        {
            None => Ok(None),
            Some("") => Ok(Some(Value::Null)),
            Some(cell) => Value::parse(cell, column.ty, zone).map(Some).map_err(|why| {
                LineError::new(record.line, format!("column `{}`: {why}", column.name))
            }),
        };
        columns.iter().zip(&self.cells).map(value).collect()
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::Type;

    use super::*;

    fn read(csv: &str) -> Result<Vec<Vec<Option<Value>>>, LineError> {
        let columns = [Column::new("id", Type::Integer), Column::new("room_name", Type::Text)];
        let mut sheet = Sheet::open(text::decode(csv.as_bytes()).unwrap())?;
        let layout = sheet.layout(&columns)?;
        std::iter::from_fn(|| sheet.record().transpose())
            .map(|record| layout.row(&columns, &record?, &Zone::UTC))
            .collect()
    }

    #[test]
    fn exports_of_one_sheet_read_alike() {
        let row = |id: i64, room: Value| vec![Some(id.into()), Some(room)];
        let rows = vec![row(1, "a, b".into()), row(2, Value::Null)];
        for csv in [
            "id,room_name\n1,\"a, b\"\n2,",
            "\u{feff}Room Name;ID;\r\na, b; 1;\r\n;;\r\n;2;\r\n",
            "\n\nid\troom_name\n1\ta, b\n2\n",
            "id,room_name\r1,\"a, b\"\r2,\"\"",
            "sep=;\nid;room_name\n1;a, b\n2;\n",
        ] {
            assert_eq!(read(csv).as_ref(), Ok(&rows), "{csv}");
        }
    }

    #[test]
    fn faults_name_their_line() {
        for (csv, start) in [
            ("", "line 1: there is no header"),
            ("id,ID\n", "line 1: column `id` is given twice"),
            ("id\n1\n2,5\n", "line 3: there are 2 cells under 1 headings"),
            ("id\r\n1\r\n\r\nx\r\n", "line 4: column `id`: "),
            ("room_name,id\n\"a\nb\",1\n\"c\nd\",x", "line 4: column `id`: "),
            ("id,room_name\n1,\"a\n2,b\n", "line 2: a quote is never closed"),
        ] {
            let error = read(csv).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
