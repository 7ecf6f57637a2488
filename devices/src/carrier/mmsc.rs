//! The carrier's MMSC, which takes an M-Send.req as a phone posts it.

use super::inbox::{Inbox, Media, Message};

const OK: u8 = 0x80;
const CORRUPT: u8 = 0xE2;
const BAD_ADDRESS: u8 = 0xE3;
const CONTENT_REFUSED: u8 = 0xE5;
const LARGEST: usize = 300 << 10;

/// Delivers a request if it is sound, and gives the M-Send.conf.
pub fn take(request: &[u8], inbox: &Inbox) -> Vec<u8> {
    let mut reader = Reader(request);
    let transaction =
        reader.take(3).filter(|it| *it == [0x8C, 0x80, 0x98]).and_then(|_| reader.text());
    let (status, id) = match transaction.as_ref().and_then(|_| message(reader)) {
        None => (CORRUPT, None),
        Some(_) if request.len() > LARGEST => (CONTENT_REFUSED, None),
        Some(message) if !super::inbox::is_phone_number(&message.to) => (BAD_ADDRESS, None),
        Some(message) => (OK, Some(inbox.receive(message))),
    };
    let id = id.map(|id| [&[0x8B], id.as_bytes(), &[0]].concat()).unwrap_or_default();
    let transaction = transaction.unwrap_or_default();
    [&[0x8C, 0x81, 0x98], transaction.as_bytes(), &[0, 0x8D, 0x92, 0x92, status], &id].concat()
}

fn message(mut reader: Reader) -> Option<Message> {
    let mut message = Message::blank();
    loop {
        match (reader.byte()?, reader.value()?) {
            (0x97, to) => message.to = Reader(to).text()?.strip_suffix("/TYPE=PLMN")?.to_owned(),
            (0x89, [0x80, from @ ..]) => {
                message.from = Reader(from).text()?.replace("/TYPE=PLMN", "")
            }
            (0x84, _) => break,
            _ => {}
        }
    }
    for _ in 0..reader.uintvar()? {
        let (headers, data) = (reader.uintvar()?, reader.uintvar()?);
        let (kind, content) = (Reader(reader.take(headers)?).value()?, reader.take(data)?.to_vec());
        let content_type = match kind.first()? {
            0x83 => {
                message.body = String::from_utf8(content).ok()?;
                continue;
            }
            0x9D => "image/gif".to_owned(),
            0x9E => "image/jpeg".to_owned(),
            0xA0 => "image/png".to_owned(),
            _ => Reader(kind).text()?,
        };
        if content_type != "application/smil" {
            message.media.push(Media { content_type, content });
        }
    }
    reader.0.is_empty().then_some(message)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn uintvar(&mut self) -> Option<usize> {
        let length = 1 + self.0.iter().take(4).position(|byte| byte & 0x80 == 0)?;
        Some(self.take(length)?.iter().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)))
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.value()?.strip_suffix(&[0])?.to_vec()).ok()
    }

    /// Any header's value, whose first byte says how long it is.
    fn value(&mut self) -> Option<&'a [u8]> {
        let length = match *self.0.first()? {
            0..=30 => self.byte()?.into(),
            31 => self.byte().and_then(|_| self.uintvar())?,
            32..=127 => 1 + self.0.iter().position(|&byte| byte == 0)?,
            _ => 1,
        };
        self.take(length)
    }
}
