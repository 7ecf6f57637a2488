//! Text as editors save it: UTF-8 or UTF-16, with or without a byte order mark.

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::LineError;

const BUFFER_BYTES: usize = 64 << 10;

/// A reader of UTF-8 with no byte order mark.
pub type Utf8<'a> = BufReader<Box<dyn Read + 'a>>;

/// Looks at the start of `input` to tell its encoding. Only UTF-16 is read ahead.
pub fn decode<'a>(mut input: impl Read + 'a) -> io::Result<Utf8<'a>> {
    let mut start = Vec::new();
    input.by_ref().take(3).read_to_end(&mut start)?;
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or(match start[..] {
        // With no mark, the first letter's empty half gives UTF-16 away.
        [1..=255, 0, _] => (UTF_16LE, 0),
        [0, 1..=255, _] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    let mut text: Box<dyn Read> = Box::new(Cursor::new(start.split_off(mark)).chain(input));
    if encoding != UTF_8 {
        let mut bytes = Vec::new();
        text.read_to_end(&mut bytes)?;
        let decoded = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
        let broken = || io::Error::other("the text starts as UTF-16 but does not go on so");
        text = Box::new(Cursor::new(decoded.ok_or_else(broken)?.into_owned()));
    }
    Ok(BufReader::with_capacity(BUFFER_BYTES, text))
}

/// All the text of `input`.
pub fn read_all(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    decode(input)?.read_to_end(&mut bytes)?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
        io::Error::other(not_utf8(1 + valid.filter(|&&byte| byte == b'\n').count() as u64))
    })
}

/// `input` with LF in place of CR LF, and of CR alone.
pub fn with_line_feeds<'a>(input: impl Read + 'a) -> Utf8<'a> {
    BufReader::with_capacity(BUFFER_BYTES, Box::new(LineFeeds { input, is_after_return: false }))
}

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

pub fn not_utf8(line: u64) -> LineError {
    LineError::new(line, "this is not UTF-8 text; save the file as UTF-8")
}

/// Text from the network with its control characters spelled out, so that it cannot steer a
/// terminal or forge a line.
pub fn printable(text: &str) -> String {
    let mut printed = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { printed.extend(c.escape_default()) } else { printed.push(c) }
    }
    printed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_marked_encoding_gives_the_same_text() {
        let units = || "\u{feff}é;\n".encode_utf16();
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = units().flat_map(u16::to_be_bytes).collect();
        for bytes in ["é;\n".as_bytes(), "\u{feff}é;\n".as_bytes(), &little, &big] {
            assert_eq!(read_all(bytes).unwrap(), "é;\n");
        }
    }

    #[test]
    fn utf_16_that_is_cut_short_is_refused() {
        assert!(read_all(&b"\xff\xfea\0b"[..]).unwrap_err().to_string().contains("UTF-16"));
    }

    #[test]
    fn another_encoding_is_refused_at_its_line() {
        let error = read_all(&b"one\ncaf\xe9"[..]).unwrap_err();
        assert_eq!(error.to_string(), "line 2: this is not UTF-8 text; save the file as UTF-8");
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
