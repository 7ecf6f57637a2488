//! Building and judging messages, without any I/O.

use bytes::Bytes;
use coap_lite::option_value::OptionValueU32;
use coap_lite::{CoapOption, MessageClass, MessageType, Packet, RequestType, ResponseType};
use transom_sdk::{excerpt, plain};

use crate::content;
use crate::failure::Failure;
use crate::target::Target;

/// The longest Uri-Path or Uri-Query option, in bytes.
const MAX_URI_PART: usize = 255;

/// A request, before it is cut into blocks.
pub struct Request {
    /// The method and options.
    pub head: Packet,
    pub body: Bytes,
    /// The path and query.
    pub resource: String,
    /// Whether it must not be made twice.
    pub is_action: bool,
}

impl Request {
    /// A request that is safe to repeat. `key` goes in its query.
    pub fn new(plain: plain::Request, target: &Target, key: Option<&str>) -> Result<Self, Failure> {
        let key = key.map(|key| format!("key={key}"));
        let path = plain.segments().into_iter().map(|part| (CoapOption::UriPath, part));
        let query = plain.query().into_iter().chain(key.clone().map(String::into_bytes));
        let host = target.name().map(|name| (CoapOption::UriHost, name.into()));

        let mut head = confirmable(MessageClass::Request(method(plain.method)));
        for (option, part) in path.chain(query.map(|part| (CoapOption::UriQuery, part))).chain(host)
        {
            if part.len() > MAX_URI_PART {
                let why = format!("a part of the path or query is over {MAX_URI_PART} bytes");
                return Err(Failure::refused(why));
            }
            head.add_option(option, part);
        }
        if let Some(format) =
            plain.body.as_ref().and_then(|body| content::format_of(&body.media_type))
        {
            set_number(&mut head, CoapOption::ContentFormat, format);
        }
        Ok(Self {
            head,
            body: plain.body.map(|body| body.content).unwrap_or_default(),
            is_action: false,
            resource: format!("{}&{}", plain.target, key.unwrap_or_default()),
        })
    }

    /// The request for a device's list of resources.
    pub fn for_links(target: &Target) -> Self {
        let mut head = harmless_request();
        target
            .name()
            .into_iter()
            .for_each(|name| head.add_option(CoapOption::UriHost, name.into()));
        Self { head, body: Bytes::new(), resource: "/.well-known/core".into(), is_action: false }
    }
}

fn method(method: plain::Method) -> RequestType {
    match method {
        plain::Method::Get => RequestType::Get,
        plain::Method::Post => RequestType::Post,
        plain::Method::Put => RequestType::Put,
        plain::Method::Patch => RequestType::Patch,
        plain::Method::Delete => RequestType::Delete,
    }
}

pub fn confirmable(code: MessageClass) -> Packet {
    let mut packet = Packet::new();
    packet.header.set_type(MessageType::Confirmable);
    packet.header.code = code;
    packet
}

/// An ACK, a reset or a ping.
pub fn empty(kind: MessageType, id: u16) -> Packet {
    let mut packet = confirmable(MessageClass::Empty);
    packet.header.set_type(kind);
    packet.header.message_id = id;
    packet
}

/// A request that any server answers somehow, and that changes nothing.
pub fn harmless_request() -> Packet {
    let mut packet = confirmable(MessageClass::Request(RequestType::Get));
    packet.add_option(CoapOption::UriPath, ".well-known".into());
    packet.add_option(CoapOption::UriPath, "core".into());
    packet
}

pub fn number(packet: &Packet, option: CoapOption) -> Option<u32> {
    Some(packet.get_first_option_as::<OptionValueU32>(option)?.ok()?.0)
}

pub fn set_number(packet: &mut Packet, option: CoapOption, value: u32) {
    packet.clear_option(option);
    packet.add_option_as(option, OptionValueU32(value));
}

/// The 2 of 2.05.
fn class(packet: &Packet) -> u8 {
    u8::from(packet.header.code) >> 5
}

pub fn is_response(packet: &Packet) -> bool {
    matches!(class(packet), 2..=5)
}

pub fn has_code(packet: &Packet, code: ResponseType) -> bool {
    packet.header.code == MessageClass::Response(code)
}

/// Passes a response that reports success. `may_quote` lets a device's own words into the error.
pub fn success(response: Packet, may_quote: bool) -> Result<Packet, Failure> {
    let is_understood = |n| n % 2 == 0 || !matches!(CoapOption::from(n), CoapOption::Unknown(_));
    if let Some((number, _)) = response.options().find(|(number, _)| !is_understood(**number)) {
        return Err(Failure::unclear(format!(
            "the answer has the unknown critical option {number}"
        )));
    }
    if class(&response) == 2 {
        return Ok(response);
    }
    let mut why = response.header.code.to_string();
    if let MessageClass::Response(name) = response.header.code {
        why += &format!(" {name:?}");
    }
    if may_quote && !response.payload.is_empty() {
        why += &format!(": {}", excerpt(&response.payload));
    }
    // Any other server error may have struck when the work was half done.
    let is_refusal = class(&response) == 4
        || [ResponseType::NotImplemented, ResponseType::ServiceUnavailable]
            .into_iter()
            .any(|code| has_code(&response, code));
    Err(Failure::refused(why).may_be_done(!is_refusal))
}
