//! Gets one request to one VISCA camera, and its first reply back.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use transom_sdk::{CallError, Host};

use super::codec::{self, ADDRESS_SET, Datagram, Reply, Request, SEQUENCE_RESET};
use crate::port::{Port, TRIES, Turn, silence};

const LONGEST_PACKET: usize = 16;

pub struct Link {
    pub port: Port,
    address: u8,
    /// With Sony's header, the latest sequence number, which is 0 until the camera's is reset.
    sequence: Option<AtomicU32>,
}

impl Link {
    pub fn new(port: Port, address: u8, has_header: bool) -> Self {
        let address = if has_header { 1 } else { address };
        Self { port, address, sequence: has_header.then(AtomicU32::default) }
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
            return codec::replies(heard, self.address).collect();
        }
        let packets = codec::datagrams(heard).into_iter().filter_map(|datagram| match datagram {
            Datagram::Reply { packet, .. } => Some(packet),
            _ => None,
        });
        packets.flat_map(|packet| codec::replies(packet, 1)).collect()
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
            codec::replies(heard, self.address).find(|reply| request.is_answered_by(reply))
        };
        turn.ask(&request.encode(self.address), LONGEST_PACKET, find).await
    }

    async fn ask_in_sequence(
        turn: &mut Turn<'_>,
        request: Request,
        latest: &AtomicU32,
    ) -> Result<Option<Reply>, CallError> {
        if latest.load(Relaxed) == 0 {
            let is_reset = |it: &[u8]| codec::datagrams(it).contains(&Datagram::SequenceReset);
            turn.ask(&SEQUENCE_RESET, 0, |heard| is_reset(heard).then_some(())).await?;
        }
        let sent = latest.fetch_add(1, Relaxed).wrapping_add(1);
        let find = |heard: &[u8]| {
            codec::datagrams(heard).into_iter().find_map(|datagram| match datagram {
                Datagram::OutOfSequence => Some(None),
                // Not every make repeats the number.
                Datagram::Reply { sequence, packet } if sequence == sent || sequence == 0 => {
                    codec::replies(packet, 1).find(|reply| request.is_answered_by(reply)).map(Some)
                }
                _ => None,
            })
        };
        let reply = turn.ask(&request.encode_for_udp(sent), 0, find).await?.flatten();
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
