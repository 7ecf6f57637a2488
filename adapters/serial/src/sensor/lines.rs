//! Lines of JSON or CSV. It does no I/O.

use std::sync::Arc;

use serde_json::{Map, Value as Tree};
use transom_sdk::{Error, OptionError, Options, Text, excerpt};

use super::Reading;

pub const LONGEST_LINE: usize = 16 << 10;

#[derive(Debug, Clone)]
pub enum Format {
    Json,
    /// A field whose name is empty is left out.
    Csv {
        delimiter: u8,
        names: Arc<[Text]>,
    },
}

impl Format {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        if options.choice("format", &[("json", false), ("csv", true)])? != Some(true) {
            let stray = ["delimiter", "columns"].into_iter().find(|name| options.has(name));
            let refuse = |name| Err(OptionError::invalid(name, "it needs format = 'csv'"));
            return stray.map_or(Ok(Self::Json), refuse);
        }
        let delimiter = options.parsed_with("delimiter", |text| match text.as_bytes() {
            b"tab" => Ok(b'\t'),
            &[delimiter] => Ok(delimiter),
            _ => Err("expected one character, or 'tab'"),
        })?;
        let columns = options.text("columns")?;
        let names = columns.iter().flat_map(|all| all.split(',')).map(|name| name.trim().into());
        Ok(Self::Csv { delimiter: delimiter.unwrap_or(b','), names: names.collect() })
    }

    /// Unless `columns` has named them, the fields of CSV are these.
    pub fn name_fields(&mut self, declared: impl Iterator<Item = Text>) {
        if let Self::Csv { names, .. } = self
            && names.is_empty()
        {
            *names = declared.collect();
        }
    }

    /// Gives nothing for a line that is blank or a header.
    pub fn read(&self, line: &[u8]) -> Result<Option<Reading>, Error> {
        let json = match (self, as_text(line)) {
            (_, Some(text)) if text.trim().is_empty() => return Ok(None),
            (Self::Json, Some(text)) => Some(text.to_owned()),
            (Self::Csv { delimiter, names }, Some(text)) => csv_as_json(text, *delimiter, names)?,
            (_, None) => return Err(noise(line)),
        };
        Ok(json.map(|json| Reading { json, state: None }))
    }
}

fn as_text(line: &[u8]) -> Option<&str> {
    // A sensor that restarts often sends a NUL first.
    let text = str::from_utf8(line).ok()?.trim_start_matches(['\0', '\u{feff}']);
    (!text.contains(|c: char| c.is_control() && c != '\t')).then_some(text)
}

fn noise(bytes: &[u8]) -> Error {
    Error::new(format!(
        "skipped {} bytes of noise (is `baud` right?): {}",
        bytes.len(),
        excerpt(bytes)
    ))
}

fn csv_as_json(line: &str, delimiter: u8, names: &[Text]) -> Result<Option<String>, Error> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).trim(csv::Trim::All).buffer_capacity(256);
    let record = reader.from_reader(line.as_bytes()).into_records().next();
    let record = record.transpose().map_err(Error::new)?.unwrap_or_default();
    let mut fields: Vec<&str> = record.iter().collect();
    // Many sketches print the delimiter after every value.
    if fields.len() == names.len() + 1 {
        fields.pop_if(|last| last.is_empty());
    }
    if fields.len() != names.len() {
        let (expected, found) = (names.len(), fields.len());
        return Err(Error::new(format!(
            "expected {expected} fields, found {found}: {}",
            excerpt(line)
        )));
    }
    let named = names.iter().zip(fields).filter(|(name, _)| !name.is_empty());
    if named.clone().all(|(name, field)| name.eq_ignore_ascii_case(field)) {
        return Ok(None);
    }
    let value = |field: &str| if field.is_empty() { Tree::Null } else { field.into() };
    let object: Map<_, _> = named.map(|(name, field)| (name.to_string(), value(field))).collect();
    Ok(Some(Tree::Object(object).to_string()))
}

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Finds lines in a stream of bytes.
pub struct Reader {
    format: Format,
    line: Vec<u8>,
    /// Whether the start of this line may be missing: the end of `21.5,40` is a reading too.
    is_partial: bool,
    is_too_long: bool,
}

