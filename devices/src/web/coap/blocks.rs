//! Block-wise transfers, as a server needs them (RFC 7959).

use std::collections::VecDeque;
use std::net::SocketAddr;

use coap_lite::block_handler::BlockValue;
use coap_lite::option_value::OptionValueU32;
use coap_lite::{CoapOption, Packet, ResponseType};

use super::bare;
use super::messages::Request;

/// 1024 bytes.
const LARGEST_EXPONENT: u8 = 6;
const MAX_UPLOAD: usize = 64 * 1024;
/// The most transfers that are kept in each direction.
const MAX_TRANSFERS: usize = 32;

/// A client, a path and a query: what ties the blocks of one transfer together.
type Key = (SocketAddr, Vec<String>, Vec<String>);

/// The transfers under way, newest first.
#[derive(Default)]
pub struct Transfers {
    uploads: VecDeque<(Key, Vec<u8>)>,
    downloads: VecDeque<(Key, Packet)>,
}

impl Transfers {
    /// Answers a request that only continues a transfer. An upload's last gets the whole body.
    pub fn intercept(&mut self, request: &mut Request) -> Option<Packet> {
        let (upload, download) =
            (block(request, CoapOption::Block1), block(request, CoapOption::Block2));
        let is_malformed = |option, block: &Option<BlockValue>| {
            block.is_none() && request.packet.get_first_option(option).is_some()
        };
        if is_malformed(CoapOption::Block1, &upload) || is_malformed(CoapOption::Block2, &download)
        {
            return Some(bare(ResponseType::BadRequest));
        }
        match download.filter(|block| block.num > 0) {
            // Never run the request again: that would take another photo.
            Some(block) => {
                let key = key(request);
                let whole = self.downloads.iter().find(|(known, _)| *known == key);
                let reply = whole.and_then(|(_, whole)| slice(whole, &block));
                Some(reply.unwrap_or_else(|| bare(ResponseType::RequestEntityIncomplete)))
            }
            None => self.gather(request, upload?),
        }
    }

    /// The first block of `reply`, whose other blocks are kept until they are asked for.
    pub fn start(&mut self, request: &Request, mut reply: Packet) -> Packet {
        let largest = BlockValue { num: 0, more: false, size_exponent: LARGEST_EXPONENT };
        let first = block(request, CoapOption::Block2).unwrap_or(largest);
        if reply.payload.len() > first.size() {
            reply
                .add_option(CoapOption::ETag, crc32fast::hash(&reply.payload).to_be_bytes().into());
            reply.add_option_as(CoapOption::Size2, OptionValueU32(reply.payload.len() as u32));
            keep(&mut self.downloads, key(request), reply.clone());
            reply = slice(&reply, &first).unwrap_or(reply);
        }
        if let Some(last_uploaded) = block(request, CoapOption::Block1) {
            reply.add_option_as(CoapOption::Block1, last_uploaded);
        }
        reply
    }

    fn gather(&mut self, request: &mut Request, block: BlockValue) -> Option<Packet> {
        let key = key(request);
        let position = self.uploads.iter().position(|(known, _)| *known == key);
        let earlier = position.and_then(|position| self.uploads.remove(position));
        let mut body = earlier.filter(|_| block.num > 0).map(|(_, body)| body).unwrap_or_default();
        if body.len() != usize::from(block.num) * block.size() {
            return Some(bare(ResponseType::RequestEntityIncomplete));
        }
        body.append(&mut request.packet.payload);
        if body.len() > MAX_UPLOAD {
            return Some(bare(ResponseType::RequestEntityTooLarge));
        }
        if !block.more {
            request.packet.payload = body;
            return None;
        }
        keep(&mut self.uploads, key, body);
        let mut reply = bare(ResponseType::Continue);
        reply.add_option_as(CoapOption::Block1, block);
        Some(reply)
    }
}

fn keep<T>(transfers: &mut VecDeque<(Key, T)>, key: Key, transfer: T) {
    transfers.retain(|(known, _)| *known != key);
    transfers.push_front((key, transfer));
    transfers.truncate(MAX_TRANSFERS);
}

fn key(request: &Request) -> Key {
    (request.peer, request.texts(CoapOption::UriPath), request.texts(CoapOption::UriQuery))
}

fn block(request: &Request, option: CoapOption) -> Option<BlockValue> {
    let block: BlockValue = request.packet.get_first_option_as(option)?.ok()?;
    (block.size_exponent <= LARGEST_EXPONENT).then_some(block)
}

fn slice(whole: &Packet, block: &BlockValue) -> Option<Packet> {
    let mut chunks = whole.payload.chunks(block.size()).skip(block.num.into());
    let mut part = whole.clone();
    part.payload = chunks.next()?.to_vec();
    part.add_option_as(CoapOption::Block2, BlockValue { more: chunks.next().is_some(), ..*block });
    if block.num > 0 {
        part.clear_option(CoapOption::Observe);
    }
    Some(part)
}
