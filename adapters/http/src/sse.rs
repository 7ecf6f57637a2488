//! Server-sent events, as bytes in and events out.

use std::mem;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use transom_sdk::Error;

pub const MEDIA_TYPE: &str = "text/event-stream";
const LARGEST_EVENT: usize = 4 << 20;

pub fn is_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    media_type.is_some_and(|it| it.to_ascii_lowercase().starts_with(MEDIA_TYPE))
}

#[derive(Debug, PartialEq)]
pub struct Event {
    /// Empty if it has none.
    pub name: String,
    pub data: Bytes,
}

#[derive(Default)]
pub struct Parser {
    line: Vec<u8>,
    follows_return: bool,
    /// Each data line of the event under way, with a line feed after it.
    data: Vec<u8>,
    name: String,
    id: Option<HeaderValue>,
    last_id: Option<HeaderValue>,
}

impl Parser {
    /// Drops the event under way, for a new connection.
    pub fn restart(&mut self) {
        *self = Self { id: self.last_id(), last_id: self.last_id(), ..Self::default() };
    }

    /// The id of the last whole event, from which the device can resume.
    pub fn last_id(&self) -> Option<HeaderValue> {
        self.last_id.clone()
    }

    /// The events that `chunk` completes. After an error the stream is of no more use.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Result<Event, Error>> {
        let mut events = Vec::new();
        for &byte in chunk {
            match (byte, mem::replace(&mut self.follows_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => events.extend(self.end_line().map(Ok)),
                _ if self.line.len() + self.data.len() >= LARGEST_EVENT => {
                    events.push(Err(Error::new("an event is larger than 4 MiB")));
                    break;
                }
                _ => self.line.push(byte),
            }
        }
        events
    }

    fn end_line(&mut self) -> Option<Event> {
        let line = mem::take(&mut self.line);
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if line.is_empty() {
            self.last_id = self.id.clone();
            let name = mem::take(&mut self.name);
            return self.data.pop().map(|_| Event { name, data: mem::take(&mut self.data).into() });
        }
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let (field, value) = (parts.next()?, parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => self.data.extend(value.iter().chain(b"\n")),
            b"event" => self.name = String::from_utf8_lossy(value).into(),
            b"id" => self.id = HeaderValue::from_bytes(value).ok().filter(|id| !id.is_empty()),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_cut() {
        let stream =
            "\u{feff}data: a\r\ndata:b\r\n\r\n: comment\n\nid: 7\revent: x\rdata\r\rid: 8\ndata: c";
        for size in 1..=stream.len() {
            let mut parser = Parser::default();
            let events: Vec<_> =
                stream.as_bytes().chunks(size).flat_map(|c| parser.feed(c)).collect();
            let event =
                |name: &str, data: &'static str| Ok(Event { name: name.into(), data: data.into() });
            assert_eq!(events, [event("", "a\nb"), event("x", "")]);
            assert_eq!(parser.last_id().unwrap(), "7");
        }
    }

    #[test]
    fn an_endless_event_is_an_error() {
        let events = Parser::default().feed(&b"data: xxxxxxxxxxxxxxx\n".repeat(LARGEST_EVENT / 15));
        assert_eq!(events, [Err(Error::new("an event is larger than 4 MiB"))]);
    }
}