impl Reader {
    pub fn new(format: Format) -> Self {
        Self { format, line: Vec::new(), is_partial: true, is_too_long: false }
    }

    pub fn is_in_step(&self) -> bool {
        !self.is_partial
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Result<Reading, Error>> {
        let mut found = Vec::new();
        for byte in bytes {
            if is_line_end(byte) {
                let line = std::mem::take(&mut self.line);
                if !(self.is_partial || self.is_too_long) {
                    found.extend(self.format.read(&line).transpose());
                }
                (self.is_partial, self.is_too_long) = (false, false);
            } else if self.line.len() < LONGEST_LINE {
                self.line.push(*byte);
            } else if !std::mem::replace(&mut self.is_too_long, true) {
                found.push(Err(Error::new(format!(
                    "skipped a line over 16 KiB: {}",
                    excerpt(&self.line)
                ))));
            }
        }
        found
    }

    /// Takes note of a silence, which ends noise as a line's end does.
    pub fn pause(&mut self) -> Option<Error> {
        let is_cut_short = str::from_utf8(&self.line).is_err_and(|why| why.error_len().is_none());
        let is_noise = as_text(&self.line).is_none() && !is_cut_short;
        let problem = is_noise.then(|| noise(&std::mem::take(&mut self.line)));
        if self.line.is_empty() {
            (self.is_partial, self.is_too_long) = (false, false);
        }
        problem
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::configure;

    use super::*;

    fn reader(options: &[(&str, &str)]) -> Reader {
        Reader::new(configure(options, Format::new).unwrap())
    }

    fn read(reader: &mut Reader, bytes: &[u8]) -> Vec<String> {
        let found = bytes.chunks(3).flat_map(|piece| reader.feed(piece));
        found.map(|it| it.map_or_else(|why| why.to_string(), |reading| reading.json)).collect()
    }

    #[test]
    fn the_line_that_was_under_way_is_never_read() {
        let mut csv = reader(&[("format", "csv"), ("columns", "t, h")]);
        assert_eq!(read(&mut csv, b"1.5,40\r\n21.5,41\r\n"), [r#"{"t":"21.5","h":"41"}"#]);
        let mut csv = reader(&[("format", "csv"), ("columns", "t")]);
        csv.pause();
        assert_eq!(read(&mut csv, b"21.5\r"), [r#"{"t":"21.5"}"#]);
    }

    #[test]
    fn a_tab_is_named_as_for_files() {
        let mut csv = reader(&[("format", "csv"), ("delimiter", "tab"), ("columns", "a,b")]);
        assert_eq!(read(&mut csv, b"\n1\t2\n"), [r#"{"a":"1","b":"2"}"#]);
    }

    #[test]
    fn csv_may_have_a_header_quotes_gaps_and_a_last_delimiter() {
        let mut csv = reader(&[("format", "csv"), ("delimiter", ";"), ("columns", "a,,b")]);
        let expected = [
            r#"{"a":"x;y","b":"2"}"#,
            r#"{"a":"1","b":null}"#,
            "expected 3 fields, found 1: 1,2,3",
        ];
        assert_eq!(read(&mut csv, b"\nA;ms;B\n\"x;y\";0; 2 ;\n\n1;0;\n1,2,3\n"), expected);
    }

    #[test]
    fn noise_and_endless_lines_are_reported_and_outlived() {
        let mut json = reader(&[]);
        assert_eq!(read(&mut json, b"\n\xfe\x01"), [""; 0]);
        assert!(json.pause().unwrap().to_string().starts_with("skipped 2 bytes of noise"));
        assert_eq!(read(&mut json, b"{\"a\":\"\xc3"), [""; 0]);
        assert_eq!(json.pause(), None);
        assert_eq!(read(&mut json, b"\xa9\"}\n"), [r#"{"a":"é"}"#]);
        let found = read(&mut json, &[&[b'7'; 3 * LONGEST_LINE][..], b"\n{}\n"].concat());
        assert!(matches!(&found[..], [long, next] if long.contains("16 KiB") && next == "{}"));
    }
}
