//! Gets one request to one VISCA camera, and its first reply back.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use transom_sdk::{CallError, Host};

use super::codec::{self, ADDRESS_SET, Datagram, Reply, Request, SEQUENCE_RESET};
use crate::port::{Endpoint, Port, TRIES, Turn, silence};

const LONGEST_PACKET: usize = 16;
/// A camera that has repeated so many sequence numbers in a row does not always send the same.
const ECHOES_AS_PROOF: u32 = 2;

pub struct Link {
    pub port: Port,
    address: u8,
    /// The address that replies must bear, where the camera may not be alone on the link.
    sender: Option<u8>,
    /// With Sony's header.
    sequence: Option<Sequence>,
}

#[derive(Default)]
struct Sequence {
    /// The latest number that was sent, which is 0 until the camera's is reset.
    latest: AtomicU32,
    /// How many replies in a row bore their request's number.
    echoes: AtomicU32,
}

impl Link {
    pub fn new(port: Port, address: Option<u8>, has_header: bool) -> Self {
        let address = address.filter(|_| !has_header);
        let is_alone =
            address.is_none() && (has_header || matches!(port.endpoint(), Endpoint::Udp(_)));
        let address = address.unwrap_or(1);
        let (sender, sequence) =
            ((!is_alone).then_some(address), has_header.then(Sequence::default));
        Self { port, address, sender, sequence }
    }

    /// Every request names an absolute state, so one that got no reply is sent again.
    pub async fn ask(&self, host: &dyn Host, request: Request) -> Result<Reply, CallError> {
        for attempt in 0..TRIES {
            let mut turn = self.port.turn(host).await?;
            let reply = match &self.sequence {
                Some(sequence) => Self::ask_in_sequence(&mut turn, request, sequence).await?,
                None => self.ask_bare(&mut turn, request, attempt).await?,
            };
            if let Some(reply) = reply {
                return Ok(reply);
            }
        }
        Err(silence(self))
    }

    /// For a camera whose replies are not wired.
    pub async fn tell(&self, host: &dyn Host, request: Request) -> Result<(), CallError> {
        let mut turn = self.port.turn(host).await?;
        if self.sequence.is_none() {
            return turn.tell(&request.encode(self.address)).await;
        }
        turn.tell(&SEQUENCE_RESET).await?;
        turn.tell(&request.encode_for_udp(1)).await
    }

    /// All of this camera's replies in `heard`.
    pub fn replies(&self, heard: &[u8]) -> Vec<Reply> {
        if self.sequence.is_none() {
            return codec::replies(heard, self.sender).collect();
        }
        let packets = codec::datagrams(heard).into_iter().filter_map(|datagram| match datagram {
            Datagram::Reply { packet, .. } => Some(packet),
            _ => None,
        });
        packets.flat_map(|packet| codec::replies(packet, None)).collect()
    }

    async fn ask_bare(
        &self,
        turn: &mut Turn<'_>,
        request: Request,
        attempt: usize,
    ) -> Result<Option<Reply>, CallError> {
        // A chain that has lost power has forgotten its addresses.
        if attempt == 1 {
            let came_round = |heard: &[u8]| {
                heard.windows(4).any(|it| matches!(it, [0x88, 0x30, 2..=8, 0xFF])).then_some(())
            };
            turn.ask(&ADDRESS_SET, ADDRESS_SET.len(), came_round).await?;
        }
        let find = |heard: &[u8]| {
            codec::replies(heard, self.sender).find(|reply| request.is_answered_by(reply))
        };
        turn.ask(&request.encode(self.address), LONGEST_PACKET, find).await
    }

    async fn ask_in_sequence(
        turn: &mut Turn<'_>,
        request: Request,
        Sequence { latest, echoes }: &Sequence,
    ) -> Result<Option<Reply>, CallError> {
        if latest.load(Relaxed) == 0 {
            let is_reset = |it: &[u8]| codec::datagrams(it).contains(&Datagram::SequenceReset);
            turn.ask(&SEQUENCE_RESET, 0, |heard| is_reset(heard).then_some(())).await?;
        }
        let sent = latest.fetch_add(1, Relaxed).wrapping_add(1);
        // Not every make repeats the number. Only where it does can that tell a late reply.
        let is_checked = echoes.load(Relaxed) >= ECHOES_AS_PROOF;
        let find = |heard: &[u8]| {
            codec::datagrams(heard).into_iter().find_map(|datagram| match datagram {
                Datagram::OutOfSequence => Some(None),
                Datagram::Reply { sequence, packet }
                    if !is_checked || [sent, 0].contains(&sequence) =>
                {
                    let reply =
                        codec::replies(packet, None).find(|it| request.is_answered_by(it))?;
                    Some(Some((reply, sequence == sent)))
                }
                _ => None,
            })
        };
        let (reply, is_echo) =
            turn.ask(&request.encode_for_udp(sent), 0, find).await?.flatten().unzip();
        let in_a_row = echoes.load(Relaxed).saturating_add(1);
        echoes.store(if is_echo == Some(true) { in_a_row } else { 0 }, Relaxed);
        if reply.is_none() {
            latest.store(0, Relaxed);
        }
        Ok(reply)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.port, self.address)
    }
}
