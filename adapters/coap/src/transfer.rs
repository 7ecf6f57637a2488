//! Whole requests and answers, in as many blocks as they need (RFC 7959).

use std::sync::Arc;

use bytes::Bytes;
use coap_lite::{CoapOption, Packet, ResponseType};

use crate::block::{self, Block};
use crate::client::Client;
use crate::content;
use crate::exchange::Exchange;
use crate::failure::Failure;
use crate::message::{self, Request};
use crate::peer::Peer;

/// The largest answer, in bytes.
const MAX_ANSWER: usize = 16 << 20;
/// How often a function is called for an answer that keeps changing while it is fetched.
const MAX_TRIES: usize = 3;

/// One request, from one local port throughout.
pub struct Transfer<'a> {
    pub client: &'a Client,
    pub peer: Arc<Peer>,
    pub request: &'a Request,
}

impl Transfer<'_> {
    /// Makes the request, and returns the body of a successful answer, decoded.
    pub async fn run(&self) -> Result<Bytes, Failure> {
        let turn = self.client.turns.at(&self.request.resource);
        let mut first = None;
        if !self.request.is_action && self.request.body.len() <= block::LARGEST {
            let _turn = turn.side_by_side().await;
            let response = self.upload().await?;
            if Block::of(&response, CoapOption::Block2)?
                .is_none_or(|b| !b.has_more && b.offset == 0)
            {
                return decode(
                    message::number(&response, CoapOption::ContentFormat),
                    response.payload,
                );
            }
            first = Some(response);
        }
        let _turn = turn.alone().await;
        first = first.filter(|_| turn.was_undisturbed());
        for _ in 0..if self.request.is_action { 1 } else { MAX_TRIES } {
            let response = match first.take() {
                Some(response) => response,
                None => self.upload().await?,
            };
            if let Some(body) = self.download(response).await? {
                return Ok(body);
            }
        }
        Err(Failure::unclear("the answer changed while it was being fetched"))
    }

    /// The body that `first` begins, or `None` if its ETag changed on the way.
    pub async fn download(&self, first: Packet) -> Result<Option<Bytes>, Failure> {
        let etag = first.get_first_option(CoapOption::ETag).cloned();
        let format = message::number(&first, CoapOption::ContentFormat);
        let (mut response, mut body) = (first, Vec::new());
        loop {
            let block = Block::of(&response, CoapOption::Block2)?;
            let (offset, has_more) = block.map_or((0, false), |b| (b.offset, b.has_more));
            let size = block.map_or(0, |block| block.size);
            if offset != body.len() || (has_more && response.payload.len() != size) {
                return Err(Failure::unclear("the answer's blocks do not fit together"));
            }
            body.append(&mut response.payload);
            if !has_more {
                return decode(format, body).map(Some);
            }
            if body.len() >= MAX_ANSWER {
                return Err(Failure::unclear(format!(
                    "the answer is over {} MiB",
                    MAX_ANSWER >> 20
                )));
            }
            let next = Block { offset: body.len(), size, has_more: false };
            response = self.fetch(next).await.map_err(|failure| failure.may_be_done(true))?;
            let new_etag = response.get_first_option(CoapOption::ETag);
            if etag.as_ref().zip(new_etag).is_some_and(|(old, new)| old != new) {
                return Ok(None);
            }
        }
    }

    async fn fetch(&self, block: Block) -> Result<Packet, Failure> {
        let mut packet = self.request.head.clone();
        block.put(&mut packet, CoapOption::Block2)?;
        // A server that keeps no answers works each block out again, which an action must not allow.
        if !self.request.is_action && self.request.body.len() <= block::LARGEST {
            packet.payload = self.request.body.to_vec();
        }
        self.success(self.exchange(packet, false).await?)
    }

    /// Sends the request, and returns the first block of a successful answer.
    async fn upload(&self) -> Result<Packet, Failure> {
        let Request { head, body, is_action, .. } = self.request;
        if body.len() > block::LARGEST {
            return self.upload_in_blocks(block::LARGEST).await;
        }
        let mut packet = head.clone();
        packet.payload = body.to_vec();
        let response = self.exchange(packet, *is_action).await?;
        match smaller_size(&response, body.len())? {
            Some(size) => self.upload_in_blocks(size).await,
            None => self.success(response),
        }
    }

    async fn upload_in_blocks(&self, mut size: usize) -> Result<Packet, Failure> {
        let Request { head, body, is_action, .. } = self.request;
        let mut offset = 0;
        // A server acts on the last block, unless it answers an earlier one as if it were whole.
        let mut has_acted = false;
        loop {
            let end = body.len().min(offset + size);
            let block = Block { offset, size, has_more: end < body.len() };
            let mut packet = head.clone();
            block.put(&mut packet, CoapOption::Block1)?;
            if offset == 0 {
                let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
                message::set_number(&mut packet, CoapOption::Size1, length);
            }
            packet.payload = body[offset..end].to_vec();

            let judge = |failure: Failure| match has_acted || block.has_more {
                true => failure.may_be_done(has_acted),
                false => failure,
            };
            let response =
                self.exchange(packet, *is_action && !block.has_more).await.map_err(judge)?;
            if let Some(smaller) = smaller_size(&response, size)?.filter(|_| !has_acted) {
                (offset, size) = (0, smaller);
                continue;
            }
            let response = self.success(response).map_err(judge)?;
            let wants_more = message::has_code(&response, ResponseType::Continue);
            match (block.has_more, wants_more) {
                (false, false) => return Ok(response),
                (false, true) => {
                    return Err(Failure::unclear("more was asked after the last block"));
                }
                (true, _) => has_acted |= !wants_more,
            }
            let Some(taken) = Block::of(&response, CoapOption::Block1)? else {
                return Err(Failure::unclear("the first block was taken for the whole request"));
            };
            (offset, size) = (end, size.min(taken.size));
        }
    }

    async fn exchange(&self, packet: Packet, sets_off_action: bool) -> Result<Packet, Failure> {
        self.client.exchange(&mut Exchange::new(self.peer.clone()), packet, sets_off_action).await
    }

    fn success(&self, response: Packet) -> Result<Packet, Failure> {
        message::success(response, self.client.tuning.may_quote)
    }
}

fn decode(format: Option<u32>, body: Vec<u8>) -> Result<Bytes, Failure> {
    content::decode(format, body).map_err(Failure::unclear)
}

/// The block size that a server asks for, if it found `sent` bytes too many.
fn smaller_size(response: &Packet, sent: usize) -> Result<Option<usize>, Failure> {
    if !message::has_code(response, ResponseType::RequestEntityTooLarge) {
        return Ok(None);
    }
    Ok(Block::of(response, CoapOption::Block1)?.map(|block| block.size).filter(|&size| size < sent))
}
