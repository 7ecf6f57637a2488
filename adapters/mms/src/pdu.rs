//! OMA's binary M-Send.req and M-Send.conf.

use crate::message::Message;

pub const MEDIA_TYPE: &str = "application/vnd.wap.mms-message";

const MESSAGE_TYPE: u8 = 0x8C;
const SEND_REQ: u8 = 0x80;
const SEND_CONF: u8 = 0x81;
const TRANSACTION_ID: u8 = 0x98;
const VERSION_1_2: [u8; 2] = [0x8D, 0x92];
const FROM: u8 = 0x89;
const TO: u8 = 0x97;
const CLASS_PERSONAL: [u8; 2] = [0x8A, 0x80];
const CONTENT_TYPE: u8 = 0x84;
const RESPONSE_STATUS: u8 = 0x92;
const MESSAGE_ID: u8 = 0x8B;

const ADDRESS_PRESENT: u8 = 0x80;
const INSERT_ADDRESS: u8 = 0x81;
const MULTIPART_RELATED: u8 = 0xB3;
const START: u8 = 0x8A;
const TYPE: u8 = 0x89;
const CONTENT_ID: [u8; 2] = [0xC0, b'"'];
const CONTENT_LOCATION: u8 = 0x8E;
const TEXT_IN_UTF8: [u8; 4] = [0x03, 0x83, 0x81, 0xEA];
const SMIL: &str = "application/smil";

/// A request as phones make it, with a slide that shows the photo over the text.
///
/// `to` and `from` are phone numbers, and `transaction` is ASCII.
pub fn request(transaction: &str, from: Option<&str>, to: &str, message: &Message) -> Vec<u8> {
    let (mut parts, mut slide) = (Vec::new(), String::new());
    if let Some(photo) = &message.photo {
        let kind = match photo.media_type() {
            "image/gif" => vec![0x9D],
            "image/jpeg" => vec![0x9E],
            "image/png" => vec![0xA0],
            other => text(other),
        };
        let name = message.file_name();
        slide += &format!(r#"<img src="{name}" region="Image"/>"#);
        parts.push(part(&kind, name, photo.content().map_or(&[], |content| content)));
    }
    if let Some(body) = &message.body {
        slide += r#"<text src="body.txt" region="Text"/>"#;
        parts.push(part(&TEXT_IN_UTF8, "body.txt", body.as_bytes()));
    }
    let layout = r#"<layout><root-layout/><region id="Image" height="80%" fit="meet"/><region id="Text" top="80%" height="20%"/></layout>"#;
    let smil =
        format!(r#"<smil><head>{layout}</head><body><par dur="10s">{slide}</par></body></smil>"#);
    parts.insert(0, part(&text(SMIL), "slide.smil", smil.as_bytes()));

    let address = |number| text(&format!("{number}/TYPE=PLMN"));
    let sender =
        from.map_or(vec![INSERT_ADDRESS], |from| [vec![ADDRESS_PRESENT], address(from)].concat());
    let kind = [&[MULTIPART_RELATED, START], &*text("<slide.smil>"), &[TYPE], &text(SMIL)].concat();
    [
        &[MESSAGE_TYPE, SEND_REQ, TRANSACTION_ID],
        &*text(transaction),
        &VERSION_1_2,
        &[FROM],
        &sized(&sender),
        &[TO],
        &address(to),
        &CLASS_PERSONAL,
        &[CONTENT_TYPE],
        &sized(&kind),
        &uintvar(parts.len()),
        &parts.concat(),
    ]
    .concat()
}

fn part(kind: &[u8], name: &str, data: &[u8]) -> Vec<u8> {
    let headers =
        [kind, &CONTENT_ID, &text(&format!("<{name}>")), &[CONTENT_LOCATION], &text(name)].concat();
    [&uintvar(headers.len()), &uintvar(data.len()), &headers, data].concat()
}

fn text(ascii: &str) -> Vec<u8> {
    ascii.bytes().chain([0]).collect()
}

fn sized(value: &[u8]) -> Vec<u8> {
    match value.len() {
        short @ ..=30 => [&[short as u8], value].concat(),
        long => [&[31], &*uintvar(long), value].concat(),
    }
}

fn uintvar(number: usize) -> Vec<u8> {
    let last = number.max(1).ilog2() / 7;
    let digit =
        |place: u32| (number >> (7 * place)) as u8 & 0x7F | if place > 0 { 0x80 } else { 0 };
    (0..=last).rev().map(digit).collect()
}

/// What an M-Send.conf says.
#[derive(Debug, Default, PartialEq)]
pub struct Confirmation {
    pub transaction: Option<String>,
    pub status: u8,
    pub id: Option<String>,
}

pub fn confirmation(bytes: &[u8]) -> Option<Confirmation> {
    let mut rest = bytes.strip_prefix(&[MESSAGE_TYPE, SEND_CONF])?;
    let mut said = Confirmation::default();
    while let Some((name, value)) = header(&mut rest) {
        let as_text = || str::from_utf8(value.strip_suffix(&[0])?).ok().map(str::to_owned);
        match (name, value) {
            ([TRANSACTION_ID], _) => said.transaction = as_text(),
            ([MESSAGE_ID], _) => said.id = as_text(),
            ([RESPONSE_STATUS], &[status]) => said.status = status,
            _ => {}
        }
    }
    (said.status >= 0x80).then_some(said)
}

fn header<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    Some((item(rest)?, item(rest)?))
}

/// A header's name or value, whose first byte says how long it is.
fn item<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match **rest {
        [length @ ..=30, ..] => 1 + usize::from(length),
        [31, ref digits @ ..] => {
            let count = 1 + digits.iter().take(3).position(|digit| digit & 0x80 == 0)?;
            1 + count
                + digits[..count].iter().fold(0, |sum, digit| sum << 7 | usize::from(digit & 0x7F))
        }
        [..=127, ..] => 1 + rest.iter().position(|&byte| byte == 0)?,
        _ => 1,
    };
    rest.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confirmation_is_read_past_headers_that_mean_nothing_here() {
        let bytes = b"\x8C\x81\x98T1\0\x8D\x92\x93\x04\xEAok\0X-Own\0x\0\x92\x80\x8BM42\0";
        let expected =
            Confirmation { transaction: Some("T1".into()), status: 0x80, id: Some("M42".into()) };
        assert_eq!(confirmation(bytes), Some(expected));
        assert!((0..bytes.len() - 5).all(|length| confirmation(&bytes[..length]).is_none()));
        assert_eq!([0, 127, 30_000].map(uintvar), [&[0][..], &[127], &[0x81, 0xEA, 0x30]]);
    }
}
