//! The few CoAP messages that the devices and the floor exchange.

use std::io;

use coap_lite::{CoapOption, MessageClass, MessageType, Packet, RequestType, ResponseType};

pub fn read(datagram: &[u8]) -> io::Result<Packet> {
    Packet::from_bytes(datagram).map_err(io::Error::other)
}

pub fn post(path: &str, payload: &[u8]) -> io::Result<Vec<u8>> {
    let mut request =
        message(MessageType::Confirmable, MessageClass::Request(RequestType::Post), 0);
    request.add_option(CoapOption::UriPath, path.into());
    request.payload = payload.to_vec();
    request.to_bytes().map_err(io::Error::other)
}

/// The resource that is asked for. A ping has none.
pub fn path(request: &Packet) -> Option<&str> {
    str::from_utf8(request.get_first_option(CoapOption::UriPath)?).ok()
}

/// A reset, which answers a ping, or an acknowledgement, which promises an answer.
pub fn empty(kind: MessageType, request: &Packet) -> io::Result<Vec<u8>> {
    let empty = message(kind, MessageClass::Empty, request.header.message_id);
    empty.to_bytes().map_err(io::Error::other)
}

pub fn answer(kind: MessageType, request: &Packet, payload: Vec<u8>) -> io::Result<Vec<u8>> {
    let content = MessageClass::Response(ResponseType::Content);
    let mut answer = message(kind, content, request.header.message_id);
    answer.set_token(request.get_token().to_vec());
    answer.payload = payload;
    answer.to_bytes().map_err(io::Error::other)
}

fn message(kind: MessageType, code: MessageClass, id: u16) -> Packet {
    let mut message = Packet::new();
    message.header.set_type(kind);
    (message.header.code, message.header.message_id) = (code, id);
    message
}
